"""The page's first words: the overall verdict, and each job's with its reasons."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from rollwright.compare.comparison import Comparison
from rollwright.compare.rig import interruptions
from rollwright.compare.runs import Folder, Seed
from rollwright.gate.means import judge_means
from rollwright.gate.own import judge_run
from rollwright.gate.verdict import Check, JobVerdict, shown_apart
from rollwright.results.experiment import RunResults, is_experiment
from rollwright.text import count


@dataclass(frozen=True)
class Banner:
    word: str
    tone: str
    sentence: str


@dataclass(frozen=True)
class VerdictRow:
    name: str
    side: str
    word: str
    reasons: list[tuple[str, str]]
    """Each with its tone."""

    @property
    def tone(self) -> str:
        return self.word if self.word in ("passed", "failed") else "unjudged"


def whole_experiment(folder: Folder) -> list[RunResults]:
    """The runs of an output folder. Empty for a part of one, whose means would leave runs out."""
    seeds = (seed for run in folder.runs.values() for seed in run.seeds)
    return [seed.stored for seed in seeds if seed.stored] if is_experiment(folder.path) else []


def gate_verdicts(folder: Folder, side: str) -> list[VerdictRow]:
    """Failures first. They are judged anew, as kpi.json may be older than the runs."""
    rows = [_job_row(job, side, None) for job in judge_means(whole_experiment(folder))]
    rows += [_row(name, seed, side) for name, run in folder.runs.items() for seed in run.seeds]
    if side:  # a comparison has already named the broken runs, and needs no row to say that all is well
        rows = [
            row for row in rows if any(tone == "passed" for tone, _ in row.reasons) or row.word == "failed"
        ]
    return sorted(rows, key=lambda row: row.word != "failed")


def gate_banner(folder: Folder, rows: list[VerdictRow]) -> Banner:
    banner = _gate_banner(folder, rows)
    stops = sum(n for run in folder.runs.values() for _, n in interruptions(run.seeds))
    return (
        replace(banner, sentence=f"{banner.sentence} The robot had {count(stops, 'interruption')}.")
        if stops
        else banner
    )


def _gate_banner(folder: Folder, rows: list[VerdictRow]) -> Banner:
    words, jobs = Counter(row.word for row in rows), count(len(rows), "job" if folder.ours else "run")
    if words["failed"]:
        first = f"{rows[0].name}: {rows[0].reasons[0][1].splitlines()[0][:200]}"
        return Banner("failed", "failed", f"{words['failed']:,} of {jobs} failed. {first}")
    if not (words["passed"] or words["in a mean"]):
        hint = "No run has a gate." if folder.ours else "rollwright gate checks logs against bounds."
        return Banner("completed" if folder.ours else "not gated", "unjudged", f"{jobs}, no error. {hint}")
    without = f", and {words['completed']:,} had none" if words["completed"] else ""
    if not words["passed"]:
        return Banner(
            "completed", "unjudged", f"{jobs}, no error. Their means are judged in the whole folder."
        )
    if words["in a mean"]:
        jobs = count(len(rows) - words["in a mean"], "job")
    return Banner("passed", "passed", f"{words['passed']:,} of {jobs} met every bound{without}.")


def compared_banner(comparison: Comparison) -> Banner:
    verdict, slower, runs = comparison.verdict, comparison.slower, comparison.runs
    if len(runs) == 1:
        sentence = f"{runs[0].name}: {'; '.join(runs[0].quality.reasons[:2])}."
    else:
        tally = Counter(run.quality.verdict for run in runs)
        sentence = (
            f"Of {count(len(runs), 'run')}: {', '.join(f'{n} {word}' for word, n in tally.most_common())}."
        )
    if slower:
        return Banner(f"{verdict}, and slower", "slower", f"{sentence} Most time is lost in {slower[0]}.")
    return Banner(verdict, verdict, sentence)


def _row(run: str, seed: Seed, side: str) -> VerdictRow:
    if seed.stored is None:
        word, reasons = ("failed", [("failed", seed.failure)]) if seed.failure else ("not gated", [])
        reasons += [("inconclusive", warning) for warning in seed.warnings]
        return VerdictRow(f"{run} / {seed.label}" if run != seed.label else run, side, word, reasons)
    row = _job_row(judge_run(seed.stored), side, seed.failure)
    if correction := seed.result.get("correction"):
        return replace(row, reasons=[*row.reasons, ("", f"SAC learns {correction}")])
    return row


def _job_row(job: JobVerdict, side: str, failure: str | None) -> VerdictRow:
    failures = job.reasons or ([failure] if failure else [])
    reasons = [("failed", reason) for reason in failures]
    reasons += [("inconclusive", warning) for warning in (*job.warnings, *job.notes)]
    reasons += [("passed", _met(check)) for check in job.checks if check.passed]
    word = "passed" if job.checks else "in a mean" if job.in_a_mean else "completed"
    return VerdictRow(job.name, side, "failed" if failures else word, reasons)


def _met(check: Check) -> str:
    assert check.value is not None
    value, bound = shown_apart(check.value, check.bound)
    if float(short := f"{check.value:.4g}") != check.bound and abs(check.value) < 1e4:
        crossed = (float(short) < check.bound) != (check.value < check.bound)
        value = value if crossed else short
    name = f"the {check.side} limit of {check.name}" if check.confidence else check.name
    return f"{name} {value} {'≥' if check.side == 'lower' else '≤'} {bound} ({check.how})"

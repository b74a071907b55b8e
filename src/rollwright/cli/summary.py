"""The table that ends `run` and `collect`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from rollwright.cli.printing import format_number, format_time, say, write
from rollwright.cli.suites import print_suites
from rollwright.errors import UsageError
from rollwright.experiment.outcome import Outcome
from rollwright.policies.adapters.replay.drift import drift_in_words
from rollwright.results.experiment import RunResults
from rollwright.text import printable
from rollwright.timing.summary import merge_timers
from rollwright.timing.tree import format_tree
from rollwright.trials import wording

_HEADINGS = (
    "run",
    "seed",
    "status",
    "reward [95%]",
    "success [95%]",
    "score [95%]",
    "steps/s",
    "time",
    "gate",
)
_WORDS = ("run", "status", "gate")
_RIG = {
    "control_rate_hz": "{:.1f} Hz",
    "longest_gap_s": "longest gap {:.3f} s",
    "idle_share": "idle {:.1%}",
    "clamped_share": "clamped {:.1%}",
}
_RECENT_EFFORT = {"unaided_success": "unaided success {:.0%}", "human_share": "a hand's share {:.0%}"}
_MINUTES = {"robot_minutes": "{:,.1f} robot minutes", "human_minutes": "{:,.1f} of them by hand"}
_MOST_SLOTS = 50


def print_merged_timers(outcome: Outcome) -> None:
    completed = [run for run in outcome.runs if run.completed]
    with contextlib.suppress(UsageError):  # the merge reports a damaged file
        if timers := merge_timers(run.folder.read_timings() for run in completed):
            which = f"{len(completed):,} runs together" if len(completed) > 1 else completed[0].key
            if left := len(outcome.runs) - len(completed):
                which += f", without {left:,} that did not complete"
            say(f"{which}; each run's own timers are in its log.txt\n{format_tree(timers)}\n", sys.stdout)


def print_summary(outcome: Outcome, verbose: bool = False) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    headings, *rows = table_of_runs(outcome)
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold", justify="left" if heading in _WORDS else "right")
    styles = {"passed": "green", "FAILED": "bold red"}
    for *cells, gate in rows:
        table.add_row(*(Text(printable(cell)) for cell in cells), Text(gate, styles.get(gate, "")))
    console = Console(width=None if sys.stdout.isatty() else 1000)
    with console.capture() as captured:
        console.print(table)
    write(captured.get(), sys.stdout)
    for line in remarks(outcome, verbose):
        say(line, sys.stdout)
    print_suites(outcome)
    say(f"\n{headline(outcome)}", sys.stdout)


def table_of_runs(outcome: Outcome) -> list[list[str]]:
    """The headings, then a row for each run and seed. Columns that hold nothing are left out."""
    cut = _interrupted(outcome)
    rows = [_cells(run, "not judged" if run.key in cut else _word(outcome, run.key)) for run in outcome.runs]
    used = [n for n in range(len(_HEADINGS)) if any(row[n] != "-" for row in rows)]
    return [[row[n] for n in used] for row in (_HEADINGS, *rows)]


def remarks(outcome: Outcome, verbose: bool = False) -> Iterator[str]:
    """What goes under the table. A warning that several runs gave comes once, unless `verbose`."""
    warned: dict[str, list[str]] = {}
    for run in outcome.runs:
        result = run.result or {}
        for line in (*_explanations(run, outcome.failures.get(run.key, ())), *_findings(result)):
            if line.startswith("warning: ") and not (verbose or result.get("on_hardware")):
                warned.setdefault(line, []).append(run.key)
            else:
                yield f"{run.key}: {line}"
    for line, (first, *others) in warned.items():
        yield f"{first} and {len(others):,} more: {line}" if others else f"{first}: {line}"
    yield from stopped_trainings(outcome)
    yield from outcome.warnings
    for trial in outcome.trials:
        yield f"\ntrial of seed {trial.seed}: {wording.headline(trial)}"
        doubts = [f"warning: {caveat}" for caveat in wording.caveats(trial)]
        for line in (*wording.findings(trial), *doubts, *wording.remarks(trial)):
            yield f"  {printable(line)}"


def stopped_trainings(outcome: Outcome) -> list[str]:
    """Such a run reads `completed`, and `key in values and print(...)` stops one by accident."""
    return [
        f"{run.key}: note: on_stats returned False, which ended its training at step {run.result['steps']:,}"
        for run in outcome.runs
        if run.result and run.result.get("training_stopped")
    ]


def headline(outcome: Outcome) -> str:
    runs, failures = outcome.runs, outcome.failures
    judged = len(runs) + len(outcome.means)
    verdict = f"FAILED: {len(failures)} of {judged} did not pass"
    if (cut := _interrupted(outcome)) and any(run.key in failures for run in runs if run.key not in cut):
        verdict += f", {len(cut)} of them unfinished"
    elif cut:
        verdict = f"interrupted: {len(cut)} of {len(runs)} did not pass yet"
        verdict += f", and {means} of the means did not pass" if (means := len(failures.keys() - cut)) else ""
    elif len(outcome.ungated) == len(runs):
        verdict = f"completed: {len(runs)} of {len(runs)}; with no gate, nothing was judged"
    elif outcome.passed:
        verdict = f"passed: {judged} of {judged}"
        verdict += f", but {len(outcome.ungated)} had no gate" if outcome.ungated else ""
    if outcome.left_out:
        verdict += f" (--only leaves out {outcome.left_out:,} more)"
    return f"{outcome.name} {verdict}"


def print_files(outcome: Outcome) -> None:
    path = outcome.path
    if outcome.merged:
        say(f"files in {path}: {', '.join(outcome.merged)}, runs/", sys.stdout)
    elif outcome.runs:
        say(f"files in {path / 'runs'}; to merge the runs so far: rollwright collect {path}", sys.stdout)


def status_of(run: RunResults) -> str:
    if run.result is None:
        return "damaged" if run.damage and not run.sealed else "not finished"
    return str(run.result["status"])


def _interrupted(outcome: Outcome) -> set[str]:
    """The keys of the runs that were interrupted, and in that case of those whose turn never came."""
    statuses = {run.key: status_of(run) for run in outcome.runs}
    cut = ("interrupted", "not finished") if "interrupted" in statuses.values() else ()
    return {key for key, status in statuses.items() if status in cut}


def _word(outcome: Outcome, key: str) -> str:
    if key in outcome.failures or key in outcome.ungated:
        return "FAILED" if key in outcome.failures else "no gate"
    return "in a mean" if key in outcome.only_in_means else "passed"


def _cells(run: RunResults, verdict: str) -> tuple[str, ...]:
    if run.result is None:
        return (run.name, str(run.seed), status_of(run), *"-----", verdict)
    result, rate = run.result, run.result["metrics"].get("steps_per_second")
    return (
        run.name,
        str(run.seed),
        result["status"],
        _estimate(result, "reward"),
        _estimate(result, "success_rate"),
        _estimate(result, "score"),
        "-" if rate is None else format_number(rate),
        "-" if result.get("duration_s") is None else _duration(result["duration_s"]),
        verdict,
    )


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else format_time(seconds)


def _estimate(result: dict[str, Any], metric: str) -> str:
    value, interval = result["metrics"].get(metric), result.get("intervals", {}).get(metric)
    if value is None:
        return "-"
    show = (lambda share: f"{share:.1%}") if metric == "success_rate" else format_number
    return show(value) + (f" [{show(interval[0])}, {show(interval[1])}]" if interval else "")


def _explanations(run: RunResults, reasons: Sequence[str]) -> list[str]:
    if run.result is None or run.completed:
        result = run.result or {}
        failed = result.get("metrics", {}).get("scores_failed")
        notes = (
            result.get("warning"),
            failed and f"{failed} of the scores failed, so their rewards are missing",
        )
        drift = (
            drift_in_words(run.folder.read_episodes()) if "replay_drift" in result.get("metrics", ()) else ()
        )
        return [*reasons, *filter(None, notes), *drift]
    log = f" (see {run.folder.log})" if run.result.get("log_tail") else ""
    return [f"{run.result.get('error') or run.result['status']}{log}"]


def _findings(result: dict[str, Any]) -> Iterator[str]:
    """What a reader must know beside the row: the rig's part in it, each task's score, and the warnings."""
    metrics = result.get("metrics", {})
    if correction := result.get("correction"):
        yield f"SAC learns {correction}"
    if result.get("spec", {}).get("env", {}).get("workers") == "auto" and result.get("workers") is not None:
        yield f"workers: auto chose {result['workers']}; log.txt says why"
    for lead, forms in (
        ("the robot:", _RIG),
        ("the last ten episodes of training:", _RECENT_EFFORT),
        ("training took", _MINUTES),
    ):
        if known := [
            form.format(metrics[name]) for name, form in forms.items() if metrics.get(name) is not None
        ]:
            yield f"{lead} {', '.join(known)}"
    if hand := list(_hands_part(result)):
        yield f"a hand {'; it '.join(hand)}"
    slots = result.get("slots", ())
    for row in slots[:_MOST_SLOTS]:
        shown = {
            "reward": _estimate({"metrics": row}, "reward"),
            "success": _estimate({"metrics": row}, "success_rate"),
        }
        scores = "".join(f", {name} {text}" for name, text in shown.items() if text != "-")
        yield f"env {row['slot']}: {row['episodes']} episodes{scores}"
    if len(slots) > _MOST_SLOTS:
        yield f"and {len(slots) - _MOST_SLOTS:,} more envs, in result.json"
    yield from (f"warning: {text}" for text in result.get("warnings", ()))


def _hands_part(result: dict[str, Any]) -> Iterator[str]:
    metrics = result.get("metrics", {})
    if steps := metrics.get("human_steps"):
        yield f"acted in {steps:,} of {result['steps']:,} {'training ' * bool(result.get('trained'))}steps"
    if helped := metrics.get("assisted_episodes"):
        rate = metrics.get("assisted_success_rate")
        done = "" if rate is None else f" (success with its help: {rate:.1%})"
        yield f"helped in {helped:,} of {result['episodes']:,} episodes, which count as failures{done}"

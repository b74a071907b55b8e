"""The one merge that ends local, Ray and collected experiments."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path

from rollwright.errors import UsageError
from rollwright.evidence.copies import copies_warning, find_copies
from rollwright.experiment.listener import Listener
from rollwright.experiment.outcome import Outcome
from rollwright.files import write_json
from rollwright.gate.experiment import gate_experiment
from rollwright.gate.means import judge_means
from rollwright.gate.own import judge_run
from rollwright.gate.scores import score_suites
from rollwright.gate.verdict import Verdict
from rollwright.report.scores import CSV_FILE, write_scores
from rollwright.results.experiment import (
    PLAN_FILE,
    ExperimentResults,
    RunResults,
    is_experiment,
    read_experiment,
)
from rollwright.results.locks import taking_turns
from rollwright.results.merge import merge_timings
from rollwright.results.records import DamagedError, remove_drafts
from rollwright.results.trials import TrialFolder
from rollwright.trials.verdict import Trial, read_trials


def collect(path: Path, listener: Listener, unblind: bool = False) -> Outcome:
    """Rebuild the merged files from the run folders."""
    if is_experiment(path) and not (path / PLAN_FILE).exists():
        _plan_again(path, listener)
    planned = {run.folder.path for run in read_experiment(path).runs}
    if strays := sorted(set(path.glob("runs/*/seed-*")) - planned):
        more = f" and {len(strays) - 1:,} more" if len(strays) > 1 else ""
        listener.on_message(f"note: left out, as the experiment plans no such run: {strays[0]}{more}")
    for seed in {run.seed for run in read_experiment(path).runs if run.sealed} if unblind else ():
        TrialFolder.of(path, seed).unblind()
    return conclude(path, listener, None)


def judge(path: Path, only: Set[str] | None = None) -> Outcome:
    """The verdict on all the runs that were planned, or on those with the keys `only`. Writes nothing."""
    return _judge(read_experiment(path), only)


def _judge(experiment: ExperimentResults, only: Set[str] | None) -> Outcome:
    runs = [run for run in experiment.runs if only is None or run.key in only]
    jobs = [judge_run(run) for run in runs]
    # A part of the runs can't answer for a mean while other commands still work on the rest.
    asked = {run.key for run in runs}
    settled = asked | {run.key for run in experiment.runs if run.completed}
    is_whole = len(settled) == len(experiment.runs)
    means = judge_means(experiment.runs, due=lambda keys: keys <= settled and not keys.isdisjoint(asked))
    return Outcome(
        experiment.name,
        experiment.path,
        runs,
        failures={job.name: job.reasons for job in (*jobs, *means) if not job.passed},
        left_out=len(experiment.runs) - len(runs),
        ungated={job.name for job in jobs if job.passed and not (job.checks or job.in_a_mean)},
        warnings=[*(f"{j.name}: warning: {text}" for j in jobs for text in j.warnings), *_copied_seeds(runs)],
        jobs=jobs,
        means=means,
        suites=score_suites(experiment.runs) if is_whole else (),
    )


def conclude(path: Path, listener: Listener, only: Set[str] | None, report: bool = True) -> Outcome:
    """Judge, and merge. With `report`, the merged files include the HTML page."""
    with taking_turns(path):
        experiment = read_experiment(path)
        outcome = _judge(experiment, only)
        remove_drafts(path.iterdir())
        # If each of a thousand --only commands merged them all, the merging would outlast the work.
        merging = only is None or (path / "kpi.json").exists() or all(run.result for run in experiment.runs)
        if merging:
            gate_experiment(path, None if outcome.left_out else Verdict([*outcome.jobs, *outcome.means]))
        outcome = replace(outcome, trials=_judge_trials(path, outcome.runs, listener))
        listener.on_verdict(outcome)
        return replace(outcome, merged=_merge(experiment, outcome, report)) if merging else outcome


def _judge_trials(path: Path, runs: Sequence[RunResults], listener: Listener) -> list[Trial]:
    """Those in which `runs` play. Each verdict is stored."""
    try:
        trials = read_trials(path)
    except DamagedError as error:  # the runs' own verdicts still stand
        listener.on_message(f"warning: the trial can't be judged: {error}")
        return []
    for trial in trials:
        if not trial.sealed:
            write_json(trial.folder.verdict, trial.to_json())
    return [t for t in trials if any(run.seed == t.seed and run.name in t.spec.runs for run in runs)]


def _copied_seeds(runs: Sequence[RunResults]) -> Iterator[str]:
    """Only seeds with the very same mean can be copies, so few runs' episodes are ever read."""
    same_mean: dict[tuple[str, float], list[RunResults]] = {}
    for run in runs:
        if run.completed and run.result and isinstance(reward := run.result["metrics"].get("reward"), float):
            same_mean.setdefault((run.name, reward), []).append(run)
    for (name, _), seeds in same_mean.items():
        if len(seeds) > 1:
            with contextlib.suppress(UsageError):  # the report names a damaged file
                played = {
                    f"seed-{run.seed}": sorted(
                        run.folder.read_episodes(), key=lambda episode: episode.get("index", 0)
                    )
                    for run in seeds
                }
                yield from (f"{name}: warning: {copies_warning(group)}" for group in find_copies(played))


def withdraw_verdict(path: Path) -> None:
    """Before runs are redone: if the command is killed, no earlier pass may stand for them."""
    with taking_turns(path):
        if (path / "kpi.json").exists():
            gate_experiment(path)
        for name in ("report.html", CSV_FILE):
            (path / name).unlink(missing_ok=True)


def load_ahead() -> None:
    """Import what the merge will need, at a time when a core is idle."""
    if _can_report():
        for module in ("rollwright.report.page", "jinja2", "scipy.special"):
            importlib.import_module(module)


def _can_report() -> bool:
    return all(importlib.util.find_spec(library) for library in ("jinja2", "plotly"))


def _merge(experiment: ExperimentResults, outcome: Outcome, report: bool) -> list[str]:
    """Write what the gate has not, and return the names of all the files."""
    merge_timings(experiment)
    files = ["kpi.json", "junit.xml", "timings.json"]
    if suites := outcome.suites or score_suites(experiment.runs):
        write_scores(suites, experiment.path / CSV_FILE)
        files.append(CSV_FILE)
    if report and _can_report():
        from rollwright.report.page import write_report

        files.append(write_report(experiment.path, experiment.path / "report.html").name)
    return files


def _plan_again(path: Path, listener: Listener) -> None:
    from rollwright.experiment.file.plan import read_experiment_file
    from rollwright.experiment.output.folder import COPY_FILE, record_plan

    if (path / COPY_FILE).is_file():
        record_plan(path, read_experiment_file(path / COPY_FILE))
    else:
        listener.on_message(f"note: without {PLAN_FILE} or {COPY_FILE}, a run that is missing goes unnoticed")

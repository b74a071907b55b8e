"""The verdict on one run of another trainer."""

from __future__ import annotations

from pathlib import Path

from rollwright.gate.health import collapse, health_warnings, iterations
from rollwright.gate.logged import LoggedRun
from rollwright.gate.newest import NamedRun
from rollwright.gate.reducers import Side, split_reducer
from rollwright.gate.spec import Bound
from rollwright.gate.thresholds import TaskThresholds
from rollwright.gate.trainers import looks_like_reward
from rollwright.gate.verdict import Check, JobVerdict, compared, unmeasured, without_data


def judge_logged(named: NamedRun, thresholds: TaskThresholds, duration: float | None = None) -> JobVerdict:
    run = named.run
    source = shown_path(run.path)
    if not run.readable:
        return JobVerdict(named.workflow, named.task, faults=run.faults, source=source, finished=False)
    if not run.log.tags or run.log.silent:
        return without_data(named.workflow, named.task, run.faults[0], source)
    checks = [_check(run, name, side, bound, duration) for name, side, bound in thresholds.bounds()]
    warnings, notes = health_warnings(run.log, run.trainer), list(named.notes)
    if run.trainer is None or run.curve("reward") is None:
        warnings += _collapsed_scores(run, thresholds)
    if run.trainer and run.curve("reward") is None and not any(check.name == "reward" for check in checks):
        warnings.append("no reward was logged: no episode seems to have ended")
    for other in named.siblings:
        if reasons := judge_logged(NamedRun(named.workflow, named.task, other), thresholds).reasons:
            warnings.append(f"{shown_path(other.path)} is of the same batch, and would fail: {reasons[0]}")
    if planned := thresholds.max_iterations:
        made = iterations(run.log, run.trainer, run.path if run.path.is_dir() else run.path.parent)
        if made is None:
            notes.append("max_iterations was not checked: this log does not count iterations")
        elif made < planned:
            warnings.append(f"the run stopped short of max_iterations: {made} of {planned} iterations")
    reported = [
        _check(run, name, "lower", Bound(value=0), duration)
        for name in ("reward", "episode_length", "duration")
    ]
    return JobVerdict(
        named.workflow,
        named.task,
        checks,
        run.faults,
        warnings,
        notes,
        metrics={check.name: check.value for check in reported if check.value is not None},
        source=source,
        max_iterations=thresholds.max_iterations,
    )


def shown_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _collapsed_scores(run: LoggedRun, thresholds: TaskThresholds) -> list[str]:
    """Where no reward is known, a tag stands for it by its name, or by being judged at its best."""
    found = {}
    for name, bound in thresholds.lower_thresholds.items():
        metric, reducer = split_reducer(name)
        is_score = reducer in ("best8", "max") or bound.consecutive_samples or looks_like_reward(metric)
        if is_score and (curve := run.curve(metric)):
            found[metric] = collapse(metric, curve.values)
    return [warning for warning in found.values() if warning]


def _check(run: LoggedRun, name: str, side: Side, bound: Bound, duration: float | None) -> Check:
    if bound.confidence:
        return unmeasured(name, side, bound.value, "confidence needs the episodes of a Rollwright evaluation")
    if name not in ("duration", "training_time"):
        return run.check(name, side, bound)
    log = run.log
    if name == "duration" and duration is not None:
        return compared(name, side, bound.value, duration, "given with --duration")
    if name == "training_time" and "rewards/time" in log.scalars and len(log.files) == 1:
        seconds = float(log.scalars["rewards/time"].steps[-1])
        return compared(name, side, bound.value, seconds, "last step of rewards/time")
    if log.started is None or log.ended is None or log.active_s is None:
        return unmeasured(name, side, bound.value, "the log's events carry no times")
    if name == "duration":
        how = "first event to last" + (", with the pauses before resumes" if log.resumed else "")
        return compared(name, side, bound.value, log.ended - log.started, how)
    return compared(name, side, bound.value, log.active_s, "first event to last, without pauses")

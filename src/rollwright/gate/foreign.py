"""The verdict on one run of another trainer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from rollwright.gate.discovery import LogJob
from rollwright.gate.health import doubts, iterations
from rollwright.gate.logged import LoggedRun, read_run
from rollwright.gate.reducers import Side
from rollwright.gate.spec import Bound
from rollwright.gate.thresholds import TaskThresholds
from rollwright.gate.verdict import Check, JobVerdict, compared, unmeasured, without_data

_TIMES = ("duration", "training_time")


@dataclass(frozen=True)
class NamedRun:
    workflow: str
    task: str
    run: LoggedRun
    notes: tuple[str, ...] = ()


def newest_runs(job: LogJob, wanted: Callable[[str], bool]) -> list[NamedRun]:
    """The job's newest run. ML-Agents logs each behaviour of a run in its own folder, and all count."""
    newest = read_run(job.newer_unlogged() or job.runs[-1], wanted)
    if newest.path in job.unlogged:
        cause = f"the newest attempt logged nothing: {newest.path} has no event files"
        newest = replace(newest, faults=[cause], readable=True)
    # A run without scalars has no tags to be known by, and must keep the name under which it is expected.
    earlier = (
        read_run(path, lambda tag: False).trainer for path in reversed(job.runs) if path != newest.path
    )
    trainer = newest.trainer or (None if newest.log.tags else next(filter(None, earlier), None))
    workflow = (trainer or job.workflow if job.lone else job.workflow or trainer) or "unknown"
    behaviours = [path for path in job.runs if path.parent == newest.path.parent]
    if trainer == "mlagents" and len(behaviours) > 1:
        return [
            NamedRun(workflow, f"{job.task}/{path.name}", read_run(path, wanted))
            for path in sorted(behaviours)
        ]
    notes = (f"the newest of {len(job.runs)} runs was judged",) if len(job.runs) > 1 else ()
    return [NamedRun(workflow, job.task, newest, notes)]


def judge_logged(named: NamedRun, thresholds: TaskThresholds, duration: float | None = None) -> JobVerdict:
    run = named.run
    source = shown_path(run.path)
    if not run.readable:
        return JobVerdict(named.workflow, named.task, faults=run.faults, source=source, finished=False)
    if not run.log.tags or run.log.silent:
        return without_data(named.workflow, named.task, run.faults[0], source)
    checks = [_check(run, name, side, bound, duration) for name, side, bound in thresholds.bounds()]
    warnings, notes = doubts(run.log, run.kind), list(named.notes)
    if run.kind and run.curve("reward") is None and not any(check.name == "reward" for check in checks):
        warnings.append("no reward was logged: no episode seems to have ended")
    if planned := thresholds.max_iterations:
        made = iterations(run.log, run.kind, run.path if run.path.is_dir() else run.path.parent)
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


def _check(run: LoggedRun, name: str, side: Side, bound: Bound, duration: float | None) -> Check:
    if bound.confidence:
        return unmeasured(name, side, bound.value, "confidence needs the episodes of a Rollwright evaluation")
    if name not in _TIMES:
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

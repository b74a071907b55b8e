"""Running an experiment, from its plan to its outcome. It prints nothing, and works in any thread."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rollwright.errors import UsageError
from rollwright.experiment.collect import conclude, load_ahead, withdraw_verdict
from rollwright.experiment.cores import usable_cores
from rollwright.experiment.executors.interface import Executor, Stop
from rollwright.experiment.file.plan import Plan, RunId
from rollwright.experiment.listener import Listener
from rollwright.experiment.outcome import Outcome
from rollwright.experiment.output.folder import discard_output, take_output
from rollwright.experiment.run.info_names import info_faults
from rollwright.experiment.run.timer_names import timer_faults
from rollwright.experiment.scheduler.dispatch import Dispatch
from rollwright.experiment.scheduler.trials import TrialDispatch, plays_trial, refuse_splitting
from rollwright.experiment.trackers.tracking import Tracking


@dataclass(frozen=True)
class Options:
    """The command's flags."""

    out: Path | None = None
    resume: bool = False
    jobs: int | None = None
    only: Sequence[str] = ()
    ray: str | None = None
    trace: bool = False
    in_process: bool = False
    report: bool = True
    import_paths: Sequence[str] = ()
    """Further folders in which runs on this machine look for modules."""

    def __post_init__(self) -> None:
        if self.jobs is not None and (isinstance(self.jobs, bool) or self.jobs < 1):
            raise UsageError(f"jobs must be 1 or more, got {self.jobs!r}")
        if self.in_process and (self.ray or (self.jobs or 1) > 1):
            raise UsageError("--in-process runs one at a time, here: leave out --jobs and --ray")


def run_experiment(plan: Plan, options: Options, listener: Listener, stop: Stop) -> Outcome:
    """Perform the runs that the folder lacks, then gate and merge. After a `stop` it still merges."""
    path = Path(os.path.expanduser(options.out or Path("results", plan.name)))
    run_ids = plan.select(options.only)
    only = run_ids if options.only else None
    refuse_splitting(plan, run_ids, bool(options.ray), options.jobs or 1)
    for note in plan.notes:
        listener.on_message(f"note: {note}")
    for fault in dict.fromkeys(f for run in plan.runs.values() for f in timer_faults(run.spec)):
        listener.on_message(f"warning: the gate will fail, unless this is a timer of your own: {fault}")
    for fault in dict.fromkeys(f for run in plan.runs.values() for f in info_faults(run.spec)):
        listener.on_message(f"warning: the gate will fail: {fault}")
    with take_output(path, plan, only, options.resume, listener.on_message) as output:
        todo = [run_id for run_id in run_ids if run_id not in output.completed]
        if len(todo) < len(run_ids):
            listener.on_message(f"{len(run_ids) - len(todo)} of {len(run_ids)} runs are already completed")
        jobs = min(options.jobs or (len(todo) if options.ray else 1), len(todo))
        kind = TrialDispatch if plays_trial(plan, todo) else Dispatch
        dispatch = kind(plan, output, todo, jobs, options.resume, options.trace, listener)
        with _tracking(plan, path, only, options, listener, stop) as tracking:
            dispatch.poll_trackers = tracking.poll
            interrupted = _perform(dispatch, options, stop) if todo else False
            if only or interrupted or not (output.is_new and dispatch.mistakes and _all_refused(dispatch)):
                outcome = conclude(path, listener, set(map(str, only)) if only else None, options.report)
                return replace(outcome, mistakes=dispatch.mistakes, interrupted=interrupted)
            discard_output(path)  # or the corrected file would be turned away from it
    with contextlib.suppress(OSError):
        path.rmdir()
    return Outcome(plan.name, path, mistakes=dispatch.mistakes)


def _tracking(
    plan: Plan, path: Path, only: Sequence[RunId] | None, options: Options, listener: Listener, stop: Stop
) -> Tracking:
    keys, folders = list(map(str, only)) if only else None, [str(plan.source_dir), *options.import_paths]
    return Tracking(plan.trackers, path, keys, folders, listener.on_message, lambda: stop.level)


def _perform(dispatch: Dispatch, options: Options, stop: Stop) -> bool:
    """Return whether it was interrupted."""
    withdraw_verdict(dispatch.output.path)
    try:
        executor = _executor(dispatch, options, stop)
    except BaseException:
        if dispatch.output.is_new and not options.only:
            discard_output(dispatch.output.path)
        raise
    with contextlib.closing(executor):
        dispatch.listener.on_begin([str(run_id) for run_id in dispatch.run_ids])
        if usable_cores() > 1 and options.report and not (options.only or options.in_process):
            load_ahead()  # while the forkserver starts
        dispatch.run(executor, stop)
    stopped = any(ended.result["status"] == "interrupted" for ended in dispatch.ended.values())
    return stop.level > 0 or (stopped and options.in_process)


def _executor(dispatch: Dispatch, options: Options, stop: Stop) -> Executor:
    if options.in_process:
        from rollwright.experiment.executors.in_process import InProcessExecutor

        return InProcessExecutor(stop, dispatch.listener)
    if options.ray:
        from rollwright.experiment.executors.ray.executor import RayExecutor

        return RayExecutor(options.ray, dispatch.plan, dispatch.listener.on_message)
    from rollwright.experiment.executors.local.executor import LocalExecutor

    threads = max(usable_cores() // dispatch.jobs, 1)
    return LocalExecutor(threads, dispatch.output.locks, import_paths=options.import_paths)


def _all_refused(dispatch: Dispatch) -> bool:
    """Whether each run met a mistake in the file, or waited for one that did, before its first step."""
    return all(
        (ended.fault or dispatch.plan.needs_of(run_id)) and ended.result["steps"] == 0
        for run_id, ended in dispatch.ended.items()
    )

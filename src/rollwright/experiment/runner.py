"""`rollwright run`, from a plan to an exit code."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rollwright.cli.printing import say
from rollwright.cli.progress import LiveProgress, PlainProgress
from rollwright.cli.signals import catching_interrupts
from rollwright.errors import UsageError
from rollwright.experiment.collect import conclude, load_ahead, withdraw_verdict
from rollwright.experiment.executors.interface import Executor, Update
from rollwright.experiment.file.plan import Plan
from rollwright.experiment.output.folder import discard_output, take_output
from rollwright.experiment.output.inputs import check_stored_work
from rollwright.experiment.output.provenance import usable_cores
from rollwright.experiment.scheduler.dispatch import Dispatch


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

    def __post_init__(self) -> None:
        if self.in_process and (self.ray or (self.jobs or 1) > 1):
            raise UsageError("--in-process runs one at a time, here: leave out --jobs and --ray")


def run_experiment(plan: Plan, options: Options) -> int:
    """Return 0 passed, 1 a gate or a run failed, 2 a run found a mistake in the file, 130 interrupted."""
    path = Path(os.path.expanduser(options.out or Path("results", plan.name)))
    run_ids = plan.select(options.only)
    for note in plan.notes:
        say(f"note: {note}", sys.stderr)
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(
            take_output(path, plan, run_ids if options.only else None, options.resume)
        )
        check_stored_work(plan, output, run_ids)
        todo = [run_id for run_id in run_ids if run_id not in output.completed]
        if len(todo) < len(run_ids):
            say(f"{len(run_ids) - len(todo)} of {len(run_ids)} runs are already completed", sys.stderr)
        jobs = min(options.jobs or (len(todo) if options.ray else 1), len(todo))
        dispatch = Dispatch(plan, output, todo, jobs, options.resume, options.trace)
        if todo:
            withdraw_verdict(path)
        interrupted = _perform(dispatch, options, stack) if todo else False
        faults = [ended for ended in dispatch.ended.values() if ended.fault]
        if faults and output.is_new and not (options.only or interrupted) and _all_refused(dispatch):
            discard_output(path)  # or the corrected file would be turned away from it
        else:
            passed = conclude(path, {str(run_id) for run_id in run_ids} if options.only else None)
            if interrupted:
                say("interrupted; the same command with --resume continues", sys.stderr)
            return 130 if interrupted else 2 if faults else 0 if passed else 1
    with contextlib.suppress(OSError):
        path.rmdir()
    return 2


def _perform(dispatch: Dispatch, options: Options, stack: contextlib.ExitStack) -> bool:
    """Return whether it was interrupted. Signals stay caught until `stack` ends, so the merge is made."""
    live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not options.in_process
    try:
        executor = _executor(dispatch, options, lambda update: progress.update(update))
    except BaseException:
        if dispatch.output.is_new and not options.only:
            discard_output(dispatch.output.path)
        raise
    with contextlib.closing(executor):
        interrupts = stack.enter_context(catching_interrupts())
        if usable_cores() > 1 and not (options.only or options.in_process):
            load_ahead()  # while the runs' parent process starts
        progress = (LiveProgress if live else PlainProgress)(map(str, dispatch.run_ids))
        with contextlib.closing(progress):
            dispatch.run(executor, progress, interrupts)
    stopped = any(ended.result["status"] == "interrupted" for ended in dispatch.ended.values())
    return interrupts.level > 0 or (stopped and options.in_process)


def _executor(dispatch: Dispatch, options: Options, show: Callable[[Update], None]) -> Executor:
    if options.in_process:
        from rollwright.experiment.executors.in_process import InProcessExecutor

        return InProcessExecutor(show)
    if options.ray:
        from rollwright.experiment.executors.ray.executor import RayExecutor

        return RayExecutor(options.ray, dispatch.plan)
    from rollwright.experiment.executors.local.executor import LocalExecutor

    return LocalExecutor(max(usable_cores() // dispatch.jobs, 1), dispatch.output.locks)


def _all_refused(dispatch: Dispatch) -> bool:
    """Whether each run met a mistake in the file, or waited for one that did, before its first step."""
    return all(
        (ended.fault or dispatch.plan.source_of(run_id)) and ended.result["steps"] == 0
        for run_id, ended in dispatch.ended.items()
    )

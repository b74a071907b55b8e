"""`rollwright check`."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from rollwright.config.document import read_document
from rollwright.errors import RollwrightError, UsageError
from rollwright.experiment.checks import check_job
from rollwright.experiment.execution import descendants
from rollwright.experiment.execution.channel import Channel
from rollwright.experiment.execution.endings import describe_exit
from rollwright.experiment.plan import Piece, Plan, PlannedRun, read_experiment_file
from rollwright.experiment.progress import say
from rollwright.experiment.spec import Job
from rollwright.robot.check import check_robot_file, is_robot_file

_BUILD_NOTHING = {"seeds", "gate", "timeout_s", "startup_timeout_s", "exit_timeout_s", "retries", "resources"}


def check_file(path: Path, overrides: Sequence[str]) -> int:
    """Print what the file would do. Return 2 if it or what it names is wrong, and 1 for another failure."""
    if is_robot_file(read_document(path)):
        if overrides:
            raise UsageError(f"{path} is a robot file, which takes no overrides")
        say("\n".join(check_robot_file(path)), sys.stdout)
        return 0
    plan = read_experiment_file(path, overrides)
    for note in plan.notes:
        say(f"note: {note}", sys.stderr)
    count = len(plan.pieces())
    say(f"{plan.name}: {count:,} run{'s' * (count != 1)}, counting each seed", sys.stdout)
    codes: dict[str, int] = {}
    for run in plan.runs.values():
        say(_describe(plan, run), sys.stdout)
        # A sweep of learning rates builds its simulator once, not once for each.
        built = run.spec.model_dump_json(exclude={*_BUILD_NOTHING, "train"}) + str(run.spec.train is None)
        if built not in codes:
            codes[built] = _check_apart(plan, run)
    code = max(codes.values())
    if code == 0:
        say(f"{path} is valid", sys.stdout)
    return code


def _describe(plan: Plan, run: PlannedRun) -> str:
    seeds = run.spec.seeds
    line = f"{run.name}: seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
    if run.source is None:
        return line
    sources = (plan.source_of(Piece(run.name, seed)) for seed in seeds)
    return f"{line}; uses the checkpoint of {', '.join(map(str, sources))}"


def _check_apart(plan: Plan, run: PlannedRun) -> int:
    """In a process of its own: a simulator may crash or hang, and some start only once in a process."""
    patience_s = min(run.spec.timeout_s or math.inf, run.spec.startup_timeout_s, 1e6)
    descendants.adopt_orphans()
    verdict, to_parent = Channel.pair()
    if (pid := os.fork()) == 0:
        try:
            descendants.die_with_parent()
            os.setsid()
            signal.setitimer(signal.ITIMER_REAL, patience_s)
            to_parent.send({"code": _check_run(plan, run)})
            sys.stderr.flush()
        finally:
            os._exit(0)
    try:
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    finally:
        descendants.end_descendants(os.getpid(), session=pid)
    with contextlib.closing(verdict), contextlib.closing(to_parent):
        if messages := verdict.receive():
            return messages[0]["code"]
    what = f"hung for {patience_s:g} s" if exit_code == -signal.SIGALRM else describe_exit(exit_code)
    say(f"error: {run.document.error((), f'the process that checked it {what}')}", sys.stderr)
    return 1


def _check_run(plan: Plan, run: PlannedRun) -> int:
    job = Job(
        experiment=plan.name,
        name=run.name,
        seed=run.spec.seeds[0],
        spec=run.spec,
        source_dir=str(plan.source_dir),
        checkpoint=None,
    )
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what the user's code prints is not our result
            lines = check_job(job)
    except RollwrightError as error:
        say(f"error: {run.document.error(getattr(error, 'keys', ()), str(error))}", sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except Exception as error:
        say("".join(traceback.format_exception(error)), sys.stderr)
        say(f"error: {run.document.error((), f'building it raised {error!r}')}", sys.stderr)
        return 2
    for line in lines:
        say(f"  {line}", sys.stdout)
    return 0

"""`rollwright check`."""

from __future__ import annotations

import contextlib
import math
import os
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path

from rollwright.cli.printing import say
from rollwright.config.document import read_document
from rollwright.errors import RollwrightError, UsageError
from rollwright.experiment.executors import descendants
from rollwright.experiment.executors.local.channel import Channel, wait_for_any
from rollwright.experiment.executors.local.endings import describe_exit
from rollwright.experiment.file.plan import Plan, PlannedRun, RunId, read_experiment_file
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.checks import check_job
from rollwright.robot.server.check import check_robot_file, is_robot_file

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
    count = len(plan.run_ids())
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
    sources = (plan.source_of(RunId(run.name, seed)) for seed in seeds)
    return f"{line}; uses the checkpoint of {', '.join(map(str, sources))}"


def _check_apart(plan: Plan, run: PlannedRun) -> int:
    """In a process of its own: a simulator may crash or hang, and some start only once in a process."""
    ours, theirs = Channel.pair()
    if (watcher := os.fork()) == 0:
        code = 1
        try:
            ours.close()
            code = _watch_check(plan, run, theirs)
        finally:
            os._exit(code)
    theirs.close()
    try:
        ours.receive(wait=True)  # until the watcher has gone
    finally:
        ours.close()
        code = os.waitstatus_to_exitcode(os.waitpid(watcher, 0)[1])
    return code if code >= 0 else 1


def _watch_check(plan: Plan, run: PlannedRun, command: Channel) -> int:
    """Runs none of the user's code, so it can end what the check started even if the command is killed."""
    os.setsid()
    descendants.adopt_orphans()
    verdict, to_watcher = Channel.pair()
    if (pid := os.fork()) == 0:
        try:
            command.close()
            descendants.die_with_parent()
            os.setpgid(0, 0)
            to_watcher.send({"code": _check_run(plan, run)})
            sys.stderr.flush()
        finally:
            os._exit(0)
    to_watcher.close()
    patience_s = min(run.spec.timeout_s or math.inf, run.spec.startup_timeout_s)
    deadline, what = time.monotonic() + patience_s, f"hung for {patience_s:g} s"
    while not command.ended and time.monotonic() < deadline:
        wait_for_any([command], 0.02)
        command.receive()
        if (ended := os.waitpid(pid, os.WNOHANG))[0]:
            what = describe_exit(os.waitstatus_to_exitcode(ended[1]))
            break
    descendants.end_descendants(os.getpid())
    if messages := verdict.receive():
        return messages[0]["code"]
    if not command.ended:
        say(f"error: {run.document.error((), f'the process that checked it {what}')}", sys.stderr)
    return 1


def _check_run(plan: Plan, run: PlannedRun) -> int:
    config = RunConfig(
        experiment=plan.name,
        name=run.name,
        seed=run.spec.seeds[0],
        spec=run.spec,
        source_dir=str(plan.source_dir),
        checkpoint=None,
    )
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what the user's code prints is not our result
            lines = check_job(config)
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

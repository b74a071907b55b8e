"""Checking an experiment: each run is built in a supervised process, as it would be to perform it."""

from __future__ import annotations

import math
import tempfile
from contextlib import closing
from pathlib import Path

from rollwright.errors import RollwrightError
from rollwright.experiment.cores import usable_cores
from rollwright.experiment.executors.interface import Ended, Executor, RunRequest
from rollwright.experiment.executors.local.executor import LocalExecutor
from rollwright.experiment.executors.result import NOTE_PREFIX
from rollwright.experiment.file.plan import Plan, PlannedRun, RunId
from rollwright.experiment.listener import Listener
from rollwright.experiment.run.info_names import info_faults
from rollwright.experiment.run.timer_names import timer_faults
from rollwright.experiment.scheduler.trials import trial_forecast
from rollwright.learn.algorithms import data_of
from rollwright.learn.sac.spec import SacSpec
from rollwright.results.records import read_stored
from rollwright.text import count

_BUILD_NOTHING = {"seeds", "gate", "timeout_s", "startup_timeout_s", "exit_timeout_s", "retries", "resources"}


def check_experiment(plan: Plan, listener: Listener) -> list[RollwrightError]:
    """Return what went wrong: a UsageError wherever the file, or what it names, is at fault."""
    for note in plan.notes:
        listener.on_message(f"note: {note}")
    listener.on_checked(f"{plan.name}: {count(len(plan.run_ids()), 'run')}, counting each seed")
    if plan.trials:
        listener.on_checked(trial_forecast(plan))
    errors: dict[str, RollwrightError | None] = {}
    with tempfile.TemporaryDirectory() as scratch, closing(LocalExecutor(usable_cores())) as executor:
        for run in plan.runs.values():
            listener.on_checked(_describe(plan, run))
            # A sweep of learning rates builds its simulator once, not once for each.
            built = run.spec.model_dump_json(exclude={*_BUILD_NOTHING, "train"}) + str(run.spec.train is None)
            built += repr([*timer_faults(run.spec), *info_faults(run.spec)]) + repr(data_of(run.spec.train))
            if isinstance(run.spec.train, SacSpec):  # which may build a correction
                built += f"sac {run.spec.train.max_correction}"
            if built not in errors:
                errors[built] = error = _check(plan, run, executor, Path(scratch, run.name), listener)
                if error:
                    listener.on_message(f"error: {error}")
    return [error for error in errors.values() if error]


def _describe(plan: Plan, run: PlannedRun) -> str:
    seeds = run.spec.seeds
    line = f"{run.name}: seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
    if run.data_sources:
        line += f"; learns from the recording of {', '.join(run.data_sources)}"
    if run.source is None:
        return line
    sources = (plan.source_of(RunId(run.name, seed)) for seed in seeds)
    line += f"; uses the checkpoint of {', '.join(map(str, sources))}"
    if isinstance(train := run.spec.train, SacSpec) and plan.runs[run.source].spec.policy.type == "flow":
        limit = train.max_correction or "half the action's range, or 10% on hardware"
        line += f"; SAC learns a correction to that frozen flow, of at most {limit} (train.max_correction)"
    return line


def _check(
    plan: Plan, run: PlannedRun, executor: Executor, scratch: Path, listener: Listener
) -> RollwrightError | None:
    patience_s = min(run.spec.timeout_s or math.inf, run.spec.startup_timeout_s)
    spec = run.spec.model_copy(update={"timeout_s": patience_s, "retries": 0})
    config = plan.config(RunId(run.name, spec.seeds[0])).model_copy(update={"spec": spec})
    executor.start(request := RunRequest(config, scratch, check_only=True))
    ended = None
    while ended is None:
        ended = next((event for event in executor.poll(1) if isinstance(event, Ended)), None)
    for line in (read_stored(request.folder.log) or b"").decode(errors="replace").splitlines():
        if not line.startswith(NOTE_PREFIX):
            listener.on_message(line)
    for line in ended.findings:
        listener.on_checked(f"  {line}")
    if (status := ended.result["status"]) == "completed":
        return None
    hung = f"the process that checked it hung for {patience_s:g} s"
    error = run.document.error(ended.fault or (), hung if status == "timed_out" else ended.result["error"])
    return RollwrightError(str(error)) if ended.fault is None else error

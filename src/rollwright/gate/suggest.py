"""A thresholds file made from runs that are known to be good."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from pathlib import Path
from typing import Any

import yaml

from rollwright.errors import RollwrightError
from rollwright.gate.discovery import LogJob, discover
from rollwright.gate.foreign import judge_logged
from rollwright.gate.iterations import iterations
from rollwright.gate.logged import needed_for
from rollwright.gate.matching import with_task
from rollwright.gate.newest import behaviours, newest_runs
from rollwright.gate.own import OwnRun
from rollwright.gate.spec import EPISODE_METRICS, Bound
from rollwright.gate.thresholds import TaskThresholds, as_key
from rollwright.gate.verdict import JobVerdict

LOWER_SLACK = 0.1  # of the worst value, or the spread between the runs where that is more
DURATION_FACTOR = 1.5
_HEADER = (
    f"# Lower bounds lie under the worst run by {LOWER_SLACK:.0%}, or by the spread between runs.\n"
    f"# The duration is {DURATION_FACTOR} times the longest. Drop episode_length where shorter is better.\n"
)
# Bounds that only make the judge measure these.
_PROBE = TaskThresholds(lower_thresholds={name: Bound(value=-1e300) for name in EPISODE_METRICS})


def suggest_thresholds(logs: Path, mode: str, task: str | None, warn: Callable[[str], None]) -> str:
    """Return the file's text. Every run under `logs` counts, but for broken ones, which go to `warn`."""
    found = discover(logs)
    runs = [run for job in with_task(found.jobs, task) for run in _logged_runs(job)]
    runs += [(as_key(run.name), OwnRun(run).judge(_PROBE)) for run in found.own]
    good: dict[str, list[JobVerdict]] = defaultdict(list)
    for key, run in runs:
        if run.faults or "reward" not in run.metrics:
            cause = run.faults[0] if run.faults else "it has no reward under a known tag"
            warn(f"left out {run.source}: {cause}")
        else:
            good[key].append(run)
            for warning in run.warnings:
                warn(f"{run.source}: {warning}")
    if not good:
        raise RollwrightError(f"{os.fspath(logs)} holds no sound run to take thresholds from")
    return _HEADER + yaml.safe_dump(
        {mode: {key: _entry(runs) for key, runs in good.items()}}, sort_keys=False
    )


def _logged_runs(job: LogJob) -> Iterator[tuple[str, JobVerdict]]:
    for path in job.runs:
        (named,) = newest_runs(replace(job, runs=[path], unlogged=[]), needed_for(()))
        task = job.outer_task or job.task
        if named.run.trainer_name == "mlagents" and len(behaviours(job, path)) > 1:
            task = f"{job.task}/{path.name}"
        made = iterations(named.run.log, named.run.trainer, path)
        verdict = judge_logged(named, _PROBE)
        checks = [  # a bound that only the best episodes meet would fail these very runs under --strict
            check
            if check.value is None or (usual := named.run.without_luck(check.name, check.side)) is None
            else replace(check, value=min(check.value, usual))
            for check in verdict.checks
        ]
        yield as_key(f"{named.workflow}:{task}"), replace(verdict, checks=checks, max_iterations=made)


def _entry(runs: list[JobVerdict]) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    if fewest := min(run.max_iterations or 0 for run in runs):
        entry["max_iterations"] = fewest
    entry["lower_thresholds"] = {}
    for name in EPISODE_METRICS:
        checks = [
            check for run in runs for check in run.checks if (check.name, check.side) == (name, "lower")
        ]
        values = [check.value for check in checks if check.value is not None]
        if len(values) == len(runs):
            low = min(values) - max(LOWER_SLACK * abs(min(values)), max(values) - min(values))
            entry["lower_thresholds"][name] = _rounded(low if name == "reward" else max(low, 0), ROUND_FLOOR)
    if all("duration" in run.metrics for run in runs):
        longest = max(run.metrics["duration"] for run in runs)
        entry["upper_thresholds"] = {
            "duration": _rounded(math.ceil(DURATION_FACTOR * longest), ROUND_CEILING)
        }
    return entry


def _rounded(value: float, rounding: str) -> float:
    """To three digits, away from the runs."""
    rounded = float(Context(prec=3, rounding=rounding).create_decimal(Decimal(f"{value:.12g}")))
    return int(rounded) if rounded.is_integer() and abs(rounded) < 1e15 else rounded

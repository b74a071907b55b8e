"""Bounds on timers, and the timers that another trainer saved beside its logs."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rollwright.errors import UsageError, did_you_mean
from rollwright.events.reader import Log
from rollwright.gate.reducers import Side
from rollwright.gate.verdict import Check, compared, unmeasured
from rollwright.results.folder import timers_from_json
from rollwright.results.records import DamagedError, read_record
from rollwright.timing.stored import FILE
from rollwright.timing.summary import FIELDS, TimerStats


@dataclass(frozen=True)
class SavedTimers:
    timers: Mapping[str, TimerStats]
    steps: int
    saved_at: float


def check_timer(timers: Mapping[str, TimerStats], name: str, side: Side, bound: float) -> Check:
    path, _, field = name.removeprefix("timing/").rpartition(".")
    if field not in FIELDS:
        return unmeasured(name, side, bound, f"it must end in a timer's field: {', '.join(FIELDS)}")
    if path not in timers:
        return unmeasured(name, side, bound, f"no timer {path!r} ran{did_you_mean(path, timers)}")
    return compared(name, side, bound, float(getattr(timers[path], field)), f"{timers[path].count:,} calls")


def has_saved_timers(folder: Path) -> bool:
    """By the start of the file: other tools write a timings.json too, and so do our own runs."""
    with contextlib.suppress(OSError), (folder / FILE).open("rb") as file:
        start = file.read(200)
        return b'"format_version"' in start and b'"saved_at"' in start
    return False


def read_saved_timers(run: Path, log: Log) -> SavedTimers | None:
    """Those beside a run's logs. Raises `UsageError` if they are damaged, or of an earlier attempt."""
    folder = run if run.is_dir() else run.parent
    if not has_saved_timers(folder):
        return None
    path = folder / FILE
    record = read_record(path) or {}
    steps, saved_at = record.get("steps"), record.get("saved_at")
    if type(steps) is not int or not 0 < steps < 1e150 or not isinstance(saved_at, int | float):
        raise DamagedError(path, "it lacks its steps or its time")
    if log.started and saved_at < log.started:
        raise UsageError(f"{path} was saved before these logs began, so it is of an earlier run")
    return SavedTimers(timers_from_json(record.get("timers"), path), steps, saved_at)

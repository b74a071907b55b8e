"""One run on its way to one tracker. What has been sent is stored, so that a resume goes on from there."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from rollwright.events import Series
from rollwright.experiment.trackers.interface import Connection, Report, Summary, TrackedRun, Tracker
from rollwright.files import FORMAT_VERSION, write_json
from rollwright.results.records import read_record


@dataclass
class Sent:
    started_at: str | None
    """Of the run. One that was deleted and made anew has another."""
    id: str | None = None
    times: dict[str, float] = field(default_factory=dict)
    """When each tag's last point was written. A resume writes some steps again, and these must be sent."""
    last_step: int = -1
    ending: str | None = None
    """A digest of the config and the summary, unless more has been sent since."""


class Feed:
    def __init__(
        self, tracker: Tracker, path: Path, started_at: str | None, beat: Callable[[], None]
    ) -> None:
        self._tracker, self._path, self._beat = tracker, path, beat
        self._connection: Connection | None = None
        stored = read_record(path) or {}
        is_same_run = stored.pop("format_version", None) and stored.get("started_at") == started_at
        self._sent = Sent(**stored) if is_same_run else Sent(started_at)

    def send(self, run: TrackedRun, curves: Mapping[str, Series], summary: Summary | None) -> None:
        """What the tracker lacks. With a `summary`, the run ends there."""
        ending = summary and hashlib.sha256(json.dumps([run.config, summary]).encode()).hexdigest()
        is_told = self._sent.id and not self._connection and ending in (None, self._sent.ending)
        if is_told and not new_reports(curves, self._sent.times):
            return
        try:
            connection = self._connection = self._connection or self._connect(run)
            self._log(connection, new_reports(curves, self._sent.times))
            if summary:
                connection.end(summary)
                self._connection, self._sent.ending = None, str(ending)
        finally:
            self._store()

    def _connect(self, run: TrackedRun) -> Connection:
        connection = self._tracker.connect(run, self._sent.id, self._sent.last_step)
        if connection.id != self._sent.id:
            self._sent = Sent(self._sent.started_at, connection.id)
        self._sent.ending = None
        self._store()
        self._beat()
        return connection

    def _log(self, connection: Connection, reports: list[Report]) -> None:
        sent = self._sent
        for start in range(0, len(reports), connection.reports_at_once):
            batch = reports[start : start + connection.reports_at_once]
            connection.log(batch)
            for report in batch:
                sent.times |= dict.fromkeys(report.values, report.wall_time)
                sent.last_step = next_step(sent.last_step, report)
            self._beat()

    def _store(self) -> None:
        write_json(self._path, {"format_version": FORMAT_VERSION, **asdict(self._sent)})


def next_step(last_step: int, report: Report) -> int:
    """The report's own, as far as steps must rise."""
    return max(report.step, last_step + 1)


def new_reports(curves: Mapping[str, Series], times: Mapping[str, float]) -> list[Report]:
    """The points after each tag's time in `times`, as the reports in which they were written."""
    reports: dict[tuple[int, float], dict[str, float]] = {}
    for tag, curve in curves.items():
        last = times.get(tag, -np.inf)
        found = np.flatnonzero(curve.wall_times == last)  # by its place, as a clock may be set back
        for k in range(found[-1] + 1, len(curve)) if len(found) else np.flatnonzero(curve.wall_times > last):
            when = int(curve.steps[k]), float(curve.wall_times[k])
            reports.setdefault(when, {})[tag] = float(curve.values[k])
    return [Report(*when, reports[when]) for when in sorted(reports)]

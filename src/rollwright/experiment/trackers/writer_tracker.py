"""A user's stats writer as a tracker."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from rollwright.errors import UsageError
from rollwright.experiment.trackers.interface import Report, Summary, TrackedRun
from rollwright.experiment.trackers.spec import TrackerSpec
from rollwright.imports import call_target, import_target
from rollwright.stats import StatsReporter


class WriterTracker:
    def __init__(self, spec: TrackerSpec) -> None:
        self._spec, self._make = spec, import_target(spec.label)

    def connect(self, run: TrackedRun, known_id: str | None, last_step: int) -> _Connection:
        named = inspect.signature(self._make).parameters
        facts = {name: fact for name, fact in (("folder", run.folder), ("seed", run.seed)) if name in named}
        writer = call_target(self._make, self._spec.label, facts | self._spec.kwargs)
        if not callable(getattr(writer, "write_stats", None)):
            raise UsageError(f"it gave a {type(writer).__name__}, which has no write_stats")
        stats = StatsReporter(run.name, [writer])
        stats.add_property("Hyperparameters", run.config)
        return _Connection(stats)


class _Connection:
    id = "writer"
    reports_at_once = 1

    def __init__(self, stats: StatsReporter) -> None:
        self._stats = stats

    def log(self, reports: Sequence[Report]) -> None:
        for report in reports:
            for tag, value in report.values.items():
                self._stats.set_stat(tag, value)
            self._stats.write_stats(report.step)

    def end(self, summary: Summary) -> None:
        self._stats.add_property("Summary", dict(summary))
        self._stats.close()

"""A run's timer tree as the rows of a table, from which the page also draws the icicle."""

from __future__ import annotations

from dataclasses import dataclass

from rollwright.report.entries import RunEntry
from rollwright.timing.summary import TimerStats, merge_timers
from rollwright.timing.tree import tree_order

PAGE_ROWS = 5_000
MOST_ROWS = 200


@dataclass(frozen=True)
class TimerRow:
    path: str
    parent: str
    stats: TimerStats
    share: float
    """Its self time, of all the run's."""

    @property
    def name(self) -> str:
        return self.path.removeprefix(f"{self.parent}/")


@dataclass(frozen=True)
class TimerPanel:
    entry: RunEntry
    rows: list[TimerRow]
    total_ms: float
    left_out: int


def timer_panels(entries: list[RunEntry]) -> list[TimerPanel]:
    most = min(max(PAGE_ROWS // max(len(entries), 1), 5), MOST_ROWS)
    panels = []
    for entry in entries:
        # A run that only ever failed still shows where it was stuck.
        timers = merge_timers(seed.timers for seed in entry.run.completed or entry.run.seeds)
        total_ms = sum(stats.self_ms for stats in timers.values())
        if total_ms > 0:
            longest = sorted(timers, key=lambda path: -timers[path].total_ms)[:most]
            rows = [
                TimerRow(path, parent, timers[path], timers[path].self_ms / total_ms)
                for path, parent, _ in tree_order({path: timers[path] for path in reversed(longest)})
            ]
            panels.append(TimerPanel(entry, rows, total_ms, len(timers) - len(rows)))
    return panels

"""The last value of each stat, for a program to read."""

from __future__ import annotations

from collections.abc import Mapping

from rollwright.stats.summary import StatsSummary


class GaugeWriter:
    """`gauges[category][key]` is the value last written for that key."""

    def __init__(self) -> None:
        self.gauges: dict[str, dict[str, float]] = {}

    def write_stats(self, category: str, stats: Mapping[str, StatsSummary], step: int) -> None:
        latest = {key: summary.value for key, summary in stats.items()}
        self.gauges[category] = self.gauges.get(category, {}) | latest  # new, so another thread may iterate

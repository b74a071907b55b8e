"""The values of one key between two reports."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass


class Aggregation(enum.Enum):
    """How a key's values become one. HISTOGRAM is the mean, and in TensorBoard also `<key>_hist`."""

    AVERAGE = "average"
    MOST_RECENT = "most_recent"
    SUM = "sum"
    HISTOGRAM = "histogram"


@dataclass(frozen=True)
class StatsSummary:
    """What a writer gets for one key. A NaN among the values is never skipped: it shows in the result."""

    aggregation: Aggregation
    value: float
    """The last value or the sum where the aggregation says so, else the mean."""
    count: int
    min: float
    max: float
    values: tuple[float, ...] = ()
    """Each value, for a histogram only."""


class Accumulator:
    """Takes constant memory, except for a histogram."""

    def __init__(self, aggregation: Aggregation) -> None:
        self.aggregation = aggregation
        self._count = 0
        self._sum = 0.0
        self._last = math.nan
        self._min = math.inf
        self._max = -math.inf
        self._values: list[float] = []

    def add(self, value: float) -> None:
        self._count += 1
        self._sum += value
        self._last = value
        if value < self._min or math.isnan(value):
            self._min = value
        if value > self._max or math.isnan(value):
            self._max = value
        if self.aggregation is Aggregation.HISTOGRAM:
            self._values.append(value)

    def summary(self) -> StatsSummary:
        if self.aggregation is Aggregation.SUM:
            value = self._sum
        elif self.aggregation is Aggregation.MOST_RECENT or self._min == self._max:
            value = self._last  # the mean of equal values would round
        else:
            value = self._sum / self._count
        return StatsSummary(self.aggregation, value, self._count, self._min, self._max, tuple(self._values))

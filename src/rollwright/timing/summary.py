"""What is known about one timer, in a size that doesn't depend on how often it ran."""

from __future__ import annotations

import math
from bisect import bisect_right

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

# Bucket k holds the durations in (GROWTH ** (k - 1), GROWTH ** k] ns, so its middle is within 1% of them all.
GROWTH = 1.02
_LOG_GROWTH = math.log(GROWTH)
_LAST_BUCKET = 2_300  # over a thousand years
_TIMES = ("total_ms", "self_ms", "min_ms", "max_ms")
_PERCENTILES = ("p10_ms", "p50_ms", "p90_ms", "p99_ms")
FIELDS = ("count", "total_ms", "self_ms", "mean_ms", "min_ms", "max_ms", *_PERCENTILES)


class TimerStats:
    """One or more durations. `device` holds the same for GPU time, where that was measured."""

    __slots__ = ("count", "device", "histogram", "max_ms", "min_ms", "self_ms", "total_ms")

    def __init__(
        self,
        count: int,
        total_ms: float,
        self_ms: float,
        min_ms: float,
        max_ms: float,
        histogram: dict[int, int],
        device: TimerStats | None = None,
    ) -> None:
        self.count = count
        self.total_ms = total_ms
        self.self_ms = self_ms
        self.min_ms = min_ms
        self.max_ms = max_ms
        self.histogram = histogram
        self.device = device

    @classmethod
    def from_seconds(cls, durations: Iterable[float]) -> TimerStats:
        ordered = sorted(durations)
        if not ordered:
            raise ValueError("expected at least one duration")
        histogram: dict[int, int] = {}
        done, count = 0, len(ordered)
        while done < count:  # once a bucket, not once a duration: this is a large part of a timer's cost
            nanoseconds = ordered[done] * 1e9
            bucket = math.ceil(math.log(nanoseconds) / _LOG_GROWTH) if nanoseconds > 1 else 0
            end = bisect_right(ordered, GROWTH**bucket * 1e-9, done + 1)
            histogram[bucket] = histogram.get(bucket, 0) + end - done
            done = end
        total_ms = sum(ordered) * 1e3
        return cls(count, total_ms, total_ms, ordered[0] * 1e3, ordered[-1] * 1e3, histogram)

    @property
    def mean_ms(self) -> float:
        return min(max(self.total_ms / self.count, self.min_ms), self.max_ms)  # a sum's rounding may stray

    p10_ms = property(lambda self: self.percentile_ms(10))
    p50_ms = property(lambda self: self.percentile_ms(50))
    p90_ms = property(lambda self: self.percentile_ms(90))
    p99_ms = property(lambda self: self.percentile_ms(99))

    def percentile_ms(self, percent: float) -> float:
        """Within 1% of what `numpy.percentile` gives for all the durations."""
        if not 0 <= percent <= 100:
            raise ValueError(f"expected a percent from 0 to 100, got {percent}")
        rank = (self.count - 1) * percent / 100
        low, high = self._at_rank(math.floor(rank)), self._at_rank(math.ceil(rank))
        return low + (high - low) * (rank % 1)

    def _at_rank(self, rank: int) -> float:
        if rank == 0:
            return self.min_ms
        if rank < self.count - 1:
            for bucket in sorted(self.histogram):
                rank -= self.histogram[bucket]
                if rank < 0:
                    return min(max(bucket_middle_ms(bucket), self.min_ms), self.max_ms)
        return self.max_ms

    def merged(self, other: TimerStats | None) -> TimerStats:
        """The statistics of both sets of durations together."""
        if other is None:
            return self
        histogram = other.histogram.copy()
        for bucket, count in self.histogram.items():
            histogram[bucket] = histogram.get(bucket, 0) + count
        return TimerStats(
            self.count + other.count,
            self.total_ms + other.total_ms,
            self.self_ms + other.self_ms,
            min(self.min_ms, other.min_ms),
            max(self.max_ms, other.max_ms),
            histogram,
            self.device.merged(other.device) if self.device else other.device,
        )

    def to_json(self) -> dict[str, Any]:
        stored = {field: getattr(self, field) for field in FIELDS}
        buckets = {str(bucket): self.histogram[bucket] for bucket in sorted(self.histogram)}
        stored["histogram"] = {"growth": GROWTH, "buckets": buckets}
        if self.device:
            stored["device"] = self.device.to_json()
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> TimerStats:
        """The inverse of `to_json`. Anything that it could not have written is a ValueError."""
        try:
            count, times = stored["count"], [stored[field] for field in _TIMES]
            growth = stored["histogram"]["growth"]
            histogram = {int(bucket): n for bucket, n in stored["histogram"]["buckets"].items()}
        except KeyError as error:
            raise ValueError(f"a timer's record lacks {error}") from None
        except (TypeError, AttributeError, ValueError):
            raise ValueError("a timer's record does not have the form of timings.json") from None
        for field, value in zip(_TIMES, times, strict=True):
            if type(value) not in (int, float) or not 0 <= value < 1e300:
                raise ValueError(f"a timer's {field} must be a finite number, 0 or more, got {value!r}")
        sound = all(type(n) is int and n > 0 and 0 <= k <= _LAST_BUCKET for k, n in histogram.items())
        if growth != GROWTH or not sound:
            raise ValueError("a timer's histogram is damaged")
        if type(count) is not int or not 0 < count < 1 << 63 or count != sum(histogram.values()):
            raise ValueError(f"a timer's count, {count!r}, is not that of its histogram")
        device = None if stored.get("device") is None else cls.from_json(stored["device"])
        total_ms, self_ms, min_ms, max_ms = map(float, times)
        return cls(count, total_ms, self_ms, min_ms, max_ms, histogram, device)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TimerStats) and all(
            getattr(self, slot) == getattr(other, slot) for slot in self.__slots__
        )

    def __repr__(self) -> str:
        fields = "".join(f", {field}={getattr(self, field):.4g}" for field in FIELDS[1:])
        return f"TimerStats(count={self.count}{fields}{f', device={self.device}' if self.device else ''})"


def bucket_middle_ms(bucket: int) -> float:
    """The value with the same relative distance to both ends of the bucket."""
    return 2 * GROWTH**bucket / (GROWTH + 1) * 1e-6


def merge_timers(snapshots: Iterable[Mapping[str, TimerStats]]) -> dict[str, TimerStats]:
    """Pool snapshots path by path. A percentile of the result is that of all the durations."""
    merged: dict[str, TimerStats] = {}
    for timers in snapshots:
        for path, stats in timers.items():
            merged[path] = stats.merged(merged.get(path))
    return dict(sorted(merged.items(), key=lambda item: item[0].split("/")))

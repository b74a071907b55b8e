"""The verdict on one metric: its difference, an interval, and how much more data would settle it.

Fixed policies are compared by episodes. Pairs with equal seeds get Student's interval for a return, and
Bonett and Price's for a rate. Without pairs those are Welch's and Newcombe's. Trained policies are compared
by seeds, with Welch's interval around the interquartile mean. Returns that are all 0 or 1 count as a rate.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rollwright.evidence.differences import (
    Difference,
    Newcombe,
    PairedRates,
    Sample,
    Student,
    Welch,
    interquartile_mean_of,
    mean_of,
    with_shared_spread,
)
from rollwright.evidence.intervals import Interval, is_binary
from rollwright.gate.spec import SHARES

Verdict = Literal["worse", "inconclusive", "better", "same"]
Unit = Literal["seeds", "episodes"]

# A few equal returns have no spread, which would pass for certainty.
LEAST_EPISODES = 5
LEAST_EPISODES_FOR_SAME = 10
ADVISED_SEEDS = 3
MOST_ADVISED = 2**17


@dataclass(frozen=True)
class MetricComparison:
    verdict: Verdict
    baseline: float | None
    candidate: float | None
    difference: float | None = None
    interval: Interval | None = None
    margin: float | None = None
    """In the metric's own units."""
    more_needed: int | None = None
    """About how many more units a side needs, if the difference and the spread stay as they are."""


@dataclass(frozen=True)
class Criterion:
    metric: str
    confidence: float
    margin: float
    """A share of the baseline's return, and of the whole range for a success rate or a score."""

    @property
    def is_rate(self) -> bool:
        return self.metric == "success_rate"

    @property
    def is_share(self) -> bool:
        """Whether it lies from 0 to 1."""
        return self.metric in SHARES


def by_episodes(
    criterion: Criterion, baseline: np.ndarray, candidate: np.ndarray, paired: bool
) -> MetricComparison:
    """Compare two fixed policies. Paired episodes stand at the same positions."""
    before, after = mean_of(baseline), mean_of(candidate)
    test: Difference
    if not (criterion.is_rate or is_binary(np.concatenate([baseline, candidate]))):
        test = Student(mean_of(candidate - baseline)) if paired else Welch(*with_shared_spread(before, after))
    elif paired:
        test = PairedRates(int((candidate > baseline).sum()), int((candidate < baseline).sum()), before.n)
    else:
        test = Newcombe(before, after)
    return _decide(criterion, before, after, test, LEAST_EPISODES, LEAST_EPISODES_FOR_SAME)


def by_seeds(
    criterion: Criterion, before: Sample, after: Sample, episodes: int = 0, both_trained: bool = True
) -> MetricComparison:
    """Compare two ways to train. `episodes` is what the side with fewer played; 0 without an evaluation."""
    if (n := min(before.n, after.n)) < 2:
        gap = after.centre - before.centre
        return MetricComparison(
            "inconclusive", before.centre, after.centre, gap, more_needed=ADVISED_SEEDS - n
        )
    least, least_for_same = (
        max(2, math.ceil(needed * n / episodes)) if episodes else 2
        for needed in (LEAST_EPISODES, LEAST_EPISODES_FOR_SAME)
    )
    test = Welch(*with_shared_spread(before, after)) if both_trained else Welch(before, after)
    return _decide(criterion, before, after, test, least, least_for_same)


def across_seeds(criterion: Criterion, seeds: Sequence[np.ndarray]) -> Sample:
    """Sum up each training seed's episodes. Seeds can't agree more closely than their episodes allow."""
    means = np.array([seed.mean() for seed in seeds])
    return interquartile_mean_of(means, episode_noise(criterion.metric, seeds))


def episode_noise(metric: str, seeds: Sequence[np.ndarray]) -> float:
    """The variance that a seed's mean has from the luck of its episodes alone."""
    pooled = np.concatenate(seeds)
    if metric == "success_rate" or is_binary(pooled):
        rate = (float(pooled.sum()) + 2) / (len(pooled) + 4)  # never 0 or 1
        noise = [rate * (1 - rate) / len(seed) for seed in seeds]
    else:
        noise = [mean_of(seed).variance / len(seed) for seed in seeds]
    return sum(noise) / len(seeds)


def _decide(
    criterion: Criterion, before: Sample, after: Sample, test: Difference, least: int, least_for_same: int
) -> MetricComparison:
    margin = criterion.margin * (1.0 if criterion.is_share else abs(before.centre))

    def verdict_with(n: int) -> Verdict:
        if n < least:
            return "inconclusive"
        low, high = test.interval(criterion.confidence, n)
        if -margin <= low and high <= margin:
            return "same" if n >= least_for_same else "inconclusive"
        return "worse" if high < 0 else "better" if low > 0 else "inconclusive"

    n = min(before.n, after.n)
    verdict, more = verdict_with(n), None
    if verdict == "inconclusive":
        enough = bisect_left(range(MOST_ADVISED), True, lo=n, key=lambda n: verdict_with(n) != "inconclusive")
        more = enough - n if enough < MOST_ADVISED else None
    interval = test.interval(criterion.confidence) if n >= least else None
    if interval and criterion.is_share:
        interval = max(interval[0], -1.0), min(interval[1], 1.0)
    return MetricComparison(
        verdict, before.centre, after.centre, after.centre - before.centre, interval, margin, more
    )

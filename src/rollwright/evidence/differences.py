"""Intervals for candidate minus baseline.

Each kind can also say what its interval would be if both sides had `at_least` units that looked like
the present ones, which tells how much more data a question needs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from rollwright.evidence.intervals import Interval, normal_quantile, t_quantile, wilson_interval


@dataclass(frozen=True)
class Sample:
    """The centre of `n` independent units; its squared standard error is `variance / n`."""

    centre: float
    variance: float
    n: int


def mean_of(values: np.ndarray) -> Sample:
    return Sample(float(values.mean()), float(values.var(ddof=1)) if len(values) > 1 else 0.0, len(values))


def interquartile_mean_of(values: np.ndarray, least_variance: float = 0.0) -> Sample:
    """The mean without the lowest and highest quarter, which one lucky or dead seed can't move.

    The variance is Yuen's, or the plain mean's widened by its distance from this one, whichever is larger.
    Yuen's alone rests on two or three values when seeds are few, and would take four seeds that learned and
    one that collapsed for certainty.
    """
    n, cut = len(values), len(values) // 4
    plain = mean_of(values)
    if n < 4:
        return Sample(plain.centre, max(plain.variance, least_variance), n)
    kept = np.sort(values)[cut : n - cut]
    winsorized = float(values.clip(kept[0], kept[-1]).var(ddof=1))
    yuen = winsorized * n * (n - 1) / (len(kept) * (len(kept) - 1))
    centre = float(kept.mean())
    return Sample(centre, max(yuen, plain.variance + n * (centre - plain.centre) ** 2, least_variance), n)


def with_shared_spread(first: Sample, second: Sample) -> tuple[Sample, Sample]:
    """Give the smaller sample at least the spread of both. It may have missed the rare failures that the
    larger one shows, and would then seem both better and surer."""
    pooled = (first.variance * first.n + second.variance * second.n) / (first.n + second.n)

    def widened(own: Sample, other: Sample) -> Sample:
        return replace(own, variance=max(own.variance, pooled)) if own.n < other.n else own

    return widened(first, second), widened(second, first)


@dataclass(frozen=True)
class Welch:
    """Two independent samples of two units or more."""

    baseline: Sample
    candidate: Sample

    def interval(self, confidence: float, at_least: int = 0) -> Interval:
        gap = self.candidate.centre - self.baseline.centre
        n, m = max(self.baseline.n, at_least), max(self.candidate.n, at_least)
        first, second = self.baseline.variance / n, self.candidate.variance / m
        if (total := first + second) == 0:
            return gap, gap
        freedom = 1 / ((first / total) ** 2 / (n - 1) + (second / total) ** 2 / (m - 1))
        half = t_quantile(confidence, freedom) * math.sqrt(total)
        return gap - half, gap + half


@dataclass(frozen=True)
class Student:
    """One sample of two units or more, such as the gaps within pairs."""

    sample: Sample

    def interval(self, confidence: float, at_least: int = 0) -> Interval:
        n = max(self.sample.n, at_least)
        half = t_quantile(confidence, n - 1) * math.sqrt(self.sample.variance / n)
        return self.sample.centre - half, self.sample.centre + half


@dataclass(frozen=True)
class Newcombe:
    """Two independent rates: the hybrid of their Wilson intervals."""

    baseline: Sample
    candidate: Sample

    def interval(self, confidence: float, at_least: int = 0) -> Interval:
        below, above = _wilson_reach(self.candidate, confidence, at_least)
        base_below, base_above = _wilson_reach(self.baseline, confidence, at_least)
        gap = self.candidate.centre - self.baseline.centre
        return gap - math.hypot(below, base_above), gap + math.hypot(above, base_below)


@dataclass(frozen=True)
class PairedRates:
    """Bonett and Price's interval, from the pairs that only one side won. It stays wide when none did."""

    gained: int
    lost: int
    n: int

    def interval(self, confidence: float, at_least: int = 0) -> Interval:
        n = max(self.n, at_least)
        gained, lost = ((count * n / self.n + 1) / (n + 2) for count in (self.gained, self.lost))
        gap = gained - lost
        half = normal_quantile(confidence) * math.sqrt((gained + lost - gap * gap) / (n + 2))
        return max(gap - half, -1.0), min(gap + half, 1.0)


Difference = Welch | Student | Newcombe | PairedRates


def _wilson_reach(rate: Sample, confidence: float, at_least: int) -> tuple[float, float]:
    n = max(rate.n, at_least)
    low, high = wilson_interval(rate.centre * n, n, confidence) or (0.0, 1.0)
    return rate.centre - low, high - rate.centre


def chance_of_as_many(marked: int, n: int, other_marked: int, other_n: int) -> float:
    """Fisher's exact test, one-sided: how often a sample would hold `marked` or more of all the marked units,
    if they fell on the two samples at random."""
    both = marked + other_marked
    ways = sum(math.comb(n, k) * math.comb(other_n, both - k) for k in range(marked, both + 1))
    return ways / math.comb(n + other_n, both)

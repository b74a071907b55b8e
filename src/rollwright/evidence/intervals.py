"""Two-sided confidence intervals for one sample. None means that the data can't give one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

Interval = tuple[float, float]


def normal_quantile(confidence: float) -> float:
    """Half the width of the standard normal's central `confidence`."""
    return NormalDist().inv_cdf(0.5 + confidence / 2)


def t_quantile(confidence: float, freedom: float) -> float:
    """Half the width of the central `confidence` of Student's t."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.5 + confidence / 2))


def mean_interval(values: Sequence[float] | np.ndarray, confidence: float = 0.95) -> Interval | None:
    """Student's interval for the mean. It needs two values or more, all finite."""
    sample = np.asarray(values, dtype=float)
    if sample.size < 2 or not np.isfinite(sample).all():
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        mean, error = float(sample.mean()), float(sample.std(ddof=1)) / math.sqrt(sample.size)
    half = t_quantile(confidence, sample.size - 1) * error
    return (mean - half, mean + half) if math.isfinite(abs(mean) + half) else None


def is_binary(values: Sequence[float] | np.ndarray) -> bool:
    """Whether these are wins and losses, as sparse returns are. Student's interval takes a streak of wins for
    certainty, so they need a rate's. Zeros alone may be an env that pays nothing."""
    sample = np.asarray(values)
    return bool(sample.any() and ((sample == 0) | (sample == 1)).all())


def is_constant(values: Sequence[float] | np.ndarray) -> bool:
    """Whether these are equal but for rounding. They then say nothing of how often another value comes."""
    sample = np.asarray(values, dtype=float)
    return bool(np.ptp(sample) <= 1e-6 * np.abs(sample).max())


def unlike_normal(values: Sequence[float] | np.ndarray) -> str | None:
    """Says "lumpy" or "skewed" where Student's interval is too sure of itself. The values must differ."""
    sample = np.sort(np.asarray(values, dtype=float))
    n, scaled = len(sample), (sample - sample[0]) / np.ptp(sample)
    if np.unique(sample, return_counts=True)[1].max() >= 0.4 * n or np.diff(scaled).max() > 0.7:
        return "lumpy"
    skewness = np.mean((scaled - scaled.mean()) ** 3) / scaled.std() ** 3
    by_chance = 2.5 * math.sqrt(6 * (n - 2) / (n + 1) / (n + 3))  # in standard errors of a normal sample's
    # The mean of n values has the skewness of one over the root of n.
    return "skewed" if abs(skewness) > max(by_chance, 0.1 * math.sqrt(n)) else None


def wilson_interval(successes: float, n: float, confidence: float = 0.95) -> Interval | None:
    """Wilson's score interval for a rate."""
    if not 0 <= successes <= n:
        raise ValueError(f"{successes} successes can't come from {n} trials")
    if n == 0:
        return None
    z = normal_quantile(confidence)
    centre = (successes + z * z / 2) / (n + z * z)
    half = z * math.sqrt(successes * (n - successes) / n + z * z / 4) / (n + z * z)
    return (0.0 if successes == 0 else centre - half, 1.0 if successes == n else centre + half)


def exact_lower_bound(successes: int, n: int, confidence: float) -> float:
    """Clopper and Pearson's one-sided bound for a rate: unlike Wilson's, it never overstates."""
    from scipy.special import betaincinv

    return float(betaincinv(successes, n - successes + 1, 1 - confidence)) if successes else 0.0

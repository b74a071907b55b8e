"""The mean over a fixed set of tasks, each of equal weight, and its interval.

A task's sample maps each unit, a training seed or an episode, to its value. Tasks share their seeds, so the
same unit may be lucky in all of them: units with the same key are never taken to be independent.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from rollwright.evidence.intervals import Interval, normal_quantile, t_quantile

Units = Mapping[Hashable, float]


def mean_of_means(tasks: Sequence[Units]) -> float:
    return math.fsum(math.fsum(task.values()) / len(task) for task in tasks) / len(tasks)


def student_interval(tasks: Sequence[Units], confidence: float) -> Interval | None:
    """With the same units in each task, Student's for the units' means over the tasks.

    None where a task has one unit, or nothing varies, which does not show how rare another value is.
    """
    least = min(map(len, tasks))
    if least < 2:
        return None
    mean, error = mean_of_means(tasks), math.sqrt(_variances(tasks)[0])
    if error * math.sqrt(least) <= 1e-7 * max(abs(value) for task in tasks for value in task.values()):
        return None
    half = t_quantile(confidence, least - 1) * error
    return mean - half, mean + half


def rate_interval(tasks: Sequence[Units], confidence: float) -> Interval:
    """For values of 0 and 1: the score interval, which for one task is Wilson's.

    It is widened as far as the tasks win and lose together. Few losses can't show that they don't, so each
    end allows for one more unit that goes its way in all the tasks that share it.
    """
    counts = np.array([len(task) for task in tasks])
    rates = np.array([sum(task.values()) for task in tasks]) / counts
    together, apart = _variances(tasks) if counts.min() > 1 else (0.0, 0.0)
    most_shared = Counter(unit for task in tasks for unit in task).most_common(1)[0][0]
    sharing = np.array([most_shared in task for task in tasks])

    def lower(wins: np.ndarray) -> float:
        falls = wins * sharing / counts / len(tasks)
        if_independent = apart + (falls**2).sum()
        inflation = max((together + falls.sum() ** 2) / if_independent, 1) if if_independent else 1
        return _score_limit(wins, counts, normal_quantile(confidence) * math.sqrt(inflation))

    return lower(rates), 1 - lower(1 - rates)


def independent_values(tasks: Sequence[Units]) -> list[float] | None:
    """Independent values whose mean is the mean of means, if the tasks share all their units or none."""
    if all(task.keys() == tasks[0].keys() for task in tasks):
        return [math.fsum(task[unit] for task in tasks) / len(tasks) for unit in tasks[0]]
    pooled = {unit: value for task in tasks for unit, value in task.items()}
    is_even = all(len(task) * len(tasks) == len(pooled) for task in tasks)
    return list(pooled.values()) if is_even else None


def _variances(tasks: Sequence[Units]) -> tuple[float, float]:
    """Of the mean of means: as the data show it, and if the tasks were independent."""
    by_unit: dict[Hashable, float] = defaultdict(float)
    apart = 0.0
    for task in tasks:
        mean, scale = (
            math.fsum(task.values()) / len(task),
            len(tasks) * math.sqrt(len(task) * (len(task) - 1)),
        )
        for unit, value in task.items():
            by_unit[unit] += (value - mean) / scale
            apart += ((value - mean) / scale) ** 2
    return math.fsum(part**2 for part in by_unit.values()), apart


def _score_limit(rates: np.ndarray, counts: np.ndarray, z: float) -> float:
    """The least mean that a score test accepts at `z`.

    The likeliest true rates p under a lower mean have rate - p = m p (1 - p) / count, for one Lagrange
    multiplier m. The test's statistic is then the root of m times the sum of rate - p, and grows with m.
    """

    def likeliest(multiplier: float) -> np.ndarray:
        c = multiplier / counts
        return 2 * rates / (1 + c + np.sqrt((1 - c) ** 2 + 4 * c * (1 - rates)))

    low, high = 1e-9, 1e15
    for _ in range(32):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if middle * (rates - likeliest(middle)).sum() < z * z else (low, middle)
    return float(likeliest(high).mean())

"""Long curves as a few points each with a range, so that no spike is lost."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Band:
    """A line, and around each of its points the extremes of the values that the point stands for."""

    steps: np.ndarray
    middle: np.ndarray
    """NaN where there is no line."""
    low: np.ndarray
    high: np.ndarray

    def to_json(self) -> dict[str, list[float | None]]:
        columns = {"y": self.middle}
        if (self.low != self.high).any() or np.isnan(self.middle).any():
            columns |= {"low": self.low, "high": self.high}
        rounded = {
            name: [None if math.isnan(v) else float(f"{v:.6g}") for v in values.tolist()]
            for name, values in columns.items()
        }
        return {"x": [round(step) for step in self.steps.tolist()], **rounded}


def thin(steps: np.ndarray, values: np.ndarray, points: int) -> Band:
    """One seed's curve of finite values, in at most `points` points."""
    order = np.argsort(steps, kind="stable")
    steps, values = steps[order].astype(float), values[order].astype(float)
    starts = np.linspace(0, len(steps), min(points, len(steps)), endpoint=False).astype(int)
    sizes = np.diff(starts, append=len(steps))
    return Band(
        np.add.reduceat(steps, starts) / sizes,
        np.add.reduceat(values, starts) / sizes,
        np.minimum.reduceat(values, starts),
        np.maximum.reduceat(values, starts),
    )


def in_the_mean(seeds: Sequence[Band]) -> list[bool]:
    """Those with data half-way through a seed of usual length. One that died at once would leave no line."""
    usual = sorted(seeds, key=lambda seed: seed.steps[-1] - seed.steps[0])[len(seeds) // 2]
    middle = (usual.steps[0] + usual.steps[-1]) / 2
    return [bool(seed.steps[0] <= middle <= seed.steps[-1]) for seed in seeds]


def across(seeds: Sequence[Band], points: int) -> Band:
    """The seeds' mean, and their lowest and highest values.

    The mean is of the same seeds all along, so it ends where the first of them does. Otherwise it would jump
    to the level of those that go on.
    """
    if len(seeds) == 1:
        return seeds[0]
    members = in_the_mean(seeds)
    shared = [seed.steps for seed in itertools.compress(seeds, members)]
    ends = [max(steps[0] for steps in shared), min(steps[-1] for steps in shared)]
    grid = np.unique(np.concatenate([seed.steps for seed in seeds]))
    if len(grid) > points:
        spread = np.linspace(0, len(grid) - 1, max(points - 2, 0)).round().astype(int)
        grid = np.union1d(grid[spread], ends[-points:])
    lines = np.array([np.interp(grid, seed.steps, seed.middle, np.nan, np.nan) for seed in seeds])
    low, high = np.fmin.reduce(lines), np.fmax.reduce(lines)
    for seed in seeds:
        nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, seed.steps)
        np.fmin.at(low, nearest, seed.low)
        np.fmax.at(high, nearest, seed.high)
    return Band(grid, lines[members].mean(axis=0), low, high)

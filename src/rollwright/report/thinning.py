"""Long curves as a few points each with a range, so that no spike is lost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Band:
    """A line, and around each of its points the extremes of the values that the point stands for."""

    steps: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def to_json(self) -> dict[str, list[float]]:
        columns = {"y": self.middle}
        if (self.low != self.high).any():
            columns |= {"low": self.low, "high": self.high}
        rounded = {name: [float(f"{v:.6g}") for v in values.tolist()] for name, values in columns.items()}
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


def across(seeds: Sequence[Band], points: int) -> Band:
    """The seeds' mean, from their lowest to their highest value. A seed counts only where it has data."""
    if len(seeds) == 1:
        return seeds[0]
    grid = np.unique(np.concatenate([seed.steps for seed in seeds]))
    grid = grid[np.linspace(0, len(grid) - 1, min(points, len(grid))).round().astype(int)]
    lines = np.array([np.interp(grid, seed.steps, seed.middle, np.nan, np.nan) for seed in seeds])
    low, high = np.fmin.reduce(lines), np.fmax.reduce(lines)
    for seed in seeds:
        nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, seed.steps)
        np.fmin.at(low, nearest, seed.low)
        np.fmax.at(high, nearest, seed.high)
    return Band(grid, np.nanmean(lines, axis=0), low, high)

"""A mean and a variance that can take in more data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from rollwright.connectors.connector import State
from rollwright.data.arrays import cast, to_device, to_host
from rollwright.data.trees import Array


@dataclass(frozen=True)
class Moments:
    """Float64 statistics of `count` rows. With no rows they leave data unscaled: mean 0, variance 1."""

    count: int
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(0, np.zeros(shape), np.ones(shape))

    @classmethod
    def of(cls, rows: Array) -> Self:
        rows = cast(rows, "float64")
        mean = rows.mean(0)
        return cls(len(rows), mean, ((rows - mean) ** 2).mean(0))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(int(state["count"]), state["mean"], state["variance"])

    def to_state(self) -> State:
        mean, variance = np.array(to_host(self.mean)), np.array(to_host(self.variance))
        return {"count": np.array(self.count), "mean": mean, "variance": variance}

    def __add__(self, other: Moments) -> Moments:
        if not other.count or not self.count:
            return other if other.count else self
        mean, variance = self.mean, self.variance
        if not isinstance(other.mean, np.ndarray | np.generic):
            mean, variance = to_device(mean, other.mean), to_device(variance, other.mean)
        share = other.count / (self.count + other.count)
        gap = other.mean - mean
        pooled = (1 - share) * variance + share * other.variance + share * (1 - share) * gap**2
        return Moments(self.count + other.count, mean + share * gap, pooled)

    def inverse_deviation(self) -> Array:
        return (self.variance + 1e-8) ** -0.5

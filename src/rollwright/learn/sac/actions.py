"""Continuous actions as rows of ticks, and as the numbers from -1 to 1 that SAC learns in."""

from __future__ import annotations

import math

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import Layout, describe
from rollwright.data.trees import Tree
from rollwright.errors import UsageError, blamed_on


class ActionRows:
    """A space's leaves side by side, with a row for each tick of a chunk."""

    def __init__(self, space: spaces.Space, chunk: int | None) -> None:
        self._layout, self.chunk = Layout(space, "action"), chunk or 1
        leaves = self._layout.spaces
        if not all(isinstance(leaf, spaces.Box) and leaf.dtype.kind == "f" for leaf in leaves):
            with blamed_on("train", "algorithm"):
                raise UsageError(f"SAC needs continuous actions, and these are {describe(space)}; use PPO")
        sizes = [math.prod(leaf.shape) // self.chunk for leaf in leaves]
        self.width, self._splits = sum(sizes), np.cumsum(sizes)[:-1]
        places = np.arange(self.chunk * self.width).reshape(self.chunk, self.width)
        self._order = np.concatenate([part.ravel() for part in np.split(places, self._splits, 1)])

    def of_ticks(self, ticks: Tree) -> np.ndarray:
        """(n, width) of leaves with a first axis of n ticks."""
        parts = [leaf.reshape(len(leaf), -1) for leaf in self._layout.flatten(ticks)]
        return np.concatenate(parts, 1, dtype=np.float32)

    def of_actions(self, actions: Tree) -> np.ndarray:
        """(N, chunk, width) of N actions."""
        parts = [leaf.reshape(len(leaf), self.chunk, -1) for leaf in self._layout.flatten(actions)]
        return np.concatenate(parts, 2, dtype=np.float32)

    def actions(self, rows: np.ndarray) -> Tree:
        """The inverse of `of_actions`."""
        parts = zip(np.split(rows, self._splits, 2), self._layout.spaces, strict=True)
        return self._layout.unflatten([part.reshape(len(rows), *leaf.shape) for part, leaf in parts])

    def flat(self, rows: np.ndarray) -> np.ndarray:
        """(N, chunk * width), in the order of a network's outputs."""
        return rows.reshape(len(rows), -1)[:, self._order]

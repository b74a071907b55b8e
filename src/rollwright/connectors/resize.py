"""Resizing cameras."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Connector, EnvSpaces
from rollwright.data.arrays import cast, to_device
from rollwright.data.context import Context
from rollwright.data.layout import Layout, describe, is_camera, tree_space
from rollwright.data.trees import Array, Tree
from rollwright.errors import UsageError


class Resize(Connector):
    """Every camera at `height` by `width`, still uint8. Bilinear, and averaging when it shrinks."""

    def __init__(self, height: int, width: int) -> None:
        self.height, self.width = height, width

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        self.layout = Layout(space, "observation")
        leaves = list(self.layout.spaces)
        self.weights: dict[int, tuple[Any, Any]] = {}
        for index, leaf in enumerate(leaves):
            if is_camera(leaf):
                *frames, height, width, channels = leaf.shape
                self.weights[index] = (_weights(height, self.height), _weights(width, self.width))
                leaves[index] = spaces.Box(0, 255, (*frames, self.height, self.width, channels), np.uint8)
        if not self.weights:
            raise UsageError(f"resize: there is no uint8 (H, W, C) camera in {describe(space)}")
        return tree_space(self.layout.unflatten(leaves))

    def __call__(self, data: Tree, context: Context) -> Tree:
        leaves = self.layout.flatten(data)
        for index, weights in self.weights.items():
            rows, columns = self.weights[index] = (
                to_device(weights[0], leaves[index]),
                to_device(weights[1], leaves[index]),
            )
            leaves[index] = _resized(leaves[index], rows, columns)
        return self.layout.unflatten(leaves)


def _resized(pictures: Array, rows: Array, columns: Array) -> Array:
    *leading, height, width, channels = pictures.shape
    shorter = rows @ cast(pictures, "float32").reshape(*leading, height, width * channels)
    return cast(columns @ shorter.reshape(*leading, len(rows), width, channels) + 0.5, "uint8")


def _weights(source: int, target: int) -> np.ndarray:
    """(target, source): each new pixel as a triangular average of the old ones."""
    step = source / target
    distance = np.abs(np.arange(source) + 0.5 - (np.arange(target)[:, None] + 0.5) * step)
    weights = np.maximum(1 - distance / max(step, 1), 0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)

"""Resizing cameras."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Connector, EnvSpaces
from rollwright.data.arrays import cast, to_device
from rollwright.data.context import Context
from rollwright.data.layout import Layout, describe, tree_space
from rollwright.data.pictures import Picture, known_picture
from rollwright.data.trees import Array, Tree
from rollwright.errors import UsageError


class Resize(Connector):
    """Every camera at `height` by `width`, in its own layout. Bilinear, and averaging when it shrinks."""

    def __init__(self, height: int, width: int) -> None:
        self.height, self.width = height, width

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        self.layout = Layout(space, "observation")
        leaves = list(self.layout.spaces)
        self.pictures = {i: found for i, leaf in enumerate(leaves) if (found := known_picture(leaf))}
        if not self.pictures:
            raise UsageError(f"resize: there is no camera in {describe(space)}")
        self.weights: dict[int, tuple[Any, Any]] = {}
        for index, picture in self.pictures.items():
            *frames, height, width, channels = picture.shape_with_channels
            self.weights[index] = (_weights(height, self.height), _weights(width, self.width))
            shape = (*frames, self.height, self.width, channels)
            resized = picture.with_shape(shape[: len(picture.shape)])
            # Only what came marked leaves marked, or a stored checkpoint might gain a camera.
            leaves[index] = resized if picture is leaves[index] else spaces.Box(0, 255, shape, np.uint8)
        return tree_space(self.layout.unflatten(leaves))

    def __call__(self, data: Tree, context: Context) -> Tree:
        leaves = self.layout.flatten(data)
        for index, picture in self.pictures.items():
            rows, columns = (to_device(weights, leaves[index]) for weights in self.weights[index])
            self.weights[index] = rows, columns
            leaves[index] = _resized(leaves[index], picture, rows, columns)
        return self.layout.unflatten(leaves)


def _resized(pixels: Array, picture: Picture, rows: Array, columns: Array) -> Array:
    if picture.channels_last:
        *leading, height, width, channels = pixels.shape
        shorter = rows @ cast(pixels, "float32").reshape(*leading, height, width * channels)
        smaller = columns @ shorter.reshape(*leading, len(rows), width, channels)
    else:
        smaller = rows @ cast(pixels, "float32") @ columns.T
    return cast(smaller + 0.5, picture.low.dtype.name)


def _weights(source: int, target: int) -> np.ndarray:
    """(target, source): each new pixel as a triangular average of the old ones."""
    step = source / target
    distance = np.abs(np.arange(source) + 0.5 - (np.arange(target)[:, None] + 0.5) * step)
    weights = np.maximum(1 - distance / max(step, 1), 0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)

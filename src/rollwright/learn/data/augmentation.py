"""Random changes to a minibatch's inputs, so that a network can't learn its few episodes by heart."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import Layout
from rollwright.data.pictures import Picture, known_picture
from rollwright.data.trees import Tree


class Augmentation:
    def __init__(self, space: spaces.Space, noise: float, shift: int) -> None:
        self._layout, self._noise, self._shift = Layout(space, "observation"), noise, shift
        self._pictures = [known_picture(leaf) for leaf in self._layout.spaces]
        self.has_pictures = any(picture is not None for picture in self._pictures)

    def __call__(self, inputs: Tree, random: np.random.Generator) -> Tree:
        leaves = self._layout.flatten(inputs)
        for index, (rows, picture) in enumerate(zip(leaves, self._pictures, strict=True)):
            if picture is not None:
                leaves[index] = _shifted(rows, picture, self._shift, random)
            elif self._noise and rows.dtype.kind == "f":
                leaves[index] = rows + self._noise * random.standard_normal(rows.shape, np.float32)
        return self._layout.unflatten(leaves)


def _shifted(rows: np.ndarray, picture: Picture, reach: int, random: np.random.Generator) -> np.ndarray:
    """The edge fills the gap. The frames of a stack move together."""
    height, width, channels = picture.shape_with_channels[-3:]
    frames = rows.reshape(len(rows), -1, height, width, channels)
    padded = np.pad(frames, [(0, 0), (0, 0), (reach, reach), (reach, reach), (0, 0)], "edge")
    corners = random.integers(2 * reach + 1, size=(len(rows), 2)).tolist()
    crops = [row[:, y : y + height, x : x + width] for row, (y, x) in zip(padded, corners, strict=True)]
    return np.array(crops).reshape(rows.shape)

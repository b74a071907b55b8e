"""Pictures of any layout and depth as the built-in network's encoder takes them."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Connector, EnvSpaces
from rollwright.data.arrays import cast
from rollwright.data.context import Context
from rollwright.data.layout import Layout, tree_space
from rollwright.data.pictures import Picture
from rollwright.data.trees import Tree, named_leaves


def _differs(leaf: spaces.Space) -> bool:
    return isinstance(leaf, Picture) and not (leaf.channels_last and leaf.dtype == np.uint8)


class EncoderInput(Connector):
    """Each picture as (..., H, W, C) from 0 to 255. A deeper one becomes float32, and so loses no level."""

    keeps_cameras = True

    @staticmethod
    def is_needed(space: spaces.Space) -> bool:
        return any(_differs(leaf) for _, leaf in named_leaves(space))

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        self.layout = Layout(space, "observation")
        leaves = list(self.layout.spaces)
        self.pictures: dict[int, Picture] = {i: leaf for i, leaf in enumerate(leaves) if _differs(leaf)}
        for index, picture in self.pictures.items():
            dtype = np.dtype(np.uint8 if picture.white == 255 else np.float32)
            leaves[index] = Picture(picture.shape_with_channels, dtype, 255, channels_last=True)
        return tree_space(self.layout.unflatten(leaves))

    def __call__(self, data: Tree, context: Context) -> Tree:
        leaves = self.layout.flatten(data)
        for index, picture in self.pictures.items():
            pixels = leaves[index].reshape(-1, *picture.shape_with_channels)
            deep = picture.white != 255
            leaves[index] = cast(pixels, "float32") * (255 / picture.white) if deep else cast(pixels, "uint8")
        return self.layout.unflatten(leaves)

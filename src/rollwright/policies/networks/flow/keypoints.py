"""The flow network's encoder for one camera, played in numpy.

Convolutions give a few maps, and a softmax over each map gives the mean position of what it responds to
(Levine et al., 2016). Such positions are learned from far fewer pictures than a dense layer's features.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from rollwright.policies.networks.encoder import convolved_size, stride_and_padding

KEYPOINTS = 16
_MOST_CELLS = 16 * 16
_REACH = (
    4.0  # a position at the picture's edge; over a dataset it then varies about as a normalised state does
)


def keypoint_shapes(camera: Sequence[int]) -> list[tuple[int, int, int, int]]:
    """Each convolution's weight (out, in, k, k), for a camera of (..., H, W, C)."""
    *frames, height, width, channels = camera
    channels *= math.prod(frames)
    shapes: list[tuple[int, int, int, int]] = []
    while not shapes or (height * width > _MOST_CELLS and min(height, width) > 1):
        shapes.append((32 if shapes else 16, channels, 4, 4))
        channels, height, width = shapes[-1][0], convolved_size(height, 4), convolved_size(width, 4)
    return [*shapes, (KEYPOINTS, channels, 1, 1)]


def cell_positions(height: int, width: int) -> np.ndarray:
    """(height * width, 2)"""
    rows, columns = (((np.arange(side) + 0.5) / side * 2 - 1) * _REACH for side in (height, width))
    return np.stack(np.meshgrid(rows, columns, indexing="ij"), -1).reshape(-1, 2).astype(np.float32)


def keypoints(layers: Sequence[tuple[np.ndarray, np.ndarray]], picture: np.ndarray) -> np.ndarray:
    """(2 * KEYPOINTS,) for one row's picture or stack."""
    x = np.moveaxis(picture, -1, -3).reshape(-1, *picture.shape[-3:-1]).astype(np.float32) / 64 - 2
    for weight, bias in layers[:-1]:
        stride, padding = stride_and_padding(weight.shape[-1])
        padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[1:])[0, ::stride, ::stride]
        x = np.maximum(np.tensordot(weight, windows, ([1, 2, 3], [2, 3, 4])) + bias[:, None, None], 0)
    maps = layers[-1][0][:, :, 0, 0] @ x.reshape(len(x), -1)  # a softmax ignores the bias
    shares = np.exp(maps - maps.max(1, keepdims=True))
    return (shares / shares.sum(1, keepdims=True) @ cell_positions(*x.shape[1:])).ravel()

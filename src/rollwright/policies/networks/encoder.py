"""The built-in network's encoder for one camera, played in numpy.

The picture, over 255 and with stacked frames as further channels, passes convolutions and then one dense
layer, each with a ReLU. A convolution's weight is (out, in, k, k), and its k decides stride and padding.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

FEATURES = 128
_LARGE_SIDE, _MOST_CELLS = 64, 64


def stride_and_padding(kernel: int) -> tuple[int, int]:
    """With this padding every pixel is seen, whatever the picture's size."""
    return kernel // 2, kernel // 2 - 1


def convolved_size(size: int, kernel: int) -> int:
    stride, padding = stride_and_padding(kernel)
    return (size + 2 * padding - kernel) // stride + 1


def encoder_shapes(camera: Sequence[int]) -> list[tuple[int, ...]]:
    """Each layer's weight shape, for a camera of (..., H, W, C)."""
    *frames, height, width, channels = camera
    channels *= math.prod(frames)
    shapes: list[tuple[int, ...]] = []
    while not shapes or (height * width > _MOST_CELLS and min(height, width) > 1):
        kernel = 8 if not shapes and min(height, width) >= _LARGE_SIDE else 4
        shapes.append((32 if shapes else 16, channels, kernel, kernel))
        channels, height, width = shapes[-1][0], convolved_size(height, kernel), convolved_size(width, kernel)
    return [*shapes, (channels * height * width, FEATURES)]


def encode(layers: Sequence[tuple[np.ndarray, np.ndarray]], picture: np.ndarray) -> np.ndarray:
    """(FEATURES,) for one row's picture or stack."""
    x = np.moveaxis(picture, -1, -3).reshape(-1, *picture.shape[-3:-1]).astype(np.float32) / np.float32(255)
    for weight, bias in layers[:-1]:
        stride, padding = stride_and_padding(weight.shape[-1])
        padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[1:])[0, ::stride, ::stride]
        x = np.maximum(np.tensordot(weight, windows, ([1, 2, 3], [2, 3, 4])) + bias[:, None, None], 0)
    return np.maximum(x.ravel() @ layers[-1][0] + layers[-1][1], 0)

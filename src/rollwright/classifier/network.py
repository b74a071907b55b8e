"""The classifier's network, played in numpy.

Convolutions see the picture and each pixel's place. The strongest response of each of the last maps goes to
one logit, so that a cube in a bowl is learned once, wherever the bowl stands.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from rollwright.policies.networks.mlp import Layers

KERNEL, STRIDE, PADDING = 4, 2, 1
_WIDTHS = (16, 32, 32, 32)
_LONGEST_SIDE = 128


def shrunk(frame: np.ndarray) -> np.ndarray:
    """An (H, W, 3) frame, averaged over whole blocks of pixels until it is small enough."""
    if (block := math.ceil(max(frame.shape[:2]) / _LONGEST_SIDE)) == 1:
        return frame
    height, width = (side // block for side in frame.shape[:2])
    rows = frame[: height * block, : width * block].reshape(height, block, width, block, 3).sum(1, np.uint32)
    return (rows.sum(2) // block**2).astype(np.uint8)


def planes(pictures: np.ndarray) -> np.ndarray:
    """(N, H, W, 5) of (N, H, W, 3): the colours, the row and the column, all about zero."""
    count, height, width, _ = pictures.shape
    result = np.empty((count, height, width, 5), np.float32)
    result[..., :3] = pictures / np.float32(64) - 2
    result[..., 3], result[..., 4] = np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width)
    return result


def channels(picture: Sequence[int]) -> list[int]:
    """Of the input, and of each convolution that a picture of this shape has room for."""
    return [5, *_WIDTHS[: int(math.log2(min(picture[:2])))]]


def logit(layers: Layers, frame: np.ndarray) -> float:
    """A convolution's weight is (out, in, k, k), and the last layer's (1, in)."""
    x = planes(shrunk(frame)[None])[0]
    for weight, bias in layers[:-1]:
        padded = np.pad(x, [(PADDING, PADDING), (PADDING, PADDING), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (KERNEL, KERNEL, x.shape[2]))
        x = np.tensordot(windows[::STRIDE, ::STRIDE, 0], weight.transpose(2, 3, 1, 0), 3)
        x = np.maximum(x + bias, 0)
    weight, bias = layers[-1]
    return float((weight @ x.max((0, 1)) + bias)[0])

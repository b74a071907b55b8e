"""Which leaves of a space are pictures, and how their axes lie."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces

_BYTE = 255
_LEAST_SIDE, _LEAST_GREY_SIDE = 5, 8  # a smaller array is a table, such as four frames of Atari's RAM


class Picture(spaces.Box):
    """A leaf that is known to hold pictures: (..., H, W, C) if `channels_last`, else planes (..., H, W).

    Connectors pass this on, since a shape can't tell a stack of pictures from one of vectors or tables.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, white: int, channels_last: bool) -> None:
        super().__init__(0, white, shape, dtype.type)
        self.white, self.channels_last = white, channels_last

    def with_shape(self, shape: tuple[int, ...]) -> Picture:
        return Picture(shape, self.low.dtype, self.white, self.channels_last)

    @property
    def shape_with_channels(self) -> tuple[int, ...]:
        """(..., H, W, C), in which planes are frames of one channel. Reshaping to it moves no pixel."""
        return self.shape if self.channels_last else (*self.shape, 1)

    def shown(self, frame: np.ndarray) -> np.ndarray:
        """One env's frame for a person to see: the newest of a stack, as uint8 (H, W, 1, 3 or 4)."""
        if not self.channels_last:
            frame = frame[..., None] if frame.ndim == 2 else np.moveaxis(frame, -3, -1)
        frame = frame.reshape(-1, *frame.shape[-3:])[-1]
        if not (self.channels_last and frame.shape[-1] == 4):  # RGBA; four planes are a stack
            frame = frame[..., -1 if frame.shape[-1] % 3 else -3 :]
        if self.white != _BYTE:
            frame = np.minimum(frame * (_BYTE / self.white), _BYTE).round()
        return np.ascontiguousarray(frame, np.uint8)


def is_camera(leaf: spaces.Space) -> bool:
    """Whether a leaf holds uint8 pictures (H, W, C), or a stack of them (K, H, W, C)."""
    shape = leaf.shape or ()
    return (
        leaf.dtype == np.uint8
        and len(shape) in (3, 4)
        and shape[-1] in (1, 3, 4)
        and min(shape[-3:-1]) >= _LEAST_SIDE
    )


def known_picture(leaf: spaces.Space) -> Picture | None:
    """The picture that a connector is to see in a leaf: one that was recognised before it, or a camera."""
    if isinstance(leaf, Picture):
        return leaf
    return Picture(leaf.shape or (), np.dtype(np.uint8), _BYTE, True) if is_camera(leaf) else None


def as_picture(leaf: spaces.Space) -> Picture | None:
    """The picture in an env's leaf, in any layout. The bounds tell one from a board, a mask or a table."""
    if (known := known_picture(leaf)) is not None:
        return known
    if not isinstance(leaf, spaces.Box) or len(leaf.shape) < 2 or not leaf.low.size:
        return None
    shape, dtype, white = leaf.shape, leaf.low.dtype, leaf.high.max()
    deep = dtype == np.uint16 and white > _BYTE
    if dtype.kind not in "iu" or not (white == _BYTE or deep) or leaf.low.any() or leaf.high.min() != white:
        return None
    channels_last = len(shape) > 2 and shape[-1] < min(shape[-3:-1])
    sides = shape[-3:-1] if channels_last else shape[-2:]
    if min(sides) < (_LEAST_SIDE if len(shape) > 2 else _LEAST_GREY_SIDE):
        return None
    return Picture(shape, dtype, int(white), channels_last)

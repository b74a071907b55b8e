"""An episode's lines of numbers as short text, which `unpackLines` in the page reads."""

from __future__ import annotations

import base64
import math
import zlib
from typing import Any

import numpy as np

MOST_VALUES = 400_000  # of one episode: up to about 2 MB


class Lines:
    """Columns of equal length. Each is known by the number that `add` returns."""

    def __init__(self) -> None:
        self._lines: list[np.ndarray] = []

    def add(self, values: np.ndarray) -> int:
        """Infinity becomes NaN, a gap. What is finite stays so, even past float32's range."""
        wide, largest = values.astype(np.float64), float(np.finfo(np.float32).max)
        self._lines.append(np.where(np.isfinite(wide), wide.clip(-largest, largest), np.nan).astype("<f4"))
        return len(self._lines) - 1

    def pack(self) -> dict[str, Any]:
        """If there are too many values, each `stride` ticks become their lowest and their highest."""
        lines = np.array(self._lines, "<f4", ndmin=2)
        stride, points = 1, lines.shape[1]
        if lines.size > MOST_VALUES:
            stride = math.ceil(points / (MOST_VALUES // (2 * len(lines))))
            starts = np.arange(0, points, stride)
            extremes = [ufunc.reduceat(lines, starts, axis=1) for ufunc in (np.fmin, np.fmax)]
            lines, points = np.stack(extremes, axis=1), len(starts)
        # Neighbours differ in their low bytes alone, so the differences' high bytes compress to little.
        bits = lines.reshape(-1).view("<i4")
        planes = np.diff(bits, prepend=np.int32(0)).astype("<i4").view(np.uint8).reshape(-1, 4).T
        packed = base64.b64encode(zlib.compress(planes.tobytes(), 4)).decode()
        return {"packed": packed, "stride": stride, "points": points}

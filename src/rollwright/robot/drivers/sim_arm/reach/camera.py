"""An orthographic camera for scenes of capsules and spheres.

MuJoCo's own renderer needs OpenGL: a display or a system library, and one thread for the life of its
context. This one needs neither, so a simulated robot has a camera on any machine.
"""

from __future__ import annotations

import math

import numpy as np

_AZIMUTH, _ELEVATION = math.radians(-70), math.radians(30)
TOWARDS_CAMERA = np.array(
    [
        math.cos(_ELEVATION) * math.cos(_AZIMUTH),
        math.cos(_ELEVATION) * math.sin(_AZIMUTH),
        math.sin(_ELEVATION),
    ]
)
_RIGHT = np.array([-math.sin(_AZIMUTH), math.cos(_AZIMUTH), 0.0])
_AXES = np.stack([_RIGHT, np.cross(_RIGHT, TOWARDS_CAMERA), TOWARDS_CAMERA])  # right, down, nearer
_FLOOR_TILE_M = 0.2


class CapsuleCamera:
    """Looks down at `centre`, and fits `span_m` metres into the picture's shorter side."""

    def __init__(self, height: int, width: int, centre: tuple[float, float, float], span_m: float) -> None:
        self._scale = min(height, width) / span_m  # pixels a metre
        self._origin = np.array([width / 2, height / 2, 0.0]) - self._scale * _AXES @ centre
        self._columns = np.arange(width, dtype=np.float32) + 0.5
        self._rows = np.arange(height, dtype=np.float32)[:, None] + 0.5
        self._floor = self._draw_floor()

    def draw(self, ends: np.ndarray, radii: np.ndarray, colours: np.ndarray) -> np.ndarray:
        """uint8 (H, W, 3) of G capsules: `ends` (G, 2, 3) and `radii` in metres, `colours` in 0..255."""
        picture = self._floor.copy()
        nearest = np.full(picture.shape[:2], -np.inf, np.float32)
        projected = (self._scale * ends @ _AXES.T + self._origin).tolist()
        for (start, end), radius, colour in zip(
            projected, (self._scale * radii).tolist(), colours, strict=True
        ):
            columns, rows = (
                slice(max(0, int(min(a, b) - radius)), max(0, math.ceil(max(a, b) + radius)))
                for a, b in zip(start[:2], end[:2], strict=True)
            )
            x, y = self._columns[columns] - start[0], self._rows[rows] - start[1]
            dx, dy, dz = (b - a for a, b in zip(start, end, strict=True))
            along = np.clip((x * dx + y * dy) / max(dx * dx + dy * dy, 1e-9), 0, 1)
            bulge = np.sqrt(np.maximum(radius**2 - (x - along * dx) ** 2 - (y - along * dy) ** 2, 0))
            nearness = start[2] + along * dz + bulge
            seen = (bulge > 0) & (nearness > nearest[rows, columns])
            nearest[rows, columns][seen] = nearness[seen]
            picture[rows, columns][seen] = (0.7 + 0.3 * bulge[seen, None] / radius) * colour
        return picture

    def _draw_floor(self) -> np.ndarray:
        pixels = np.stack(np.broadcast_arrays(self._columns, self._rows), axis=-1)
        on_floor = (pixels - self._origin[:2]) / self._scale @ np.linalg.inv(_AXES[:2, :2]).T
        dark = np.floor(on_floor / _FLOOR_TILE_M).sum(axis=-1) % 2 == 1
        return np.repeat(np.where(dark, 222, 236).astype(np.uint8)[..., None], 3, axis=-1)

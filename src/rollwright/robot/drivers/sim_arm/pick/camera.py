"""The `pick` task's camera, which paints flat polygons from far to near, and so needs no OpenGL.

It looks down from across the table. What is wholly above another thing is never hidden by it, and things
side by side hide each other in the order of their distance over the table. So no depth buffer is needed.
Shadows fall straight down, to show where the hand would land.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from rollwright.imports import require
from rollwright.robot.drivers.sim_arm.pick.model import (
    BOWL_FOOT_RADIUS,
    BOWL_HEIGHT,
    BOWL_RIM_RADIUS,
    FENCE,
    FENCE_HEIGHT,
)

_BEHIND = ("foot", "column", "upper_arm")
_SIDE_BY_SIDE = ("cube", "left_jaw", "right_jaw")  # with the bowl's far and near walls
_ABOVE = ("palm", "wrist", "forearm")
BOXES = _BEHIND + _SIDE_BY_SIDE + _ABOVE
_CASTS_SHADOW = [BOXES.index("cube"), BOXES.index("palm")]

_EYE, _LOOKS_AT = np.array([0.98, 0.0, 0.72]), np.array([0.235, 0.0, 0.105])
_SPAN_M = (0.47, 0.62)  # the least height and width that the picture shows, where it looks
_NEAREST_M = 0.05
_LIGHT = np.array([0.42, -0.32, 0.85])
_TABLE_RGB, _GRID_RGB, _SHADOW_RGBA = (186, 178, 164), (173, 165, 150), (40, 30, 20, 60)
_BOWL_RGB, _RIM_RGB = np.array([50, 120, 230]), (150, 195, 255)
_FENCE_RGB, _FENCE_TOP_RGB = (150, 141, 126), (222, 216, 204)
_BOWL_FACETS = 20
_SMOOTHED_UP_TO = 640  # pixels a side; such a picture is painted at twice its size

_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))
_FACES = np.array([[4, 5, 7, 6], [2, 3, 7, 6], [1, 3, 7, 5], [0, 1, 3, 2], [0, 1, 5, 4], [0, 2, 6, 4]])
_NORMALS = np.concatenate([np.eye(3), -np.eye(3)])

Polygon = tuple[list[float], tuple[int, ...]]
"""x and y of each corner in turn, and a colour."""


class PolygonCamera:
    """`half_sizes` (B, 3) and `colours` (B, 3), in 0..255, are those of `BOXES`."""

    def __init__(self, height: int, width: int, half_sizes: np.ndarray, colours: np.ndarray) -> None:
        self._drawing = require("PIL.ImageDraw", "sim")
        self._oversampling = 2 if max(height, width) <= _SMOOTHED_UP_TO else 1
        size = np.array([width, height]) * self._oversampling
        distance = np.linalg.norm(_LOOKS_AT - _EYE)
        ahead, right = (_LOOKS_AT - _EYE) / distance, np.array([0.0, 1.0, 0.0])
        focal = distance * (size[::-1] / _SPAN_M).min()
        across = focal * np.stack([right, np.cross(ahead, right)]) + np.outer(size / 2, ahead)
        self._projection = np.vstack([across, ahead]).T
        self._corners, self._colours = half_sizes[:, None] * _CORNERS, colours[:, None]
        self._table = self._paint_table(tuple(size.tolist()))
        self._bowl: tuple[list[float], Any, list[tuple[float, Polygon]]] = ([], None, [])

    def draw(self, frames: np.ndarray, bowl: np.ndarray) -> np.ndarray:
        """uint8 (H, W, 3). `frames` (B, 4, 3) has each box's three axes and then its centre."""
        place, backdrop, walls = self._bowl
        if place != bowl.tolist():  # a bowl moves only between episodes
            place, backdrop, walls = self._bowl = (bowl.tolist(), *self._paint_bowl(bowl))
        axes, centres = frames[:, :3], frames[:, 3:]
        corners, normals = self._corners @ axes + centres, _NORMALS @ axes
        faces = corners[:, _FACES]
        boxes: list[list[Polygon]] = [[] for _ in BOXES]
        seen = np.nonzero(((_EYE - faces[:, :, 0]) * normals).sum(axis=-1) > 0)
        colours = _lit(self._colours, normals)[seen].tolist()
        for box, outline, colour in zip(seen[0].tolist(), self._outlines(faces[seen]), colours, strict=True):
            boxes[box].append((outline, tuple(colour)))

        picture = backdrop.copy()
        shade = self._drawing.Draw(picture, "RGBA")
        for outline in self._outlines(faces[_CASTS_SHADOW][normals[_CASTS_SHADOW, :, 2] > 0.3] * (1, 1, 0)):
            shade.polygon(outline, _SHADOW_RGBA)
        distances = _over_table(centres[:, 0]).tolist()
        middle = range(len(_BEHIND), len(BOXES) - len(_ABOVE))
        standing = walls + [(distances[box], face) for box in middle for face in boxes[box]]
        standing.sort(key=lambda entry: -entry[0])
        paint = self._drawing.Draw(picture)
        for outline, colour in itertools.chain(
            *boxes[: middle.start], (polygon for _, polygon in standing), *boxes[middle.stop :]
        ):
            paint.polygon(outline, colour)
        return np.array(picture.reduce(self._oversampling))

    def _outlines(self, polygons: np.ndarray) -> list[list[float]]:
        """Pixel coordinates of (P, corners, 3) points in the world."""
        projected = (polygons - _EYE) @ self._projection
        pixels = projected[..., :2] / np.maximum(projected[..., 2:], _NEAREST_M)
        return pixels.reshape(len(polygons), 2 * polygons.shape[1]).tolist()

    def _paint_table(self, size: tuple[int, ...]) -> Any:
        table = require("PIL.Image", "sim").new("RGB", size, _TABLE_RGB)
        across = [[(x / 10, -2, 0), (x / 10, 2, 0)] for x in range(-15, 10)]
        along = [[(-1.5, y / 10, 0), (0.9, y / 10, 0)] for y in range(-20, 21)]
        paint = self._drawing.Draw(table)
        for line in self._outlines(np.vstack([across, along])):
            paint.line(line, _GRID_RGB, max(1, min(size) // 300))
        foot, top = (np.c_[FENCE, np.full(len(FENCE), height)] for height in (0, FENCE_HEIGHT))
        for panel in self._outlines(np.stack([foot[:-1], foot[1:], top[1:], top[:-1]], axis=1)):
            paint.polygon(panel, _FENCE_RGB)
        paint.line(self._outlines(top[None])[0], _FENCE_TOP_RGB, max(1, min(size) // 70), joint="curve")
        return table

    def _paint_bowl(self, centre: np.ndarray) -> tuple[Any, list[tuple[float, Polygon]]]:
        """The table with the bowl's bottom on it, and the facets of its wall, each with its distance."""
        angles = np.linspace(0, 2 * math.pi, _BOWL_FACETS + 1)
        ring = np.stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)], axis=1)
        top = centre + np.array([0, 0, BOWL_HEIGHT])
        foot = centre + BOWL_FOOT_RADIUS * ring
        rim, lip = top + (BOWL_RIM_RADIUS - 0.003) * ring, top + (BOWL_RIM_RADIUS + 0.003) * ring
        backdrop = self._table.copy()
        self._drawing.Draw(backdrop).polygon(self._outlines(foot[None])[0], tuple(_BOWL_RGB.tolist()))

        facets = np.stack([foot[:-1], foot[1:], lip[1:], lip[:-1]], axis=1)
        edges = np.stack([rim[:-1], rim[1:], lip[1:], lip[:-1]], axis=1)
        normals = np.cross(facets[:, 1] - facets[:, 0], facets[:, 3] - facets[:, 0])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        normals *= np.sign(((_EYE - facets[:, 0]) * normals).sum(axis=1, keepdims=True))  # the side in view
        distances = _over_table(facets.mean(axis=1)).tolist()
        walls = zip(self._outlines(facets), map(tuple, _lit(_BOWL_RGB, normals).tolist()), strict=True)
        rims = [(outline, _RIM_RGB) for outline in self._outlines(edges)]
        return backdrop, list(zip(distances * 2, [*walls, *rims], strict=True))


def _lit(colours: np.ndarray, normals: np.ndarray) -> np.ndarray:
    return (colours * (0.72 + 0.28 * (normals @ _LIGHT)[..., None])).astype(int)


def _over_table(points: np.ndarray) -> np.ndarray:
    return np.hypot(points[:, 0] - _EYE[0], points[:, 1] - _EYE[1])

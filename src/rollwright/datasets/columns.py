"""Which column of a dataset holds which leaf of an env, and the way back. It needs no pyarrow."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import Layout, map_space
from rollwright.data.pictures import as_picture
from rollwright.data.trees import Tree
from rollwright.errors import UsageError, did_you_mean

STATE, ACTION, INTERVENTION = "observation.state", "action", "intervention"
REWARD, DONE, TRUNCATED, SUCCESS = "next.reward", "next.done", "next.truncated", "next.success"
# The extras of a recording. The last two are followed by a camera's column.
PROPOSED, TIME, LATE, FRAME_TIME, FRAME_LATE = "proposed", "time", "late", "frame_time.", "frame_late."


def tick_space(space: spaces.Space, chunk: int | None) -> spaces.Space:
    """One tick's action space, from that of an env with this `env.chunk`."""

    def first(leaf: Any) -> spaces.Space:
        if isinstance(leaf, spaces.Box):
            return spaces.Box(np.array(leaf.low[0]), np.array(leaf.high[0]), dtype=leaf.low.dtype.type)
        if isinstance(leaf, spaces.MultiBinary):
            return spaces.MultiBinary(leaf.shape[1] if len(leaf.shape) == 2 else leaf.shape[1:])
        if leaf.nvec.ndim == 1:
            return spaces.Discrete(leaf.nvec[0], start=leaf.start[0])
        return spaces.MultiDiscrete(leaf.nvec[0], leaf.dtype, start=leaf.start[0])

    return space if chunk is None else map_space(first, space)


class ObservationColumns:
    """A column for each leaf. `renamed` maps some leaves' paths to other columns than the usual ones."""

    def __init__(self, space: spaces.Space, renamed: Mapping[str, str] | None = None) -> None:
        self.layout = layout = Layout(space, "observation")
        self._leaves = dict(zip(layout.paths, layout.spaces, strict=True))
        self.cameras = {path: axes for path, leaf in self._leaves.items() if (axes := _camera(leaf))}
        """The leaves that are kept as videos, by path."""
        self.names: dict[str, str] = {}
        """Each leaf's column, by its path. A leaf with no values has none."""
        arrays = [path for path in layout.paths if path not in self.cameras]
        state = next((path for path in ("", "state", "position") if path in arrays), None)
        for path, leaf in self._leaves.items():
            name = STATE if path == state else _column(path, path in self.cameras)
            while name in self.names.values():
                name += "_"
            if math.prod(leaf.shape):
                self.names[path] = name
        for path in (renamed or {}).keys() - self.names.keys():
            raise UsageError(f"the observation has no leaf {path!r}{did_you_mean(path, self.names)}")
        self.names |= renamed or {}

    def features(self, joint_names: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
        """As `DatasetWriter` takes them."""
        features: dict[str, dict[str, Any]] = {}
        for path, name in self.names.items():
            leaf = self._leaves[path]
            if path in self.cameras:
                features[name] = {"dtype": "video", "shape": [*self.cameras[path].sides, 3]}
                continue
            is_joints = path in ("", "state", "position", "velocity") and leaf.shape == (len(joint_names),)
            names = list(joint_names) if is_joints else None
            features[name] = {"dtype": str(leaf.dtype), "shape": list(leaf.shape or [1]), "names": names}
        return features

    def misfits(self, features: Mapping[str, Mapping[str, Any]]) -> list[str]:
        """In words, each leaf that a dataset with these features can't fill."""
        found = []
        own = self.features()
        for path, name in self.names.items():
            wanted = own[name]
            leaf = f"the observation's {path!r}" if path else "the observation"
            if name not in features:
                hint = did_you_mean(name, [other for other in features if other.startswith("observation")])
                found.append(f"the dataset has no column {name} for {leaf}{hint}")
            elif list(features[name]["shape"]) != wanted["shape"]:
                found.append(f"{name} has shape {features[name]['shape']}, and {leaf} has {wanted['shape']}")
        return found

    def to_columns(self, rows: Tree) -> dict[str, np.ndarray]:
        """From leaves of shape (T, ...). A camera becomes (T, H, W, 3)."""
        if self.names.get("") == STATE:  # a lone array, at every step of a quick simulator
            return {STATE: rows}
        return {
            self.names[path]: self.cameras[path].to_rgb(values) if path in self.cameras else values
            for path, values in zip(self.layout.paths, self.layout.flatten(rows), strict=True)
            if path in self.names
        }

    def leaf(self, path: str, column: np.ndarray) -> np.ndarray:
        """One leaf's rows, from its column's."""
        leaf = self._leaves[path]
        column = self.cameras[path].from_rgb(column) if path in self.cameras else column
        return column.reshape(len(column), *leaf.shape).astype(leaf.dtype, copy=False)


class ActionColumn:
    """One tick's action as one vector: its leaves flattened, in the order of their sorted paths."""

    def __init__(self, space: spaces.Space) -> None:
        self.layout = layout = Layout(space, "action")
        self._sizes = [math.prod(leaf.shape) for leaf in layout.spaces]
        self.size = sum(self._sizes)
        self.dtype = np.result_type(*(leaf.dtype for leaf in layout.spaces))

    def feature(self, joint_names: Sequence[str] = ()) -> dict[str, Any]:
        """As `DatasetWriter` takes it. The parts of a nested action are named for their leaves."""
        names = list(joint_names) if len(joint_names) == self.size else None
        if names is None and not self.layout.is_leaf:
            names = [
                path if size == 1 else f"{path}/{part}"
                for path, size in zip(self.layout.paths, self._sizes, strict=True)
                for part in range(size)
            ]
        return {"dtype": str(self.dtype), "shape": [self.size], "names": names}

    def to_column(self, rows: Tree) -> np.ndarray:
        """(T, A), from leaves of shape (T, ...)."""
        if self.layout.is_leaf:
            return rows.reshape(len(rows), self.size)
        leaves = zip(self.layout.flatten(rows), self._sizes, strict=True)
        return np.hstack([leaf.reshape(len(leaf), size) for leaf, size in leaves])

    def from_column(self, column: np.ndarray) -> Tree:
        """Leaves of shape (T, ...) in the space's dtypes, from (T, A)."""
        parts = np.split(column.reshape(len(column), self.size), np.cumsum(self._sizes)[:-1], axis=1)
        return self.layout.unflatten(
            part.reshape(len(part), *leaf.shape).astype(leaf.dtype)
            for part, leaf in zip(parts, self.layout.spaces, strict=True)
        )


def _column(path: str, is_camera: bool) -> str:
    name = re.sub(r"[^\w. -]", "_", (path.removeprefix("images/") if is_camera else path).replace("/", "."))
    return f"observation.images.{name or 'camera'}" if is_camera else f"observation.{name}"


@dataclass(frozen=True, slots=True)
class _Camera:
    sides: tuple[int, ...]
    grey: bool
    channels_last: bool

    def to_rgb(self, frames: np.ndarray) -> np.ndarray:
        if self.grey:
            return np.repeat(frames.reshape(-1, *self.sides, 1), 3, axis=-1)
        return frames if self.channels_last else np.moveaxis(frames, 1, -1)

    def from_rgb(self, frames: np.ndarray) -> np.ndarray:
        if self.grey:
            return frames[..., 1]
        return frames if self.channels_last else np.moveaxis(frames, -1, 1)


def _camera(leaf: Any) -> _Camera | None:
    """One grey or colour picture of 8 bits. A video would lose part of a stack, a depth map or RGBA."""
    if leaf.dtype != np.uint8 or len(shape := leaf.shape) > 3 or (picture := as_picture(leaf)) is None:
        return None
    sides, channels = (shape[:2], shape[2:]) if picture.channels_last else (shape[-2:], shape[:-2])
    return _Camera(sides, channels != (3,), picture.channels_last) if channels in ((), (1,), (3,)) else None

"""Observations and chunks, checked against their spaces as they cross the link."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Sequence
from operator import le
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import Layout
from rollwright.data.trees import Tree
from rollwright.errors import did_you_mean
from rollwright.imports import require
from rollwright.robot.errors import RobotError
from rollwright.robot.protocol.v1 import MAX_ROWS
from rollwright.robot.protocol.wire import bounds, read_array, write_array
from rollwright.robot.safety.limits import Limits

JPEG_QUALITY = 90
_LARGE = 1 << 16  # bytes from which a copy costs more than avoiding it
_FEW = 64  # up to this many numbers, plain Python is quicker than calling numpy


class ObservationCodec:
    def __init__(self, space: spaces.Space) -> None:
        self.layout = layout = Layout(space, "observation")
        self.cameras = [
            index
            for index, leaf in enumerate(layout.spaces)
            if leaf.dtype == np.uint8 and len(leaf.shape) == 3 and leaf.shape[2] == 3
        ]
        self.sizes = [math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in layout.spaces]
        self._forms = [(leaf.shape, leaf.dtype) for leaf in layout.spaces]
        self._discrete = [i for i, leaf in enumerate(layout.spaces) if isinstance(leaf, spaces.Discrete)]
        self._large = [index for index in self.cameras if self.sizes[index] >= _LARGE]
        # Freeing one large block teaches glibc to keep that much. Otherwise it hands each observation's
        # memory back, and faulting it in again costs more than the transfer.
        np.empty(min(4 * sum(self.sizes), 31 << 20), np.uint8)
        # Leaves whose values are still to be watched: each earns one warning.
        self._bounds = {
            i: _flat_bounds(leaf) for i, leaf in enumerate(layout.spaces) if i not in self.cameras
        }

    def camera(self, path: str) -> int:
        paths = {self.layout.paths[index]: index for index in self.cameras}
        if path not in paths:
            raise RobotError(
                f"no RGB camera {path!r} among {list(paths)}{did_you_mean(path, paths)}", "invalid"
            )
        return paths[path]

    def leaves(self, observation: Tree) -> list[np.ndarray]:
        """The leaves in their spaces' dtypes, not copied where they already are. ValueError on a misfit."""
        leaves = self.layout.flatten(observation)
        for index, leaf in enumerate(leaves):
            if type(leaf) is not np.ndarray or (leaf.shape, leaf.dtype) != self._forms[index]:
                return [column[0, ...] for column in self.layout.flatten(self.layout.stack([observation]))]
        return leaves

    def encode(self, leaves: Sequence[np.ndarray], jpegs: Sequence[int] = (), quality: int = 0) -> list[Any]:
        blobs: list[Any] = [
            leaf.tobytes() if leaf.size <= _FEW else leaf.ravel().view(np.uint8).data for leaf in leaves
        ]
        for index in jpegs:
            file = io.BytesIO()
            require("PIL.Image", "robot").fromarray(leaves[index]).save(file, "JPEG", quality=quality)
            blobs[index] = file.getvalue()
        return blobs

    def decode(self, blobs: Sequence[Any], jpegs: Sequence[int]) -> Tree:
        """Takes the blobs over: large cameras are not copied, unless that would keep frames alive too."""
        if len(blobs) < len(self.sizes):
            raise RobotError(
                f"the observation has {len(blobs)} leaves, expected {len(self.sizes)}", "observation"
            )
        kept = self._large if len(blobs) == len(self.sizes) else ()
        leaves: list[Any] = [
            self._from_jpeg(index, blobs[index])
            if index in jpegs
            else self.from_raw(index, blobs[index], index in kept)
            for index in range(len(self.sizes))
        ]
        for index in self._bounds:
            self._check_values(index, leaves[index])
        for index in self._discrete:
            leaves[index] = leaves[index][()]
        return leaves[0] if self.layout.is_leaf else self.layout.unflatten(leaves)

    def from_raw(self, index: int, blob: Any, in_place: bool = False) -> np.ndarray:
        if len(blob) != self.sizes[index]:
            message = f"{self.layout.names[index]} has {len(blob)} bytes, expected {self.sizes[index]}"
            raise RobotError(message, "observation")
        return np.ndarray(*self._forms[index], _writable(blob) if in_place else bytearray(blob))

    def _from_jpeg(self, index: int, blob: Any) -> np.ndarray:
        name, shape = self.layout.names[index], self.layout.spaces[index].shape
        try:
            image = require("PIL.Image", "robot").open(io.BytesIO(blob), formats=["JPEG"])
            if (image.height, image.width, 3) != shape or image.mode != "RGB":
                raise RobotError(f"{name} is {image.mode} {image.size}, expected RGB {shape}", "observation")
            return np.array(image)
        except OSError as error:
            raise RobotError(f"{name} is no valid JPEG: {error}", "observation") from None

    def _check_values(self, index: int, leaf: np.ndarray) -> None:
        (low, high), values = self._bounds[index], leaf.ravel()
        if type(low) is list:
            if all(map(le, low, few := values.tolist())) and all(map(le, few, high)):
                return
        elif ((values >= low) & (values <= high)).all():
            return
        name = self.layout.names[index]
        if np.isnan(leaf).any():
            raise RobotError(f"{name} holds NaN", "observation")
        # Real sensors overshoot their stated range a little, so this is no error.
        warnings.warn(f"{name} is outside the bounds of its space", stacklevel=2)
        self._bounds[index] = -np.inf, np.inf


class ActionCodec:
    """Actions keep their dtype, so that a served env gets just what a local one would."""

    def __init__(self, space: spaces.Space, limits: Limits | None = None) -> None:
        self.layout = Layout(space, "action")
        self._limits = limits
        self._is_box = isinstance(space, spaces.Box)
        self._shapes = [leaf.shape for leaf in self.layout.spaces]

    def columns(self, actions: Tree, single: bool) -> list[np.ndarray]:
        """The leaves (H, ...) of a chunk, or of a single action."""
        try:
            leaves = [actions] if self.layout.is_leaf else self.layout.flatten(actions)
            columns = list(map(np.asarray, leaves))
            for index, shape in enumerate(self._shapes if single else ()):
                if columns[index].shape != shape:
                    raise ValueError(
                        f"{self.layout.names[index]} is {columns[index].shape}, expected {shape}"
                    )
                columns[index] = columns[index][None]
            return columns
        except (ValueError, TypeError) as error:
            raise RobotError(f"chunk refused: its shape is wrong: {error}", "invalid") from None

    def write(self, chunk: Any, columns: Sequence[np.ndarray]) -> None:
        for column in columns:
            write_array(chunk.actions.add(), column)

    def read(self, chunk: Any) -> Sequence[Any]:
        """The rows of a chunk that may run."""
        layout, columns = self.layout, list(map(read_array, chunk.actions[:]))
        if len(columns) != len(self._shapes):
            raise RobotError(f"chunk refused: expected {len(self._shapes)} leaves of actions", "invalid")
        count = len(columns[0]) if columns[0].ndim else 0
        for index, column in enumerate(columns):
            if column.shape != (count, *self._shapes[index]) or not 1 <= count <= MAX_ROWS:
                raise RobotError(
                    f"chunk refused: {layout.names[index]} has shape {column.shape}, expected 1 to "
                    f"{MAX_ROWS} rows of shape {self._shapes[index]}",
                    "invalid",
                )
            if self._limits is None and not _all_finite(column):
                raise RobotError(f"chunk refused: {layout.names[index]} holds NaN or infinity", "invalid")
        if self._limits is not None:
            return list(self._limits.valid_chunk(columns[0]))
        if self._is_box:
            return [columns[0][0]] if count == 1 else list(columns[0])
        for name, space, column in zip(layout.names, layout.spaces, columns, strict=True):
            if not isinstance(space, spaces.Box):
                low, high = bounds(space)
                fraction = column.dtype.kind == "f" and (column % 1).any()
                if fraction or np.count_nonzero((column < low) | (column > high)):
                    raise RobotError(f"chunk refused: {name} is not in {space}", "invalid")
        return layout.split(columns[0] if layout.is_leaf else layout.unflatten(columns))


def _writable(blob: Any) -> np.ndarray:
    """The same memory, which users may draw on. gRPC made it for this one reply, and keeps no reference."""
    view = np.frombuffer(blob, np.uint8)
    interface = view.__array_interface__
    interface["data"] = interface["data"][0], False  # not read-only
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))


def _flat_bounds(leaf: Any) -> tuple[Any, Any]:
    low, high = (bound.ravel() for bound in bounds(leaf))
    return (low.tolist(), high.tolist()) if low.size <= _FEW else (low, high)


def _all_finite(array: np.ndarray) -> bool:
    if array.size <= _FEW and math.isfinite(sum(array.ravel().tolist())):
        return True
    return bool(np.isfinite(array).all())

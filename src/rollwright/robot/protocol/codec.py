"""Observations and chunks, checked against their spaces as they cross the link."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Mapping, Sequence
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
from rollwright.robot.safety.limits import JointLimits

JPEG_QUALITY = 90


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
        # Leaves whose values are still to be watched: each earns one warning.
        self._bounds = {i: bounds(leaf) for i, leaf in enumerate(layout.spaces) if i not in self.cameras}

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
        blobs: list[Any] = [leaf.ravel().view(np.uint8).data for leaf in leaves]
        for index in jpegs:
            file = io.BytesIO()
            require("PIL.Image", "robot").fromarray(leaves[index]).save(file, "JPEG", quality=quality)
            blobs[index] = file.getvalue()
        return blobs

    def decode(self, blobs: Sequence[Any], jpegs: Sequence[int]) -> Tree:
        return self.tree(self.decode_leaves(blobs, jpegs, {}))

    def decode_leaves(
        self, blobs: Sequence[Any], jpegs: Sequence[int], known: Mapping[int, np.ndarray]
    ) -> list[np.ndarray]:
        if len(blobs) < len(self.sizes):
            raise RobotError(
                f"the observation has {len(blobs)} leaves, expected {len(self.sizes)}", "observation"
            )
        leaves = [
            known[index]
            if index in known
            else (self._from_jpeg if index in jpegs else self.from_raw)(index, blobs[index])
            for index in range(len(self.sizes))
        ]
        for index in self._bounds:
            self._check_values(index, leaves[index])
        return leaves

    def tree(self, leaves: list[Any]) -> Tree:
        """The observation, as an env would give it. This uses the list up."""
        for index in self._discrete:
            leaves[index] = leaves[index][()]
        return leaves[0] if self.layout.is_leaf else self.layout.unflatten(leaves)

    def from_raw(self, index: int, blob: Any) -> np.ndarray:
        if len(blob) != self.sizes[index]:
            message = f"{self.layout.names[index]} has {len(blob)} bytes, expected {self.sizes[index]}"
            raise RobotError(message, "observation")
        return np.ndarray(*self._forms[index], bytearray(blob))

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
        low, high = self._bounds[index]
        if ((leaf >= low) & (leaf <= high)).all():
            return
        name = self.layout.names[index]
        if np.isnan(leaf).any():
            raise RobotError(f"{name} holds NaN", "observation")
        # Real sensors overshoot their stated range a little, so this is no error.
        warnings.warn(f"{name} is outside the bounds of its space", stacklevel=2)
        self._bounds[index] = np.array(-np.inf), np.array(np.inf)


class ActionCodec:
    """Actions keep their dtype, so that a served env gets just what a local one would."""

    def __init__(self, space: spaces.Space, limits: JointLimits | None = None) -> None:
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
        layout, columns = self.layout, list(map(read_array, chunk.actions))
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
            if self._limits is None and not np.isfinite(column).all():
                raise RobotError(f"chunk refused: {layout.names[index]} holds NaN or infinity", "invalid")
        if self._limits is not None:
            return tuple(self._limits.valid_chunk(columns[0]))
        if self._is_box:
            return list(columns[0])
        for name, space, column in zip(layout.names, layout.spaces, columns, strict=True):
            if not isinstance(space, spaces.Box):
                low, high = bounds(space)
                fraction = column.dtype.kind == "f" and (column % 1).any()
                if fraction or np.count_nonzero((column < low) | (column > high)):
                    raise RobotError(f"chunk refused: {name} is not in {space}", "invalid")
        return layout.split(columns[0] if layout.is_leaf else layout.unflatten(columns))

"""A rollout's observations, written step by step into arrays made once."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Pipeline
from rollwright.connectors.history import FrameStack
from rollwright.data.arrays import namespace, to_device, zeros
from rollwright.data.layout import Layout
from rollwright.data.pictures import Picture, is_camera
from rollwright.data.trees import Array, Tree


class StackedFrames:
    """Reads like a (T, N, K, ...) array of frame stacks, and holds each frame once."""

    def __init__(self, steps: int, first: Array) -> None:
        count, self._depth, *picture = first.shape
        self._frames = zeros((self._depth - 1 + steps, count, *picture), first)
        self._frames[: self._depth] = first.swapaxes(0, 1)
        # How far back each row's episode goes.
        self._reach = to_device(np.full((steps, count), self._depth - 1), first)
        self._rows = to_device(np.arange(steps * count).reshape(steps, count), first)
        self._ages = to_device(np.arange(self._depth - 1, -1, -1), first)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._rows.shape, self._depth, *self._frames.shape[2:])

    def __len__(self) -> int:
        return len(self._rows)

    def write(self, step: int, stacks: Array, starts: Array | None) -> None:
        if step:
            self._frames[self._depth - 1 + step] = stacks[:, -1]
            self._reach[step] = self._reach[step - 1] + 1
            if starts is not None:
                self._reach[step] *= ~starts

    def reshape(self, *shape: int) -> StackedFrames:
        """Other axes in place of (T, N). Nothing is copied."""
        other = copy.copy(self)
        other._rows = self._rows.reshape(shape[: 1 - self._frames.ndim])
        return other

    def __getitem__(self, rows: Any) -> Array:
        chosen, count = self._rows[rows][..., None], self._frames.shape[1]
        step, slot = chosen // count, chosen % count
        back = namespace(chosen).minimum(self._ages, self._reach[step, slot])
        return self._frames[self._depth - 1 + step - back, slot]


def stacks_frames(pipeline: Pipeline) -> bool:
    """Whether the cameras that leave a pipeline are exactly what a frame stack made."""
    last = next((piece for piece in reversed(pipeline.pieces) if not piece.keeps_cameras), None)
    return isinstance(last, FrameStack)


class ObservationColumns:
    """(T, N, ...) leaves for the batches that leave one pipeline."""

    def __init__(self, layout: Layout, steps: int, frames_stacked: bool) -> None:
        self._layout, self._steps, self._frames_stacked = layout, steps, frames_stacked
        self._columns: list[Array] = []
        self._only: Array | None = None  # the column of a plain vector, which needs no walk

    def write(self, step: int, batch: Tree, starts: Array | None) -> None:
        if self._only is not None:
            self._only[step] = batch
            return
        leaves = (batch,) if self._layout.is_leaf else self._layout.flatten(batch)
        if not self._columns:
            self._columns = list(map(self._allocate, self._layout.spaces, leaves))
            self._only = self._columns[0] if self._layout.is_leaf and not self._frames_stacked else None
        for column, leaf in zip(self._columns, leaves):  # noqa: B905
            if type(column) is StackedFrames:
                column.write(step, leaf, starts)
            else:
                column[step] = leaf

    def tree(self) -> Tree:
        return self._layout.unflatten(self._columns)

    def _allocate(self, space: spaces.Space, first: Array) -> Array:
        if self._frames_stacked and (isinstance(space, Picture) or (is_camera(space) and first.ndim == 5)):
            return StackedFrames(self._steps, first)
        return zeros((self._steps, *first.shape), first)

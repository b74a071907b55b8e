"""The memory through which each step's data passes between a run and its env workers."""

from __future__ import annotations

import itertools
import math
import mmap
import os
import tempfile
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import Layout

STEP, RESET, REST = 1, 2, 3
"""The run's signals: take the `actions`; reset the `slots`; don't spin, since nothing will come soon."""
DONE, HAS_COLUMNS, HAS_INFOS = 1, 2, 4
"""The bits of a worker's signal. Without columns, each slot ran one tick, got a reward, and goes on."""

_ALIGNMENT = 64
_INFO_BYTES, _MOST_INFO_BYTES = 2**20, 2**29  # for each worker; pages that are never written cost nothing


class SharedArrays:
    """A row for each slot, in one nameless file that all sides map. `edges` divide the workers' rows."""

    def __init__(
        self,
        descriptor: int,
        observation: spaces.Space,
        action: spaces.Space,
        edges: Sequence[int],
        chunk: int | None,
    ) -> None:
        self.observation_layout = Layout(observation, "observation")
        self.action_layout = Layout(action, "action")
        count, split = edges[-1], len(self.observation_layout.spaces)
        leaves = [*self.observation_layout.spaces, *self.action_layout.spaces]
        # Each tick may bring its observation twice: for a dataset, and as a video's frame.
        tick_bytes = 2 * (chunk or 1) * row_bytes(leaves[:split]) + 3 * row_bytes(leaves[split:])
        rooms = [_INFO_BYTES + (stop - first) * tick_bytes for first, stop in itertools.pairwise(edges)]
        forms: list[tuple[tuple[int, ...], Any]] = [
            *(((count,), dtype) for dtype in (np.float64, bool, bool, np.int64, bool, bool)),
            *(((count, *leaf.shape), leaf.dtype) for leaf in leaves),
            *(((min(room, _MOST_INFO_BYTES),), np.uint8) for room in rooms),
        ]
        sizes = (math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in forms)
        places = [0, *itertools.accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]
        os.ftruncate(descriptor, places[-1])
        memory = mmap.mmap(descriptor, 0)
        arrays = [np.ndarray(*form, memory, place) for form, place in zip(forms, places, strict=False)]
        self.rewards, self.terminated, self.truncated, self.ticks, self.missing, self.slots, *rest = arrays
        self.observations, self.actions = rest[:split], rest[split : len(leaves)]
        self.infos = [room.data for room in rest[len(leaves) :]]
        """For each worker, the bytes of an `InfoWriter`. More than fit travel as a message."""


def row_bytes(leaves: Sequence[Any]) -> int:
    """Of one value of these leaf spaces."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)


def nameless_file() -> IO[bytes]:
    """Memory that the kernel frees with its last user, even after `kill -9`."""
    return open(os.memfd_create("envs"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()

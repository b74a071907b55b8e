"""Rows to draw minibatches from, however many there are."""

from __future__ import annotations

import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import optree

from rollwright.data.trees import Tree
from rollwright.files import writing

MOST_BYTES_IN_MEMORY = 256 << 20  # of one leaf


class RowStore:
    """Trees of rows to `add` to, and to `take` any from. A leaf that grows large moves to a file.

    The file is in `folder`, since /tmp is often memory. It has no name, so even a kill leaves nothing behind.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._count = folder, 0
        self._columns: list[_Column] = []
        self._structure: Any = None

    def __len__(self) -> int:
        return self._count

    def add(self, rows: Tree) -> None:
        leaves, self._structure = optree.tree_flatten(rows)
        self._columns = self._columns or [_Column(leaf, self._folder) for leaf in leaves]
        for column, leaf in zip(self._columns, leaves, strict=True):
            column.add(leaf)
        self._count += len(leaves[0])

    def take(self, rows: np.ndarray) -> Tree:
        """New arrays."""
        return self._structure.unflatten([column.take(rows, self._count) for column in self._columns])


class _Column:
    def __init__(self, first: np.ndarray, folder: Path) -> None:
        self._shape, self._dtype, self._folder = first.shape[1:], first.dtype, folder
        self._held = bytearray()
        self._file: Any = None

    def add(self, rows: np.ndarray) -> None:
        self._held += rows.astype(self._dtype, copy=False).tobytes()
        if self._file or len(self._held) > MOST_BYTES_IN_MEMORY:
            with writing(self._folder):
                if self._file is None:
                    self._folder.mkdir(parents=True, exist_ok=True)
                    self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                self._file.write(self._held)
                self._file.flush()
            self._held = bytearray()

    def take(self, rows: np.ndarray, count: int) -> np.ndarray:
        if self._file is None:
            return np.frombuffer(self._held, self._dtype).reshape(count, *self._shape)[rows]
        taken = np.empty((len(rows), *self._shape), self._dtype)
        for into, row in zip(taken.reshape(len(rows), -1), rows.tolist(), strict=True):
            os.preadv(self._file.fileno(), [into.data], row * into.nbytes)
        return taken

"""The fixed structure of a column's items, and the checks that keep every item to it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import optree

from rollwright.data.arrays import copy, is_tensor, stack
from rollwright.data.trees import Array, Tree, map_tree, named_leaves


class ColumnShape:
    """A column's tree structure, from its first item, and each leaf's row shape, from its first rows."""

    def __init__(self, column: str, example: Tree) -> None:
        self._column = column
        keys, _, self._structure = optree.tree_flatten_with_path(map_tree(lambda _: 0, example))
        self._names = ["/".join([column, *map(str, path)]) for path in keys]
        self._shapes: list[Any] | None = None
        self.key = ""
        """One object for all columns of equal structure and row shapes, once this one has rows."""
        if not keys:
            raise ValueError(f"{column}: an item holds no array")

    def unflatten(self, leaves: Sequence[Array]) -> Tree:
        return self._structure.unflatten(leaves)

    def from_rows(self, items: Sequence[Tree]) -> list[Array]:
        """New leaves (n, ...) from n single items."""
        by_leaf = zip(*map(self._flatten, items), strict=True)
        return self._checked([self._own(name, rows) for name, rows in zip(self._names, by_leaf, strict=True)])

    def from_stacked(self, tree: Tree) -> list[Array]:
        """Copies of the leaves of an already stacked tree."""
        leaves = zip(self._names, self._flatten(tree), strict=True)
        return self._checked([self._own(name, leaf) for name, leaf in leaves])

    def _checked(self, leaves: list[Array]) -> list[Array]:
        shapes = [leaf.shape for leaf in leaves]
        if () in shapes:
            raise ValueError(f"{self._names[shapes.index(())]}: a stacked leaf needs a first axis of rows")
        rows = [shape[1:] for shape in shapes]
        counts = [shape[0] for shape in shapes]
        if counts.count(counts[0]) != len(counts):
            leaf = next(i for i, count in enumerate(counts) if count != counts[0])
            raise ValueError(
                f"{self._names[leaf]} has {counts[leaf]} rows, but {self._names[0]} has {counts[0]}"
            )
        if self._shapes is None:
            self._shapes = rows
            self.key = sys.intern(f"{self._structure}{rows}")
        elif rows != self._shapes:
            leaf = next(i for i, row in enumerate(rows) if row != self._shapes[i])
            raise ValueError(
                f"{self._names[leaf]} has rows of shape {tuple(rows[leaf])}, "
                f"expected {tuple(self._shapes[leaf])}"
            )
        return leaves

    def _flatten(self, tree: Tree) -> list[Any]:
        try:
            return self._structure.flatten_up_to(tree)
        except ValueError:
            found = {path for path, _ in named_leaves(tree, self._column)}
            odd = sorted(found.symmetric_difference(self._names)) or [self._column]
            raise ValueError(
                f"the structure differs from the first item's at {', '.join(odd)}; expected {self._names}"
            ) from None

    @staticmethod
    def _own(name: str, rows: Any) -> Array:
        try:
            if isinstance(rows, tuple | list) and rows and is_tensor(rows[0]):
                return stack(rows)
            leaf = copy(rows)
        except (ValueError, RuntimeError):
            raise ValueError(f"{name} has rows of different shapes") from None
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "biufc":
            raise ValueError(f"{name} must hold numbers, in the structure of the first item")
        return leaf

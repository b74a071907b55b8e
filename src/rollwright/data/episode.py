"""One episode, or a piece of one, as columns."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from rollwright.data.arrays import namespace, read_only, to_host, zeros
from rollwright.data.columns import ColumnShape
from rollwright.data.trees import Array, Tree, map_tree


class Episode:
    """Named columns of equal length, each a tree of arrays. Steps are only ever added at the end.

    What it gives out are read-only views, already stacked.
    """

    def __init__(self) -> None:
        self._shapes: dict[str, ColumnShape] = {}
        self._keys: dict[str, str] = {}  # of the shapes, which a batch compares in one go
        self._leaves: dict[str, list[Array]] = {}  # with room to spare beyond the episode's length
        self._views: dict[str, Tree] = {}
        self._length = 0
        self._has_grown = False

    def __len__(self) -> int:
        return self._length

    @property
    def columns(self) -> list[str]:
        return list(self._leaves)

    def append(self, **step: Tree) -> None:
        """Add one step: an item for each column. The caller may reuse its arrays."""
        shapes = self._shapes_for(step)
        self._store(shapes, {name: shapes[name].from_rows([item]) for name, item in step.items()})

    def extend(self, **steps: Tree) -> None:
        """Add several steps: a stacked tree for each column."""
        shapes = self._shapes_for(steps)
        self._store(shapes, {name: shapes[name].from_stacked(tree) for name, tree in steps.items()})

    def get(self, column: str, steps: int | slice | None = None) -> Tree:
        """A whole column, one step of it or any slice."""
        if column not in self._views:
            if column not in self._shapes:
                raise KeyError(f"there is no column {column!r} among {self.columns}")
            leaves = [read_only(leaf[: self._length]) for leaf in self._leaves[column]]
            self._views[column] = self._shapes[column].unflatten(leaves)
        whole = self._views[column]
        return map_tree(lambda leaf: leaf if steps is None else leaf[steps], whole)

    def look_back(self, column: str, count: int, end: int | None = None, fill: float = 0) -> Tree:
        """The `count` steps before `end` (default: the last ones), with `fill` before the episode's start."""
        stop = slice(end).indices(self._length)[1]
        if count < 0:
            raise ValueError(f"a look-back of {count} steps is negative")
        known = self.get(column, slice(max(stop - count, 0), stop))
        if count <= stop:
            return known

        def pad(leaf: Array) -> Array:
            padding = zeros((count - stop, *leaf.shape[1:]), leaf)
            if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "iu" and isinstance(fill, int) and fill:
                padding = padding.astype(np.result_type(leaf, np.min_scalar_type(fill)))  # -1 among uint8
            return namespace(leaf).concatenate([padding + fill if fill else padding, leaf])

        return map_tree(pad, known)

    def _filled(self) -> dict[str, list[Array]]:
        """Each column's leaves as they are now, for a batch to take without a walk over the tree."""
        if not self._has_grown:
            return self._leaves
        return {name: [leaf[: self._length] for leaf in leaves] for name, leaves in self._leaves.items()}

    def _shapes_for(self, step: Mapping[str, Tree]) -> dict[str, ColumnShape]:
        if not step or (self._shapes and step.keys() != self._shapes.keys()):
            raise ValueError(
                f"a step has the columns {list(step)}, expected {self.columns or 'at least one'}"
            )
        return self._shapes or {name: ColumnShape(name, item) for name, item in step.items()}

    def _store(self, shapes: dict[str, ColumnShape], added: dict[str, list[Array]]) -> None:
        counts = {name: len(leaves[0]) for name, leaves in added.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(f"the columns have different numbers of steps: {counts}")
        start, stop = self._length, self._length + max(counts.values())
        if not self._leaves:
            self._shapes, self._leaves = shapes, added
            self._keys = {name: shape.key for name, shape in shapes.items()}
        else:
            self._has_grown = True
            for name, leaves in added.items():
                pairs = zip(self._leaves[name], leaves, strict=True)
                self._leaves[name] = [_written(stored, start, stop, rows) for stored, rows in pairs]
        self._length, self._views = stop, {}


def _written(leaf: Array, start: int, stop: int, rows: Array) -> Array:
    """`leaf` with `rows` at start:stop; a larger or wider array if it needs to be."""
    if stop > len(leaf) or leaf.dtype != rows.dtype:
        promoted = namespace(leaf).concatenate([leaf[:0], rows[:0]])
        if stop > len(leaf) or leaf.dtype != promoted.dtype:
            room = len(leaf) if stop <= len(leaf) else max(stop, 2 * start)  # the same for all leaves
            old, leaf = leaf, zeros((room, *leaf.shape[1:]), promoted)
            leaf[:start] = old[:start]
    leaf[start:stop] = rows
    return leaf


def split_episodes(rollout: Mapping[str, Tree]) -> list[Episode]:
    """Cut a rollout's (T, N, ...) columns into episodes, slot by slot. The first and last may be pieces."""
    ended = to_host(rollout["terminated"] | rollout["truncated"])
    episodes = []
    for slot in range(ended.shape[1]):
        stops = sorted({*(np.flatnonzero(ended[:, slot]) + 1).tolist(), len(ended)})
        for start, stop in zip([0, *stops], stops, strict=False):
            episodes.append(Episode())
            episodes[-1].extend(
                **map_tree(lambda leaf, at=(slice(start, stop), slot): leaf[at], dict(rollout))
            )
    return episodes

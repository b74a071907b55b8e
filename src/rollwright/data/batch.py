"""Rows gathered from many places into one tree of arrays a column."""

from __future__ import annotations

from collections.abc import Iterable
from operator import itemgetter

import numpy as np

from rollwright.data.arrays import namespace, to_device, zeros
from rollwright.data.columns import ColumnShape
from rollwright.data.episode import Episode
from rollwright.data.trees import Array, Tree, map_tree


class Batch:
    """Columns that grow by single items, lists and stacked trees, in the order of the calls.

    The call says whether something is batched. Everything added is copied, so the caller may reuse its
    buffer. Dtypes promote. A wrong shape, structure or count is a ValueError that names the leaf, and
    adds nothing.
    """

    def __init__(self) -> None:
        self._shapes: dict[str, ColumnShape] = {}
        self._pieces: dict[str, list[list[Array]]] = {}

    def add_item(self, column: str, item: Tree) -> None:
        """Add one row."""
        self.add_items(column, [item])

    def add_items(self, column: str, items: list[Tree] | Tree) -> None:
        """Add a list of rows, or a tree whose leaves have the rows on their first axis."""
        if not isinstance(items, list):
            shape = self._shape(column, items)
            self._add(column, shape, shape.from_stacked(items))
        elif items:
            shape = self._shape(column, items[0])
            self._add(column, shape, shape.from_rows(items))

    def add_episodes(self, episodes: Iterable[Episode]) -> None:
        """Add every column of each episode as it is now. Episodes never change a step, so none is copied."""
        played = [episode for episode in episodes if episode._shapes]
        if not played:
            return
        shapes = {column: self._shapes.get(column, shape) for column, shape in played[0]._shapes.items()}
        keys = {column: shape.key for column, shape in shapes.items()}
        for odd in [episode for episode in played if episode._keys != keys]:
            if odd._keys.keys() != keys.keys():
                raise ValueError(
                    f"an episode has the columns {odd.columns}, and the first {played[0].columns}"
                )
            for column, shape in shapes.items():
                shape.from_stacked(odd.get(column))  # raises, and names the leaf
        self._shapes |= shapes
        filled = [episode._filled() for episode in played]
        for column in shapes:
            self._pieces.setdefault(column, []).extend(map(itemgetter(column), filled))

    def build(self, *, time_axis: bool = False) -> dict[str, Tree]:
        """New leaves (rows, ...) for each column; with `time_axis`, views of them as (rows, 1, ...)."""
        joined = {
            column: [namespace(parts[0]).concatenate(parts) for parts in zip(*pieces, strict=True)]
            for column, pieces in self._pieces.items()
        }
        counts = {column: len(leaves[0]) for column, leaves in joined.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(f"the columns have different numbers of rows: {counts}")
        built = {column: self._shapes[column].unflatten(leaves) for column, leaves in joined.items()}
        return map_tree(lambda leaf: leaf[:, None], built) if time_axis else built

    def build_sequences(self, length: int) -> tuple[dict[str, Tree], np.ndarray]:
        """Leaves (sequences, length, ...) padded with zeros, and the (sequences, length) mask of real steps.

        Each call that added rows, and each episode, starts a new sequence.
        """
        lengths = {column: [len(piece[0]) for piece in pieces] for column, pieces in self._pieces.items()}
        first = next(iter(lengths.values()), [])
        if length < 1 or any(other != first for other in lengths.values()):
            raise ValueError(f"can't cut sequences of {length} steps from pieces of the lengths {lengths}")
        filled = [min(length, rows - start) for rows in first for start in range(0, rows, length)]
        mask = np.arange(length) < np.array(filled, int)[:, None]

        def pad(leaf: Array) -> Array:
            padded = zeros((*mask.shape, *leaf.shape[1:]), leaf)
            padded[to_device(mask, leaf)] = leaf
            return padded

        return map_tree(pad, self.build()), mask

    def _shape(self, column: str, example: Tree) -> ColumnShape:
        return self._shapes.get(column) or ColumnShape(column, example)

    def _add(self, column: str, shape: ColumnShape, leaves: list[Array]) -> None:
        self._shapes[column] = shape
        self._pieces.setdefault(column, []).append(leaves)

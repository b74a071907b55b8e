"""A Gymnasium space as a flat list of leaves, to move between rows and columns quickly."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import optree
from gymnasium import spaces

from rollwright.data.pictures import Picture, as_picture
from rollwright.data.pictures import is_camera as is_camera
from rollwright.data.trees import Array, Tree, join_path, map_tree, named_leaves
from rollwright.errors import UsageError

_LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def space_tree(space: spaces.Space) -> Tree:
    """The space as plain dicts and tuples of leaf spaces."""
    if isinstance(space, spaces.Dict):
        return {key: space_tree(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(space_tree(part) for part in space.spaces)
    return space


def tree_space(tree: Tree) -> spaces.Space:
    """The inverse of `space_tree`."""
    if isinstance(tree, dict):
        return spaces.Dict([(key, tree_space(part)) for key, part in tree.items()])
    if isinstance(tree, tuple):
        return spaces.Tuple([tree_space(part) for part in tree])
    return tree


def map_space(function: Callable[[Any], spaces.Space], space: spaces.Space) -> spaces.Space:
    return tree_space(map_tree(function, space_tree(space)))


def with_pictures(space: spaces.Space) -> spaces.Space:
    """The space with each picture, whatever its layout, marked as a `Picture`."""

    def marked(leaf: spaces.Space) -> spaces.Space:
        picture = as_picture(leaf)
        return picture if picture is not None and picture == leaf else leaf  # a camera may have other bounds

    return map_space(marked, space) if any(as_picture(leaf) for _, leaf in named_leaves(space)) else space


def repeat_space(space: spaces.Space, count: int) -> spaces.Space:
    """The space with a first axis of `count` on each leaf."""

    def repeat(values: Any) -> np.ndarray:
        return np.repeat(np.asarray(values)[None], count, axis=0)

    def lengthen(leaf: Any) -> spaces.Space:
        if isinstance(leaf, Picture):
            return leaf.with_shape((count, *leaf.shape))
        if isinstance(leaf, spaces.Box):
            return spaces.Box(repeat(leaf.low), repeat(leaf.high), dtype=leaf.low.dtype.type)
        if isinstance(leaf, spaces.MultiBinary):
            return spaces.MultiBinary([count, *leaf.shape])
        sizes = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        return spaces.MultiDiscrete(repeat(sizes), leaf.dtype, start=repeat(leaf.start))

    return map_space(lengthen, space)


def describe(space: spaces.Space) -> str:
    """A space's leaves and shapes on one line, for messages."""
    return ", ".join(
        f"{path}{': ' if path else ''}{f'{leaf.dtype}{leaf.shape}' if isinstance(leaf, spaces.Box) else leaf}"
        for path, leaf in named_leaves(space)
    )


def form(space: spaces.Space) -> dict[str, Any]:
    """What must be equal for one network to fit two spaces: each Box's shape, and all of a discrete leaf."""
    return {
        path: (leaf.shape, is_camera(leaf)) if isinstance(leaf, spaces.Box) else leaf
        for path, leaf in named_leaves(space)
    }


class Layout:
    """The leaves of a space in a fixed order (dict keys sorted). `name` is what errors call a value."""

    def __init__(self, space: spaces.Space, name: str) -> None:
        self.name = name
        self._tree = space_tree(space)
        self._keys, leaves, self._structure = optree.tree_flatten_with_path(self._tree)
        self.spaces: list[Any] = leaves
        self.paths = ["/".join(map(str, keys)) for keys in self._keys]
        self.names = [f"{name} {path!r}" if path else name for path in self.paths]
        self.is_leaf = self._structure.is_leaf()
        self.unflatten: Callable[[Any], Tree] = self._structure.unflatten
        self._forms = [(leaf.shape, leaf.dtype) for leaf in leaves]
        for label, leaf in zip(self.names, self.spaces, strict=True):
            if not isinstance(leaf, _LEAF_SPACES):
                raise UsageError(
                    f"{label} is a {type(leaf).__name__} space; expected Box, Discrete, MultiDiscrete or "
                    "MultiBinary, alone or nested in Dict and Tuple"
                )

    def flatten(self, tree: Tree) -> list[Array]:
        """The leaves of one value or of a batch."""
        try:
            return self._structure.flatten_up_to(tree)
        except ValueError:
            return self._structure.flatten_up_to(self._conform(self._tree, tree, ""))

    def stack(self, rows: Sequence[Tree]) -> Tree:
        """New columns (N, ...) of the space's dtypes, from N single values."""
        if self.is_leaf:
            return self._column(0, rows)
        try:  # rows that are just as the space says need no Python for each leaf
            arrays = list(map(np.array, zip(*map(self._structure.flatten_up_to, rows))))  # noqa: B905
            if [(array.shape[1:], array.dtype) for array in arrays] != self._forms:
                arrays = [self._column(leaf, array) for leaf, array in enumerate(arrays)]
        except ValueError:
            columns = zip(*map(self.flatten, rows), strict=True)
            arrays = [self._column(leaf, column) for leaf, column in enumerate(columns)]
        return self.unflatten(arrays)

    def split(self, batch: Tree) -> list[Tree]:
        """N single values from columns. They share no memory with it; a Discrete is a Python int."""
        if self.is_leaf:
            return batch.tolist() if type(self._tree) is spaces.Discrete else list(np.array(batch))
        columns = [
            column.tolist() if type(space) is spaces.Discrete else list(np.array(column))
            for space, column in zip(self.spaces, self.flatten(batch), strict=True)
        ]
        return list(map(self.unflatten, zip(*columns, strict=True)))

    def zeros(self, count: int) -> Tree:
        return self.unflatten([np.zeros((count, *space.shape), space.dtype) for space in self.spaces])

    def blank_leaves(self, count: int) -> list[np.ndarray]:
        """Zeros that take no memory, and can't be written to."""
        return [np.broadcast_to(np.zeros((), space.dtype), (count, *space.shape)) for space in self.spaces]

    def conform(self, batch: Tree, count: int) -> Tree:
        """A copy of someone else's batch in the space's dtypes, after checking each shape."""
        columns = [self._column(leaf, column) for leaf, column in enumerate(self.flatten(batch))]
        for label, column in zip(self.names, columns, strict=True):
            if len(column) != count:
                raise ValueError(f"{label} has {len(column)} rows, expected one for each of {count} envs")
        return self.unflatten(columns)

    def _column(self, leaf: int, rows: Any) -> np.ndarray:
        shape, dtype = self._forms[leaf]
        try:
            column = np.array(rows)
        except ValueError:
            odd = next((row for row in rows if np.array(row, object).shape != shape), rows[0])
            raise ValueError(f"{self.names[leaf]} is {odd!r:.100}, expected shape {shape}") from None
        if column.shape[1:] != shape or column.ndim == 0:
            raise ValueError(f"{self.names[leaf]} has shape {column.shape[1:]}, expected {shape}")
        return column if column.dtype == dtype else self._cast(leaf, column)

    def _cast(self, leaf: int, column: np.ndarray) -> np.ndarray:
        dtype = self.spaces[leaf].dtype
        if column.dtype.kind not in "biuf":
            raise ValueError(f"{self.names[leaf]} holds {column.flat[0]!r}, expected numbers")
        if dtype.kind == "f":
            return column.astype(dtype)
        with np.errstate(invalid="ignore"):
            cast = column.astype(dtype)
        if (cast != column).any():
            raise ValueError(f"{self.names[leaf]} holds {column[cast != column][0]}, which is no {dtype}")
        return cast

    def _conform(self, expected: Tree, value: Any, path: str) -> Tree:
        """Accept any mapping for a dict and any sequence for a tuple, or name the first difference."""
        label = f"{self.name} {path!r}" if path else self.name
        if isinstance(expected, dict):
            if not hasattr(value, "keys") or set(value.keys()) != set(expected):
                found = f"keys {list(value)}" if isinstance(value, Mapping) else f"a {type(value).__name__}"
                raise ValueError(f"{label} has {found}, expected a dict with keys {list(expected)}")
            return {
                key: self._conform(part, value[key], join_path(path, key)) for key, part in expected.items()
            }
        if isinstance(expected, tuple):
            if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(expected):
                raise ValueError(f"{label} is not a tuple of {len(expected)} parts")
            return tuple(self._conform(part, value[i], join_path(path, i)) for i, part in enumerate(expected))
        return value

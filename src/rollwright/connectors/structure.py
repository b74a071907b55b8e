"""Observation connectors that rearrange leaves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Connector, EnvSpaces
from rollwright.data.arrays import cast, namespace, to_device
from rollwright.data.context import Context
from rollwright.data.finite import NumberError, is_finite, require_finite
from rollwright.data.layout import Layout, space_tree, tree_space
from rollwright.data.pictures import known_picture
from rollwright.data.trees import Array, Tree, join_path, named_leaves
from rollwright.errors import UsageError, did_you_mean

_FLOAT32 = np.dtype(np.float32)


class Flatten(Connector):
    """All leaves as one float32 vector, in the order of their sorted keys. Discrete ones become one-hot.

    With `keep_cameras`, and any camera, the result is a dict: `vector`, and `camera_0`, `camera_1`...
    """

    def __init__(self, keep_cameras: bool = False) -> None:
        self.keeps_cameras = keep_cameras

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        self.layout = Layout(space, "observation")
        leaves = self.layout.spaces
        self.cameras = [i for i, leaf in enumerate(leaves) if self.keeps_cameras and known_picture(leaf)]
        self.parts = [(i, _one_hot(leaf)) for i, leaf in enumerate(leaves) if i not in self.cameras]
        width = sum(int(np.prod(leaves[i].shape)) if hot is None else len(hot[0]) for i, hot in self.parts)
        vector = spaces.Box(-np.inf, np.inf, (width,), np.float32)
        self._shape = (width,)
        self._is_flat = isinstance(space, spaces.Box) and space.shape == (width,) and space.dtype == "float32"
        self._only_vectors = bool(leaves) and all(
            isinstance(leaf, spaces.Box) and len(leaf.shape) == 1 for leaf in leaves
        )
        return tree_space(self.with_cameras(vector, leaves))

    def __call__(self, data: Tree, context: Context) -> Tree:
        if self._is_flat and type(data) is np.ndarray and data.shape[1:] == self._shape:  # the common case
            vector = data.astype(_FLOAT32, copy=False)
            if is_finite(vector):
                return vector
        leaves = [data] if self.layout.is_leaf else self.layout.flatten(data)
        vector = cast(data, "float32") if self._is_flat else self._join(leaves)
        if vector.shape[1:] != self._shape:
            raise UsageError(
                f"the flattened observation has shape {tuple(vector.shape[1:])}, and its space says "
                f"{self._shape}; a connector that changes a shape must return the new space from `connect`"
            )
        if isinstance(vector, np.ndarray):
            try:
                require_finite(vector, "the flattened observation")
            except NumberError:
                for index, _ in self.parts:
                    require_finite(leaves[index], self.layout.names[index])
                raise
        return self.with_cameras(vector, leaves) if self.cameras else vector

    def _join(self, leaves: Sequence[Array]) -> Array:
        if self._only_vectors and all(type(leaf) is np.ndarray and leaf.ndim == 2 for leaf in leaves):
            return np.concatenate(leaves, axis=1, dtype=np.float32)
        count = len(leaves[0])
        columns = []
        for place, (index, hot) in enumerate(self.parts):
            flat = leaves[index].reshape(count, -1)
            if hot is not None and type(hot[0]) is not type(flat):  # once: a copy to a device waits for it
                hot = to_device(hot[0], flat), to_device(hot[1], flat)
                self.parts[place] = index, hot
            columns.append(flat if hot is None else flat[:, hot[0]] == hot[1])
        if not columns:
            return cast(leaves[0].reshape(count, -1)[:, :0], "float32")
        if isinstance(columns[0], np.ndarray):
            return np.concatenate(columns, axis=1, dtype=np.float32)
        return namespace(columns[0]).concatenate([cast(column, "float32") for column in columns], 1)

    def with_cameras(self, vector: Any, leaves: Sequence[Any]) -> Tree:
        if not self.cameras:
            return vector
        return {"vector": vector, **{f"camera_{n}": leaves[index] for n, index in enumerate(self.cameras)}}


def _one_hot(leaf: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """For each one-hot column, the component that it watches and the value that lights it."""
    if not isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return None
    sizes = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec).tolist()
    starts = np.ravel(leaf.start).tolist()
    values = [np.arange(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    return np.repeat(np.arange(len(sizes)), sizes), np.concatenate(values)


class Select(Connector):
    """A dict of some parts of the observation: a list of paths, or a map from new names to paths.

    A `/` in a name nests, so a listed path keeps its place.
    """

    keeps_cameras = True

    def __init__(self, keys: Sequence[str] | Mapping[str, str]) -> None:
        self.names = dict(keys) if isinstance(keys, Mapping) else {path: path for path in keys}

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        for name in self.names:
            if any(other.startswith(name + "/") for other in self.names):
                raise UsageError(f"select: {name!r} would be both a value and the parent of another key")
        tree = space_tree(space)
        routes = dict(_routes(tree, "", ()))
        for path in self.names.values():
            if path not in routes:
                known = [leaf for leaf, _ in named_leaves(space)]
                raise UsageError(
                    f"select: the observation has no {path!r}, only {known}{did_you_mean(path, routes)}"
                )
        self._moves = [(name.split("/"), routes[path]) for name, path in self.names.items()]
        return tree_space(self.select(tree))

    def __call__(self, data: Tree, context: Context) -> Tree:
        return self.select(data)

    def select(self, tree: Tree) -> Tree:
        selected: dict[str, Tree] = {}
        for (*parents, name), route in self._moves:
            part, parent = tree, selected
            for key in route:
                part = part[key]
            for key in parents:
                parent = parent.setdefault(key, {})
            parent[name] = part
        return selected


def _routes(tree: Tree, path: str, keys: tuple) -> list[tuple[str, tuple]]:
    """The path of each node, with the keys that lead to it."""
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, tuple) else ()
    below = [route for key, part in children for route in _routes(part, join_path(path, key), (*keys, key))]
    return [(path, keys), *below]

"""Trees: arrays nested in dicts and tuples. A leaf's path is its keys joined by `/`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from rollwright.errors import UsageError, did_you_mean

Array: TypeAlias = Any
"""A numpy array, or a torch tensor on a simulator's device."""
Tree: TypeAlias = Any
"""An array, or a dict or tuple of trees."""


def map_tree(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to each leaf of `tree`, together with the same leaf of the others."""
    if isinstance(tree, dict):
        if not others:
            return {key: map_tree(function, part) for key, part in tree.items()}
        return {key: map_tree(function, part, *[o[key] for o in others]) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_tree(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def join_path(path: str, key: object) -> str:
    return f"{path}/{key}" if path else str(key)


def named_leaves(tree: Tree, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (path, leaf) in the tree's own order. Gymnasium's Dict and Tuple spaces count as trees."""
    parts = getattr(tree, "spaces", tree)
    if isinstance(parts, Mapping | tuple):
        for key, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
            yield from named_leaves(part, join_path(path, key))
    else:
        yield path, tree


def leaf_at(tree: Tree, path: str) -> Any:
    """The leaf of a tree or a space at `path`. A lone array's path is ""."""
    leaves = dict(named_leaves(tree))
    if path not in leaves:
        raise UsageError(f"there is no leaf {path!r} among {list(leaves)}{did_you_mean(path, leaves)}")
    return leaves[path]

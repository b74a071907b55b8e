"""The few operations that numpy arrays and torch tensors spell differently."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from rollwright.data.trees import Array, Tree, map_tree, named_leaves


def is_tensor(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def namespace(array: Array) -> Any:
    """The module whose functions take this array: numpy or torch."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def to_host(array: Array) -> np.ndarray:
    """As numpy. For a device tensor this waits for the device."""
    return array.detach().cpu().numpy() if is_tensor(array) else np.asarray(array)


def to_device(values: Array, reference: Array) -> Array:
    """`values` on the device of `reference`; no copy when they are there already."""
    if isinstance(reference, np.ndarray):
        return to_host(values)
    return sys.modules["torch"].as_tensor(values, device=reference.device)


def cast(array: Array, dtype: str) -> Array:
    if isinstance(array, np.ndarray):
        return array.astype(dtype, copy=False)
    return array.to(getattr(sys.modules["torch"], dtype))


def copy(array: Any) -> Array:
    return array.clone() if is_tensor(array) else np.array(array)


def read_only(array: Any) -> Array:
    """A view that refuses writes. Tensors have none, and pass as they are."""
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


def zeros(shape: Sequence[int], like: Array) -> Array:
    """Zeros with the dtype and device of `like`."""
    return np.zeros(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_zeros(tuple(shape))


def stack(arrays: Sequence[Array]) -> Array:
    return np.array(arrays) if isinstance(arrays[0], np.ndarray) else namespace(arrays[0]).stack(list(arrays))


def clamp(array: Array, low: Any, high: Any) -> Array:
    if isinstance(array, np.ndarray):
        return np.minimum(np.maximum(array, low), high)  # np.clip costs twice as much on small arrays
    return array.clamp(low, high)


def where_rows(mask: Array, chosen: Array, other: Array) -> Array:
    """The rows of `chosen` where the (N,) mask is set, else those of `other`."""
    return namespace(other).where(to_device(mask, other).reshape(-1, *[1] * (other.ndim - 1)), chosen, other)


def where_trees(mask: Array, chosen: Tree, other: Tree) -> Tree:
    return map_tree(lambda one, two: where_rows(mask, one, two), chosen, other)


def same_trees(one: Tree, other: Tree) -> bool:
    """Whether each leaf of `one` equals the other's at its path. NaN equals NaN."""
    others = dict(named_leaves(other))
    return all(
        np.array_equal(to_host(leaf), others[path], equal_nan=True) for path, leaf in named_leaves(one)
    )


def discounted_sums(values: Array, discounts: Array, *, backward: bool) -> Array:
    """Solve `y[t] = values[t] + discounts[t] * y[t - 1]` along axis 0, or with `y[t + 1]` if `backward`.

    Doubling the reach at each pass takes log2(T) array operations in place of T.
    """
    sums, discounts = copy(values), copy(discounts)
    reach = 1
    while reach < len(sums):
        early, late = slice(None, -reach), slice(reach, None)
        near, far = (early, late) if backward else (late, early)
        sums[near] += discounts[near] * sums[far]
        discounts[near] = discounts[near] * discounts[far]
        reach *= 2
    return sums


def episode_sums(values: Array, ended: Array, carried: Any, discount: float = 1.0) -> tuple[Array, Array]:
    """For (T, N, ...) floats: each step's sum since its episode began, and the next call's `carried`."""
    goes_on = cast(~ended, "float64") * discount
    first = values[:1] + carried
    xp = namespace(values)
    sums = discounted_sums(xp.concatenate([first, values[1:]]), xp.roll(goes_on, 1, 0), backward=False)
    return sums, sums[-1] * goes_on[-1]

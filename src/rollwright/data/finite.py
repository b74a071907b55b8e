"""Cheap checks for NaN and infinity, for use at every step."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import Layout
from rollwright.data.trees import Tree
from rollwright.errors import RollwrightError

_vdot = getattr(np.vdot, "__wrapped__", np.vdot)  # without the search for other kinds of array


class NumberError(RollwrightError):
    """A NaN or an infinity where the run can't go on with one."""


def is_finite(array: np.ndarray) -> bool:
    """The sum of squares answers in one call, unless it overflows."""
    return math.isfinite(_vdot(array, array)) or bool(np.isfinite(array).all())


def require_finite(array: np.ndarray, name: str, *, allow_infinite: bool = False) -> None:
    """Raise a NumberError that names the first bad row of an (N, ...) array."""
    if math.isfinite(_vdot(array, array)):  # one call, and no temporary array
        return
    bad = np.isnan(array) if allow_infinite else ~np.isfinite(array)
    if bad.any():
        first = tuple(np.argwhere(bad)[0].tolist())
        place = f" at index {list(first[1:])}" if first[1:] else ""
        raise NumberError(
            f"{name} of env {first[0]} is {'NaN' if np.isnan(array[first]) else 'infinite'}{place}"
        )


def finite_check(space: spaces.Space, name: str, *, allow_infinite: bool = False) -> Callable[[Tree], None]:
    """A function that applies `require_finite` to each float leaf of a batch from this space."""
    layout = Layout(space, name)
    floats = [(i, layout.names[i]) for i, leaf in enumerate(layout.spaces) if leaf.dtype.kind == "f"]

    def check(batch: Tree) -> None:
        if floats:
            leaves = (batch,) if layout.is_leaf else layout.flatten(batch)
            for index, label in floats:
                if not math.isfinite(_vdot(leaves[index], leaves[index])):
                    require_finite(leaves[index], label, allow_infinite=allow_infinite)

    return check

"""Noticing an action that lies outside the env's space. Many envs clip it, and others misread it."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import Layout
from rollwright.data.trees import Array, Tree

_log = logging.getLogger(__name__)
_ROUNDING = 1e-6  # of a bound's size, which a rescale in float32 can overshoot


class ActionCheck:
    """Warns once for each leaf."""

    def __init__(self, space: spaces.Space) -> None:
        self._layout = Layout(space, "action")
        self._bounds = dict(enumerate(map(_bounds, self._layout.spaces)))

    def __call__(self, actions: Tree, idle: Array | None, step: int) -> None:
        leaves = self._layout.flatten(actions)
        for index, (low, high) in list(self._bounds.items()):
            outside = (leaves[index] < low) | (leaves[index] > high)
            if outside.any() and len(places := np.argwhere(outside.T if idle is None else outside.T & ~idle)):
                place, space = tuple(places[0][::-1].tolist()), self._layout.spaces[index]
                entry = f" at index {list(place[1:])}" if place[1:] else ""
                is_box = isinstance(space, spaces.Box)
                advice = "; to clip or rescale it, add that action connector" if is_box else ""
                _log.warning(
                    f"at step {step}: {self._layout.names[index]} of env {place[0]} is "
                    f"{leaves[index][place]:g}{entry}, outside the env's {space!s:.200}; it was sent as it is"
                    + advice
                )
                del self._bounds[index]


def _bounds(leaf: Any) -> tuple[Any, Any]:
    if isinstance(leaf, spaces.Box):
        low, high = leaf.low.astype(np.float64), leaf.high.astype(np.float64)
        slack = _ROUNDING * np.nan_to_num(np.maximum(np.abs(low), np.abs(high)), posinf=0)
        return low - slack, high + slack
    if isinstance(leaf, spaces.MultiBinary):
        return 0, 1
    return leaf.start, leaf.start + (leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec) - 1

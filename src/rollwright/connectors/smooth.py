"""Smoothing actions over ticks."""

from __future__ import annotations

from rollwright.connectors.actions import BoxConnector
from rollwright.data.arrays import stack, where_rows
from rollwright.data.context import Context
from rollwright.data.trees import Array


class Smooth(BoxConnector):
    """An exponential moving average over ticks. It carries across chunks, and restarts with an episode."""

    def __init__(self, alpha: float = 0.6) -> None:
        self.alpha = alpha
        self._last: dict[int, Array] = {}

    def change(self, index: int, actions: Array, low: Array, high: Array, context: Context) -> Array:
        ticks = list(actions.swapaxes(0, 1)) if self.chunked else [actions]
        last = self._last.get(index, ticks[0])
        if context.starts is not None:
            last = where_rows(context.starts, ticks[0], last)
        for tick, target in enumerate(ticks):
            last = ticks[tick] = last + self.alpha * (target - last)
        self._last[index] = last
        return stack(ticks).swapaxes(0, 1) if self.chunked else stack(ticks)[0]

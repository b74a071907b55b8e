"""Smoothing actions over ticks."""

from __future__ import annotations

from rollwright.connectors.actions import BoxConnector
from rollwright.data.arrays import stack, where_rows
from rollwright.data.context import Context
from rollwright.data.trees import Array


class Smooth(BoxConnector):
    """An exponential moving average over ticks. It carries across chunks.

    It restarts with an episode, and after a hand has acted.

    Under prefetch, a chunk takes over from the last at a row that nobody knows yet. So each row that might
    be the first to run is one step of the average from the old row that would run before it.
    """

    def __init__(self, alpha: float = 0.6) -> None:
        self.alpha = alpha
        self._sent: dict[int, list[Array]] = {}
        """The last chunk's rows, after the row that was to come before them."""

    def change(self, index: int, actions: Array, low: Array, high: Array, context: Context) -> Array:
        ticks = list(actions.swapaxes(0, 1)) if self.chunked else [actions]
        sent, left = self._sent.get(index, ticks[:1]), context.rows_left
        before = sent[:1] if left == len(ticks) else sent[-1 - left :]  # a stale chunk ran no row
        if (restarts := context.restarts()) is not None:
            before = [where_rows(restarts, ticks[0], before[-1])]
        for tick, target in enumerate(ticks):
            last = before[tick] if tick < len(before) else ticks[tick - 1]
            ticks[tick] = last + self.alpha * (target - last)
        self._sent[index] = [before[-1], *ticks]
        return stack(ticks).swapaxes(0, 1) if self.chunked else stack(ticks)[0]

"""How fast the machine was during a run. A shared one drifts by more than the slowdowns worth finding."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter, thread_time

import numpy as np

_LEAST_SAMPLES = 8
_LONGEST_GAP_S = 0.25
# Waiting doesn't follow the machine's speed. This little of it can't be a timer that `compare` would blame.
_MOST_WAITING = 0.02
_VECTOR = np.linspace(0, 1, 256)


def _work_s() -> float:
    """Half interpreter and half small arrays, like a step. Stored runs hold its time, so never change it."""
    start = perf_counter()
    names, vector = {}, _VECTOR
    for number in range(300):
        names[number & 15] = str(number)
    for _ in range(15):
        vector = np.sqrt(vector * _VECTOR + 1)
    return perf_counter() - start


class Pace:
    """Times a fixed piece of work now and then, on the thread that runs the loop."""

    def __init__(self, work_s: Callable[[], float] = _work_s) -> None:
        self._work_s = work_s
        self._count, self._weighted = 0, 0.0
        self._first: float | None = None
        self._last = 0.0
        self._waited_before_s = perf_counter() - thread_time()

    def sample(self) -> None:
        """A short run needs every sample that it can get; a long one skips most."""
        now = perf_counter()
        if self._first is None:
            self._first = self._last = now
        elif (gap := now - self._last) >= min(_LONGEST_GAP_S, (now - self._first) / 100):
            # The first try finds the caches cold, and any may be paused.
            self._weighted += gap * min(self._work_s() for _ in range(3))
            self._count, self._last = self._count + 1, now

    def mean_us(self) -> float | None:
        """None where that says little of the run: it was too short, or it waited, if only at its start."""
        if self._first is None or self._count < _LEAST_SAMPLES:
            return None
        span_s, waited_s = self._last - self._first, perf_counter() - thread_time() - self._waited_before_s
        return self._weighted / span_s * 1e6 if waited_s <= _MOST_WAITING * span_s else None

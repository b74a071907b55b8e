"""How fast the machine was during a run. A shared one drifts by more than the slowdowns worth finding."""

from __future__ import annotations

from time import perf_counter, thread_time

import numpy as np

_LEAST_SAMPLES = 8
_LONGEST_GAP_S = 0.25
# Waiting doesn't follow the machine's speed. This little of it can't be a timer that `compare` would blame.
_LEAST_COMPUTING = 0.98
_VECTOR = np.linspace(0, 1, 256)


class Pace:
    """Times a fixed piece of work now and then, on the thread that runs the loop."""

    def __init__(self) -> None:
        self._count, self._weighted = 0, 0.0
        self._first = self._last = self._first_processor = 0.0

    def sample(self) -> None:
        """A short run needs every sample that it can get; a long one skips most."""
        now = perf_counter()
        if not self._count:
            self._first, self._last, self._first_processor = now, now, thread_time()
        gap = now - self._last
        if gap >= min(_LONGEST_GAP_S, (now - self._first) / 100):
            # The first try finds the caches cold, and any may be paused.
            self._weighted += gap * min(_work_s() for _ in range(3))
            self._count, self._last = self._count + 1, now

    def mean_us(self) -> float | None:
        """None where that says little of the run: it was too short, or it waited."""
        computed = thread_time() - self._first_processor >= _LEAST_COMPUTING * (perf_counter() - self._first)
        if not computed or self._count < _LEAST_SAMPLES:
            return None
        return self._weighted / (self._last - self._first) * 1e6


def _work_s() -> float:
    """Half interpreter and half small arrays, like a step. Stored runs hold its time, so never change it."""
    start = perf_counter()
    names, vector = {}, _VECTOR
    for number in range(300):
        names[number & 15] = str(number)
    for _ in range(15):
        vector = np.sqrt(vector * _VECTOR + 1)
    return perf_counter() - start

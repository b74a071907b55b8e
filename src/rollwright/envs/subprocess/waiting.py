"""Waiting for another process: a brief spin while that pays, and then a real block."""

from __future__ import annotations

import os
import select
import socket
from time import perf_counter

_SPIN_S = 1e-3  # covers a small network and uneven shares; after a longer wait a wake costs little beside it
_MOST_SKIPS = 255
_MOST_MS = 2**31 - 1
_TORCH_SPINS = 3000  # a hundredth of OpenMP's own, and enough for the Python between two operators


def shorten_torch_spins() -> None:
    """Or its idle threads hold the workers' cores for milliseconds. It works only before torch is loaded."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_TORCH_SPINS))


class Waiter:
    """A spin that is in vain, or loses its core, doubles the number of waits that then go without one."""

    def __init__(self, connection: socket.socket, spins: bool) -> None:
        poller = select.poll()
        poller.register(connection, select.POLLIN)
        self._poll, self._spins = poller.poll, spins
        self._skips = self._penalty = 0

    def ready(self) -> bool:
        """Whether there is something to read, or the other end is gone."""
        return bool(self._poll(0))

    def wait(self, timeout_s: float | None = None) -> bool:
        """Until `ready`. False if the time ran out."""
        if self._skips:
            self._skips -= 1
        elif self._spins and self._spin():
            return True
        return self.block(timeout_s)

    def block(self, timeout_s: float | None = None) -> bool:
        return bool(self._poll(None if timeout_s is None else min(1000 * timeout_s, _MOST_MS)))

    def _spin(self) -> bool:
        poll, until = self._poll, perf_counter() + _SPIN_S
        while perf_counter() < until:
            if poll(0):
                self._penalty //= 2
                return True
            os.sched_yield()  # the other process may be waiting for this very core
        self._skips, self._penalty = self._penalty, min(2 * self._penalty + 1, _MOST_SKIPS)
        return False

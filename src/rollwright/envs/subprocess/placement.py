"""Keeping workers off the core on which the run steps its own share."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Sequence


class Placement:
    """Linux may wake a process on its waker's core while another is idle, and both then take turns there.

    So each worker gets its own part of the other cores. The run is left free, and the parts follow it.
    """

    def __init__(self, pids: Sequence[int]) -> None:
        self._pids, self._core = pids, -1
        self._current_core = ctypes.PyDLL(None).sched_getcpu if hasattr(os, "sched_setaffinity") else None

    def update(self) -> None:
        if self._current_core is None or (core := self._current_core()) == self._core:
            return
        self._core, others = core, sorted(os.sched_getaffinity(0) - {core})
        for number, pid in enumerate(self._pids):
            with contextlib.suppress(OSError):  # too few cores, or a death that its next answer tells
                os.sched_setaffinity(pid, others[number :: len(self._pids)])

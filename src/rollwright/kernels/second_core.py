"""Two programs side by side, on a second core for as long as that saves time."""

from __future__ import annotations

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from rollwright.kernels.code import Code, Pointer, Value
from rollwright.kernels.program import Call, Ints, Kernel, Program, invoke, table_of

LOAD = Path("/proc/loadavg")  # its fourth field is running/all threads
_STATE, _CALL, _WANTED, _CELLS = 0, 1, 16, 32  # the cells that the threads share
_IDLE, _OFFERED, _TAKEN = range(3)
_SPINS = 1024  # between offers of the core to other threads


class Payoff:
    """Whether to use the second core, from the times of work with and without it.

    It is dropped once it has cost more than it lately saved. The pause until its next try is so long
    that all tries together lose 1% at most.
    """

    _LEAST_GAIN, _SAVED_S, _PAUSE_PER_LOSS, _LEAST_PAUSE_S = 0.1, 0.02, 100, 0.02

    def __init__(self) -> None:
        self._pace_s = 0.0  # for a unit of work on one core
        self._balance_s, self._pause_s = 0.0, self._LEAST_PAUSE_S

    @property
    def pays(self) -> bool:
        return self._pause_s <= 0

    def alone(self, work: float, duration_s: float) -> None:
        pace_s = duration_s / work  # it follows a slow run only slowly: that is mostly a cold or lost core
        self._pace_s = min(pace_s, 1.05 * self._pace_s or pace_s)
        self._pause_s -= duration_s

    def helped(self, work: float, duration_s: float) -> None:
        saved_s = (1 - self._LEAST_GAIN) * self._pace_s * work - duration_s
        self._balance_s = min(self._balance_s + saved_s, self._SAVED_S)
        if self._balance_s < -0.001:  # a thread takes a while to wake
            self._balance_s, self._pause_s = 0.0, -self._balance_s * self._PAUSE_PER_LOSS


class SecondCore:
    """Programs that use `both` are given to `run`, inside `with`. No result depends on the helper."""

    def __init__(self) -> None:
        self._cells = np.zeros(_CELLS, np.int64)
        self._serve, self._helper = Program([_serve(self._cells)]), ThreadPoolExecutor(1, "second-core")
        self._payoff, self._is_free = Payoff(), False

    def both(self, first: Program, second: Program) -> Call:
        """Neither may write what the other uses, or stop. If no helper takes `second`, it follows `first`."""
        call = _both(self._cells, table_of([first.call, second.call]))
        return Call(call.function, call.arguments, (call, first, second))

    def __enter__(self) -> None:
        self._is_free = self._payoff.pays and has_free_core()

    def __exit__(self, *_: object) -> None:
        self._cells[_WANTED] = self._is_free = False

    def run(self, program: Program, work: float) -> bool:
        """As `program()`. `work` is in any unit that is proportional to its time."""
        start, helped = time.perf_counter(), self._is_free and self._payoff.pays
        was_helped, self._cells[_WANTED] = self._cells[_WANTED], helped
        if helped and not was_helped:
            self._helper.submit(self._serve)
        if finished := program():
            (self._payoff.helped if helped else self._payoff.alone)(work, time.perf_counter() - start)
        return finished


def has_free_core() -> bool:
    """Whether this process may use two cores, and the machine has one with nothing to do."""
    cores = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    if allowed < 2 or os.environ.get("OMP_NUM_THREADS") == "1":  # which is also a run's share under --jobs
        return False
    with contextlib.suppress(OSError):  # only Linux tells
        return int(LOAD.read_bytes().split()[3].partition(b"/")[0]) < cores
    return True


@Kernel
def _both(code: Code, cells: Ints, calls: Ints) -> None:
    Pointer(cells.address, "ptr")[_CALL] = (calls + 2).address
    _announce(code, cells, _OFFERED)
    invoke(code, calls)
    with code.when(_claim(code, cells, _IDLE)):
        invoke(code, calls + 2)
    for spins in code.repeat_while(lambda: _read(code, cells + _STATE).equals(_TAKEN)):
        _wait(code, spins)


@Kernel
def _serve(code: Code, cells: Ints) -> None:
    for spins in code.repeat_while(lambda: _read(code, cells + _WANTED) > 0):
        with code.when(_read(code, cells + _STATE).equals(_OFFERED)), code.when(_claim(code, cells, _TAKEN)):
            invoke(code, Pointer(Pointer(cells.address, "ptr")[_CALL], "i64"))
            _announce(code, cells, _IDLE)
        _wait(code, spins)


def _read(code: Code, cell: Pointer) -> Value:
    return code.value(f"load atomic i64, {cell.address} acquire, align 8", "i64")


def _announce(code: Code, cells: Pointer, state: int) -> None:
    code.write(f"store atomic i64 {state}, {(cells + _STATE).address} release, align 8")


def _claim(code: Code, cells: Pointer, state: int) -> Value:
    """Whether this thread was the one to take the offer."""
    swap = f"cmpxchg {(cells + _STATE).address}, i64 {_OFFERED}, i64 {state} acq_rel acquire"
    return code.value(f"extractvalue {code.value(swap, '{i64, i1}')}, 1", "i1")


def _wait(code: Code, spins: Value) -> None:
    if code.target.triple.startswith("x86_64"):
        code.call("llvm.x86.sse2.pause", [])
    with code.when((spins & (_SPINS - 1)).equals(_SPINS - 1)):
        code.call("sched_yield", [], "i32")

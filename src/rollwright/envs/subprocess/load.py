"""How many cores other programs leave to a run."""

from __future__ import annotations

import contextlib
import os
import time

import psutil


class FreeCores:
    """Measures from when it is made. The run's own processes don't count as load."""

    def __init__(self) -> None:
        self._began, self._free_s = time.monotonic(), _free_s()

    def mean(self) -> float:
        return (_free_s() - self._free_s) / (time.monotonic() - self._began)


def _free_s() -> float:
    """The seconds for which the cores that it may use were idle, and those that it has used."""
    cores = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity") and max(allowed := os.sched_getaffinity(0)) < len(cores):
        cores = [cores[number] for number in allowed]
    free_s = sum(core.idle + getattr(core, "iowait", 0) for core in cores)
    for process in (run := psutil.Process(), *run.children(recursive=True)):
        with contextlib.suppress(psutil.Error):  # it has just ended
            used = process.cpu_times()
            free_s += used.user + used.system
    return free_s

"""Ctrl+C, Ctrl+Z, SIGTERM and a closed terminal, as requests to stop an experiment."""

from __future__ import annotations

import contextlib
import math
import signal
import time
from collections.abc import Iterator

from rollwright.experiment.executors.interface import Stop

_ECHO_S = 0.5  # wrappers such as `timeout` and `make` deliver one signal twice


@contextlib.contextmanager
def stopping_on_signals(stop: Stop) -> Iterator[None]:
    """Ctrl+Z counts as Ctrl+C where the shell would come back while a robot goes on moving."""
    first_at = math.inf

    def handle(number: int, frame: object) -> None:
        nonlocal first_at
        first_at = min(first_at, now := time.monotonic())
        stop.signal = number
        stop.ask(hurry=number == signal.SIGINT and now > first_at + _ECHO_S)

    def suspend(number: int, frame: object) -> None:
        if stop.moves_robot:
            stop.signal = number
            stop.ask()
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)  # returns with `fg`
            signal.signal(number, suspend)

    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [signal.SIGINT, signal.SIGTERM, *(() if under_nohup else (signal.SIGHUP,))]
    before = {number: signal.signal(number, handle) for number in numbers}
    before[signal.SIGTSTP] = signal.signal(signal.SIGTSTP, suspend)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)  # None: set outside Python

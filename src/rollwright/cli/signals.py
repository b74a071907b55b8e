"""Ctrl+C, SIGTERM and a closed terminal, as requests that the command acts on between two polls."""

from __future__ import annotations

import contextlib
import math
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass

_ECHO_S = 0.5  # wrappers such as `timeout` and `make` deliver one signal twice


@dataclass
class Interrupts:
    level: int = 0
    """0: go on. 1: save and stop. 2: stop now."""
    _first_at: float = math.inf

    def handle(self, number: int, frame: object) -> None:
        now = time.monotonic()
        self._first_at = min(self._first_at, now)
        again = number == signal.SIGINT and now > self._first_at + _ECHO_S
        self.level = 2 if again else max(self.level, 1)


def stop_signals() -> list[int]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *(() if under_nohup else (signal.SIGHUP,))]


@contextlib.contextmanager
def catching_interrupts() -> Iterator[Interrupts]:
    interrupts = Interrupts()
    before = {number: signal.signal(number, interrupts.handle) for number in stop_signals()}
    try:
        yield interrupts
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

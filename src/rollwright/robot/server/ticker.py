"""When each tick of a paced robot comes. A step is one tick's worth, so this keeps max_speed in real time."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from rollwright.robot.safety.messages import Reading

SLACK = 0.25  # of a tick: the only lateness that is made up for, so that jitter does not lower the rate


class Ticker:
    """Ticks are timed by when the driver got their targets, wherever the time went before that."""

    def __init__(self, control_hz: float) -> None:
        self._dt = 1 / control_hz
        self._due = time.monotonic()
        self._read_s = 0.0
        self._command_s = self._dt / 2  # the least that one has taken; capped, so that a pause always follows

    def next_tick(self, read: Callable[[], Reading]) -> Reading:
        """Measure just ahead of the tick, and return when it is due."""
        began = _sleep_until(self._due - self._read_s)
        reading = read()
        self._read_s = time.monotonic() - began
        self._due = max(self._due + self._dt, _sleep_until(self._due) + (1 - SLACK) * self._dt)
        return reading

    @contextlib.contextmanager
    def commanding(self, powered: bool) -> Iterator[None]:
        """A target may reach the motors at its call's very end, and the next one as early as any has."""
        began = time.monotonic()
        try:
            yield
        finally:
            ended = time.monotonic()
            if powered:  # a driver may send nothing to limp motors
                self._command_s = min(self._command_s, ended - began)
            self._due = max(self._due, ended - self._command_s + (1 - SLACK) * self._dt)


def _sleep_until(due: float) -> float:
    if (left := due - time.monotonic()) > 0:
        time.sleep(left)
    return time.monotonic()

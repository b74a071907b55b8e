"""How well the robot kept its rate, and how much of the time it waited for the policy."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rollwright.robot.safety.messages import LEAST_RATE

_log = logging.getLogger("rollwright.robot")
_IDLE = 0.1  # of its ticks
_WINDOW_S, _MIN_TICKS = 2.0, 10  # less than this is too little to warn of


@dataclass(slots=True)
class TickCounts:
    """A sum of replies."""

    waits: int = 0
    """The replies before which the arm waited."""
    rows: int = 0
    clamped: int = 0
    ticks: int = 0
    """Rows and waiting ticks, where the server timed them."""
    waiting_ticks: int = 0
    clock_s: float = 0.0
    longest_gap_s: float = 0.0

    def add(self, reply: Any) -> None:
        self.rows += reply.ticks
        self.clamped += reply.clamped
        self.longest_gap_s = max(self.longest_gap_s, reply.longest_gap_s)
        if reply.clock_s:
            self.ticks += reply.ticks + reply.waiting_ticks
            self.waiting_ticks += reply.waiting_ticks
            self.waits += reply.waiting_ticks > 0
            self.clock_s += reply.clock_s

    def metrics(self) -> dict[str, float | None]:
        return {
            "clamped_share": self.clamped / self.rows if self.rows else None,
            "control_rate_hz": self.ticks / self.clock_s if self.ticks else None,
            "longest_gap_s": self.longest_gap_s or None,
            "idle_share": self.waiting_ticks / self.ticks if self.ticks else None,
        }


class RateMeter:
    """Judges a few seconds at a time, so that a long good stretch hides no bad one. Warns once of each."""

    def __init__(self, control_hz: float) -> None:
        self.whole, self.recent = TickCounts(), TickCounts()
        self.advise: Callable[[float], str] | None = None
        """Given the ticks that the arm waits for each chunk, says what would help."""
        self._hz = control_hz
        self._window = TickCounts()
        self._warned_of_rate = self._after_hand = False

    def add(self, reply: Any) -> None:
        window = self._window
        for counts in (self.whole, self.recent, window):
            counts.add(reply)
        if self._after_hand and reply.clock_s:  # no chunk or prefetch spares the wait for a first new row
            window.waiting_ticks -= reply.waiting_ticks
            window.waits -= reply.waiting_ticks > 0
        self._after_hand = any(reply.intervention) or (self._after_hand and not reply.ticks)
        if window.ticks < _MIN_TICKS or (window.clock_s < _WINDOW_S and not reply.end_reason):
            return
        self._window = TickCounts()
        if (rate := window.ticks / window.clock_s) < LEAST_RATE * self._hz and not self._warned_of_rate:
            self._warned_of_rate = True
            _log.warning(
                f"the robot's control loop runs at {rate:.1f} Hz, not {self._hz:g}: its driver or its "
                "machine is too slow, which changes the motion and the score"
            )
        if (idle := window.waiting_ticks / window.ticks) > _IDLE and self.advise:
            advice, self.advise = self.advise(window.waiting_ticks / window.waits), None
            _log.warning(
                f"the arm waits for its camera, the link and the policy in {idle:.0%} of its ticks over a "
                f"stretch of {window.clock_s:.1f} s (`idle_share` is of the whole run); {advice}"
            )


def chunk_advice(training: bool, chunk: int, prefetch_rows: int, waiting_ticks: float) -> str:
    """Names only what must change."""
    if training:
        longer = max(math.ceil(waiting_ticks / _IDLE), chunk + 1)
        return f"set `env.chunk: {longer}` or more (training cannot prefetch)"
    # A chunk loses the rows that ran while it was computed, and needs as many again to hide the next.
    rows = math.ceil(1.25 * (prefetch_rows + waiting_ticks + 1))  # with a quarter to spare
    changes = [f"`env.chunk: {2 * rows}` or more"] if 2 * rows > chunk else []
    if not 0 < prefetch_rows == chunk // 2:
        changes.append("`env.kwargs.prefetch: true`")
    return f"set {', and '.join(changes)}"

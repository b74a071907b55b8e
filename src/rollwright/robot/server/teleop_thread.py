"""The one thread that calls a teleop, so that a device that hangs holds up no tick and no stop."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from rollwright.robot.safety.messages import HandInput, HandQuery, Log, SafetyRules
from rollwright.robot.server.backends import DriverBackend, explain

STEERING_S = 0.2  # how long the arm goes on by the last answer while the next one is awaited
FIRST_ANSWER_S = 2.0  # where the arm holds until it comes: after `reset` or `engage`, and in lockstep
GRACE_S = 0.05  # from holding to the fault, so that a pause of the whole process is not taken for a hang


class TeleopThread:
    """The control thread calls `latest` and `ask`, and neither waits for the device.

    `query` gives the machine's present one, and `answered` is called after each answer.
    """

    def __init__(
        self,
        backend: DriverBackend,
        rules: SafetyRules,
        query: Callable[[], HandQuery | None],
        answered: Callable[[], None],
        note: Log,
    ) -> None:
        assert rules.limits
        self._backend, self._limits, self._paced = backend, rules.limits, rules.paced
        self._teleop: Any = backend.teleop
        self._query, self._answered, self._note = query, answered, note
        self._half_tick_s = 0.5 / rules.control_hz if rules.paced else 0.0
        self._thread = ThreadPoolExecutor(1, "teleop")
        self._pending: Future[HandInput | None] | None = None
        self._input: HandInput | None = None
        self._begins_at = self._took_s = 0.0
        self._late_since: float | None = None
        self._latchings = 0  # this and the next are what the device has been told
        self._episode: int | None = None

    def latest(self, query: HandQuery) -> HandInput | None:
        if self._pending and self._pending.done():
            self._input, self._pending, self._late_since = self._pending.result(), None, None
        now = time.monotonic()
        limit_s = STEERING_S if self._answers(query) else FIRST_ANSWER_S
        if self._pending is None or now - self._begins_at <= limit_s:
            return self._input
        self._late_since = self._late_since or now
        if now - self._late_since < GRACE_S:
            return None
        return HandInput(query.turn, lost=f"the teleop has not answered within {limit_s:g} s")

    def ask(self, query: HandQuery) -> None:
        """Have the answer ready half a tick from now: newer than one read at once, and still in time."""
        read = query.episode is not None and (self._paced or not self._answers(query))
        if self._pending is None and (read or query.latchings != self._latchings):
            self._begins_at = time.monotonic() + max(0.0, self._half_tick_s - self._took_s)
            self._pending = self._thread.submit(self._answer)
            self._pending.add_done_callback(lambda _: self._answered())

    def close(self, timeout_s: float) -> None:
        if hasattr(self._teleop, "close"):
            self._thread.submit(self._teleop.close).result(timeout_s)

    def _answers(self, query: HandQuery) -> bool:
        return self._input is not None and self._input.turn == query.turn

    def _answer(self) -> HandInput | None:
        if (left_s := self._begins_at - time.monotonic()) > 0:
            time.sleep(left_s)
        query = self._query()
        assert query
        try:
            self._tell(query)
            return None if query.episode is None else self._read(query)
        except BaseException as error:  # even SystemExit from a device is only a lost hand
            lost = f"the teleop raised {explain(error)}"
            if query.episode is not None:
                return HandInput(query.turn, lost=lost)
            self._note("warning", message=lost)
            return None

    def _tell(self, query: HandQuery) -> None:
        begins = query.episode not in (None, self._episode)
        latches = begins or query.latchings != self._latchings
        self._episode, self._latchings = query.episode or self._episode, query.latchings
        if begins and hasattr(self._teleop, "reset"):
            self._teleop.reset()
        if latches and hasattr(self._teleop, "engage"):
            self._teleop.engage(query.engaged)

    def _read(self, query: HandQuery) -> HandInput:
        began, sample = time.monotonic(), self._backend.newest()
        if sample is None:
            return HandInput(query.turn, lost="the driver has given no observation to show it")
        observation = self._backend.codec.tree([leaf.copy() for leaf in sample.leaves])
        proposed = None if query.proposed is None else query.proposed.astype(self._limits.dtype)
        target = self._teleop.read(observation, proposed)
        self._took_s = time.monotonic() - began
        try:
            return HandInput(query.turn, None if target is None else self._limits.valid_target(target))
        except (TypeError, ValueError) as error:
            return HandInput(query.turn, lost=f"the teleop's target is invalid: {error}")

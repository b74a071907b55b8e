"""All that can be known of the state machine from outside, at one moment."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from rollwright.robot.safety.episode import Stage
from rollwright.robot.safety.messages import (
    ClientSettings,
    Command,
    Halt,
    HandQuery,
    Prompt,
    Reading,
    SafetyRules,
)
from rollwright.robot.safety.states import PARKS, State

if TYPE_CHECKING:
    import numpy as np


class Snapshot(NamedTuple):
    now: float
    rules: SafetyRules
    state: State
    halt: Halt | None
    runs_paused: bool
    closing: bool
    torque: bool | None  # None while unknown
    target: np.ndarray | None  # the last command, while torque is on
    reading: Reading
    under_way: Command | None
    prompt: Prompt | None
    lease: str | None  # the id with which its holder calls, so not for showing
    client_name: str | None
    request: str | None  # the one that has not been answered yet
    client: ClientSettings
    duration_s: float | None
    cooldown_s: float
    cooldown_left_s: float
    episodes: int  # how many have ended after at least one action
    episode_name: str  # this and the rest are of the latest episode, or of the one that a reset asks for
    stage: Stage | None
    used_s: float
    chunks: int
    rows_left: int  # of the policy's, that may still run
    ticks_left: int  # of the chunk, whoever acts in them
    hand_alone: bool
    hand: HandQuery | None  # None without a teleop

    @property
    def hand_engaged(self) -> bool:
        """Whether the take-over key's latch is set."""
        return self.hand is not None and self.hand.engaged

    @property
    def stopped_by(self) -> str | None:
        return self.halt.stopped_by if self.halt else None

    @property
    def fault(self) -> str | None:
        return self.halt.fault if self.halt else None

    @property
    def stop_confirmed(self) -> bool:
        return self.state is State.STOPPED or (self.rules.limits is None and self.under_way is None)

    @property
    def finished(self) -> bool:
        """Whether a server that is shutting down has nothing left to wait for."""
        busy = self.state in (*PARKS, State.CUTTING_TORQUE) or (self.rules.limits and self.under_way)
        return self.closing and (self.fault is not None or not busy)

    @property
    def may_close(self) -> bool:
        """Whether `driver.close()`, which may cut torque, is safe."""
        limits, position = self.rules.limits, self.reading.position
        if limits is None:
            return self.under_way is None
        if self.fault is not None or position is None or self.torque or self.under_way:
            return False
        return self.torque is False or (not self.halt and limits.at_home(position))

"""The keyboard and gamepad teleops. Their input comes from the page, since a terminal has no key-up."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from rollwright.errors import UsageError

if TYPE_CHECKING:
    from rollwright.robot.drivers.teleop_arm import TeleopArm

FRESH_S = 0.2  # a page that falls silent moves the arm for no longer than this


class Jog:
    """Moves each joint while its input is held, and holds it between inputs.

    `speed` is the share of `max_speed` at full input.
    """

    kind: str

    def __init__(self, arm: TeleopArm, speed: float = 0.25) -> None:
        if type(speed) not in (int, float) or not 0 < speed <= 1:
            raise UsageError(f"`speed` is a share of max_speed, above 0 and at most 1; got {speed!r}")
        self._arm = arm
        self._step = speed * arm.limits.step
        self._engaged = False
        self.let_go()

    def hold(self, axes: np.ndarray, since: float) -> None:
        """`axes` is (A,), from -1 to 1. It was read no earlier than `since`, so a delay on the way counts."""
        self._input = axes, since

    def let_go(self) -> None:
        self._input = np.zeros_like(self._step), -math.inf

    def engage(self, engaged: bool) -> None:
        self._engaged = engaged

    def read(self, observation: Any, proposed: np.ndarray | None) -> np.ndarray | None:
        if not self._engaged:
            return None
        (axes, since), target, limits = self._input, self._arm.target(), self._arm.limits
        moved = target + axes * self._step * (time.monotonic() - since <= FRESH_S)
        return moved.clip(limits.low, limits.high)


class Keyboard(Jog):
    kind = "keyboard"


class Gamepad(Jog):
    kind = "gamepad"

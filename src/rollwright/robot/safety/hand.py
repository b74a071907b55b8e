"""Whether a person's hand has asked for the arm. Pure: keys and the teleop's answers in."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rollwright.robot.safety.arm import ArmFault
from rollwright.robot.safety.messages import HandInput, HandQuery

if TYPE_CHECKING:
    import numpy as np


class Hand:
    """The teleop answers a query some time later, and an answer counts only in the turn that it was for.

    So nothing that was read before a key, a question or the episode's start can move the arm after it.
    """

    def __init__(self, lockstep: bool) -> None:
        self.engaged = False
        """The take-over key's latch. The hand then keeps the arm even while it gives no target."""
        self._lockstep = lockstep
        self._turn = self._latchings = 0

    def latch(self, engaged: bool) -> None:
        self.engaged = engaged
        self._latchings += 1
        self.forget()

    def forget(self) -> None:
        self._turn += 1

    def query(self, episode: int | None, proposed: np.ndarray | None) -> HandQuery:
        return HandQuery(self._turn, self._latchings, self.engaged, episode, proposed)

    def take(self, given: HandInput | None) -> HandInput | None:
        """The input if it counts, which in lockstep it does for one tick. Raises if the hand is lost."""
        if given is None or given.turn != self._turn:
            return None
        if given.lost:
            raise ArmFault(f"the hand is lost: {given.lost}")
        if self._lockstep:
            self.forget()
        return given

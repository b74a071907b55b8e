"""Whether a person's hand asks for the arm. Pure: keys and the teleop's answers in, a wish out."""

from __future__ import annotations

from enum import Enum, auto

import numpy as np

from rollwright.robot.safety.arm import ArmFault
from rollwright.robot.safety.episode import EpisodeProgress
from rollwright.robot.safety.messages import HandInput, HandQuery


class Wish(Enum):
    UNKNOWN = auto()  # the teleop has yet to answer, so nothing moves
    OFF = auto()
    ON = auto()


class Hand:
    """The teleop answers a query some time later, and an answer counts only in the turn that it was for.

    So nothing that was read before a key, an approval or the episode's start can move the arm after it.
    """

    def __init__(self, lockstep: bool) -> None:
        self.engaged = False
        """The take-over key's latch. The hand then keeps the arm even while it gives no target."""
        self._lockstep = lockstep
        self._turn = self._latchings = 0

    def latch(self, engaged: bool) -> None:
        self.engaged = engaged
        self._latchings += 1
        self._turn += 1

    def resume(self) -> None:
        """After a question. A leader clutches anew, or the arm would make up for how it moved meanwhile."""
        if self.engaged:
            self._latchings += 1
        self._turn += 1

    def query(self, playing: EpisodeProgress | None) -> HandQuery:
        if playing and self._is_read(playing):
            return HandQuery(self._turn, self._latchings, self.engaged, playing.number, playing.proposed)
        return HandQuery(self._turn, self._latchings, self.engaged, None, None)

    def wish(self, playing: EpisodeProgress, given: HandInput | None) -> tuple[Wish, np.ndarray | None]:
        """For this tick, with the hand's target if it has one. Raises if the hand is lost."""
        if not self._is_read(playing) or given is None or given.turn != self._turn:
            return Wish.UNKNOWN, None
        if given.lost:
            raise ArmFault(f"the hand is lost: {given.lost}")
        if self._lockstep:  # each tick has an answer of its own
            self._turn += 1
        return Wish.ON if given.target is not None or self.engaged else Wish.OFF, given.target

    def _is_read(self, playing: EpisodeProgress) -> bool:
        """Once the episode is approved; and in lockstep only for a tick that the client has asked for."""
        return playing.approved and (playing.ticks_left > 0 or not self._lockstep)

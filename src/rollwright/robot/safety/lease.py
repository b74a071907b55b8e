"""One client's hold on the robot."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from rollwright.robot.errors import RobotError
from rollwright.robot.safety.messages import Chunk, Scene


@dataclass(slots=True)
class Lease:
    """All that a client has asked for. Nothing in it outlives the client."""

    id: str
    client: str
    heard_at: float
    unattended: bool = False
    """Whether it resets and closes by itself, as a run does, so that neither is a person's decision."""
    sequence: int = 0
    waiting: Literal["reset", "chunk", "label"] | None = None
    """The request that has not been answered yet."""
    scene: Scene | None = None
    """Asked for, and not yet handed to the driver."""
    unapproved: Chunk | None = None
    learning: bool = False
    frame_interval: int = 0
    may_park: bool = False
    """Whether its going parks the arm: not if it only looked, nor against the operator's last word."""
    # What the operator has approved. Any halt or rejection takes it back.
    may_home: bool = False
    may_start: bool = False
    may_act: bool = False

    def take_turn(self, sequence: int) -> None:
        if sequence <= self.sequence or self.waiting:
            raise RobotError(f"request {sequence} refused: it is repeated or out of turn", "repeated")
        self.sequence = sequence

    def distrust(self) -> None:
        self.may_home = self.may_start = self.may_act = False

"""One client's hold on the robot."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Literal, Self

from rollwright.robot.errors import RobotError
from rollwright.robot.safety.messages import ClientSettings, Question, Scene


class Approved(Flag):
    """What the operator has allowed a client. Any halt or rejection takes it all back."""

    NOTHING = 0
    HOME = auto()
    START = auto()  # one episode
    ACT = auto()  # its chunks, under `--approve first`


@dataclass(slots=True)
class Lease:
    """All that a client has asked for. Nothing in it outlives the client."""

    id: str
    client: str
    heard_at: float
    unattended: bool  # it resets and closes by itself, as a run does, so neither is a person's decision
    knows_hand: bool  # an older client would take a hand's rows for its own, and go on with its queued ones
    sequence: int = 0
    request: Literal["reset", "chunk", "label"] | None = None  # the one that has not been answered yet
    scene: Scene = field(default_factory=Scene)  # of its latest reset
    scene_is_set: bool = False
    settings: ClientSettings = field(default_factory=ClientSettings)
    learning: bool = False
    approved: Approved = Approved.NOTHING
    may_park: bool = False
    """Whether its going parks the arm: not if it only looked, nor against the operator's last word."""

    def take_turn(self, sequence: int) -> Self:
        if sequence <= self.sequence or self.request:
            raise RobotError(f"request {sequence} refused: it is repeated or out of turn", "repeated")
        self.sequence = sequence
        return self

    def ask_for_reset(self, scene: Scene) -> None:
        self.request, self.scene, self.scene_is_set, self.learning = "reset", scene, False, False

    def approve(self, kind: Question) -> None:
        if kind == "chunk":
            self.approved |= Approved.ACT
        else:
            self.approved = Approved.HOME | Approved.START if kind == "start" else Approved.HOME

"""The values that go into the state machine, and come out of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:  # `rollwright stop` imports this module, and must not wait for numpy
    import numpy as np

    from rollwright.robot.errors import RobotError
    from rollwright.robot.safety.limits import Limits

Approve = Literal["first", "every", "never"]

LEASE_S = 1.8  # without a heartbeat for this long, a client has lost the robot


@dataclass(frozen=True)
class Rules:
    """What the robot file and the command line decided, with the defaults filled in."""

    limits: Limits | None
    """None for a served env."""
    control_hz: float = 30.0
    hardware: bool = False
    paced: bool = True
    """Whether ticks follow the wall clock."""
    approve: Approve = "never"
    wait_for_scene: bool = False
    ask_success: bool = False
    park_on_disconnect: bool = False
    max_chunk_age_s: float = 10.0
    max_duration_s: float | None = None
    min_cooldown_s: float = 0.0

    @property
    def needs_operator(self) -> bool:
        return self.approve != "never" or self.wait_for_scene or self.ask_success


@dataclass(slots=True)
class Scene:
    """A client's request for a new episode."""

    seed: int | None = None
    options: dict[str, Any] | None = None


@dataclass(slots=True)
class Chunk:
    """Rows whose contents have been checked, and what they were made for."""

    rows: Sequence[Any]
    boot_id: str
    episode: int
    observation: int
    lead: int = 0
    """Answer when this many rows are left, so that the next chunk can be computed meanwhile."""


@dataclass(slots=True)
class Order:
    """What the control thread does in one tick, in this order. An empty one lets the arm settle."""

    scene: Scene | None = None
    target: Any = None
    torque: bool | None = None
    is_row: bool = False
    clamped: bool = False


@dataclass(slots=True)
class Outcome:
    """What one row of a chunk brought about."""

    reward: float | None = None
    success: bool | None = None
    terminated: bool = False
    truncated: bool = False


@dataclass(slots=True)
class Report:
    """All that happened in an episode since the last report. It goes out with a new observation."""

    episode: int
    observation: int = 0
    executed: list[Any] = field(default_factory=list)
    clamped: int = 0
    reward: float | None = 0.0
    success: bool | None = None
    terminated: bool = False
    truncated: bool = False
    end_reason: str = ""
    fault: str = ""
    label_pending: bool = False
    approval_s: float = 0.0
    motion_s: float = 0.0


@dataclass(slots=True)
class Answer:
    """The one reply to a client's waiting request: a report, a success label or a refusal."""

    lease: str
    content: Report | RobotError | bool | None


@dataclass(slots=True)
class FrameDue:
    """The row that just ran is one whose frame the client wants."""

    lease: str


@dataclass(slots=True)
class Note:
    """A line for the audit log."""

    event: str
    details: dict[str, Any]


@dataclass(frozen=True)
class Prompt:
    """A question for the operator. Only an answer that names its number counts."""

    number: int
    kind: Literal["park", "start", "chunk", "label"]
    start: np.ndarray | None = None
    """The pose from which the motion would begin."""
    rows: Sequence[Any] = ()

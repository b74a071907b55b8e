"""The values that go into the state machine, and come out of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from rollwright.robot.safety.states import StateChange

if TYPE_CHECKING:  # `rollwright stop` imports this module, and must not wait for numpy
    import numpy as np

    from rollwright.robot.errors import RobotError
    from rollwright.robot.safety.limits import JointLimits

Approve = Literal["first", "every", "never"]
Question = Literal["park", "start", "chunk", "label", "review"]
Log = Callable[..., None]
"""Takes a note's event, and its details as keywords."""

LEASE_S = 1.8  # without a heartbeat for this long, a client has lost the robot
LEAST_RATE = 0.9  # of control_hz: below it, both ends warn


@dataclass(frozen=True)
class SafetyRules:
    """What the robot file and the command line decided, with the defaults filled in."""

    limits: JointLimits | None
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
    teleop: bool = False
    rubric: tuple[str, ...] = ()
    """A task's stages, in order. The last is its success."""
    operator_reward: bool = False

    @property
    def needs_labels(self) -> bool:
        return self.ask_success or bool(self.rubric) or self.operator_reward

    @property
    def needs_operator(self) -> bool:
        return self.approve != "never" or self.wait_for_scene or self.needs_labels


class SharedScene(NamedTuple):
    """How a scene that several episodes share was set for the first of them."""

    episode: str = ""  # that one's name; empty while there has been none
    pictures: tuple[tuple[str, bytes], ...] = ()  # each camera's path, and its first frame as a JPEG


class Scene(NamedTuple):
    """A client's request for a new episode."""

    seed: int | None = None
    options: dict[str, Any] | None = None
    name: str = ""  # the episode's number in the client's files, for the console to show
    hand_alone: bool = False  # the teleop plays it, and the client's rows only count ticks
    key: str = ""  # by which the client asks for corrections of this episode's label
    shared: SharedScene | None = None


class Mark(NamedTuple):
    """What the operator says of an episode. None leaves a part as it is."""

    success: bool | None = None
    stages: int | None = None  # how many of the rubric's were reached
    void: bool = False
    reason: str | None = None  # of a void
    note: str | None = None  # added to any that it has


class Label(NamedTuple):
    """All that has been said of an episode."""

    episode: int
    logged_as: int = 0  # its number in the audit log, which leaves out episodes without a row
    name: str = ""
    key: str = ""
    success: bool | None = None  # the operator's word, which outranks the driver's
    stages: int | None = None
    void: bool = False
    reason: str = ""
    note: str = ""
    outcome: bool | None = None  # the driver's word
    cut_short: bool = False  # by a halt, say: nothing makes that a success


class Chunk(NamedTuple):
    """Rows whose contents have been checked, and what they were made for."""

    rows: Sequence[Any]
    boot_id: str
    episode: int
    observation: int
    prefetch_rows: int = 0  # answer when this many are left, so that the next chunk is computed meanwhile


class Progress(NamedTuple):
    """How a client's evaluation stands, in episodes."""

    finished: int
    total: int
    successes: int | None = None  # None where they are unknown, or not for the operator to know


class ClientSettings(NamedTuple):
    """What a client shows the operator, and the frames that it wants. None of it bears on motion."""

    task: str = ""
    values: tuple[tuple[str, float, float], ...] = ()  # name, value, and when it was pushed
    text: tuple[str, float] | None = None
    frame_interval: int = 0
    progress: Progress | None = None


class HandQuery(NamedTuple):
    """What the teleop is to be told and asked."""

    turn: int
    latchings: int  # rises whenever the device must be told `engaged`
    engaged: bool
    episode: int | None  # None where it is not to be read
    proposed: np.ndarray | None


class HandInput(NamedTuple):
    """The teleop's answer to a query."""

    turn: int
    target: np.ndarray | None = None  # None: hands off
    lost: str = ""  # why there is no answer


class Reading(NamedTuple):
    """What the driver measured just before a tick."""

    position: np.ndarray | None = None
    held: np.ndarray | None = None  # what motors that we have not powered say that they hold
    error: str = ""  # why there is no position
    frozen: str = ""  # what is wrong with the cameras that were live, and have frozen
    doubts: tuple[str, ...] = ()  # and with each one that has never changed
    hand: HandInput | None = None  # the teleop's latest


class Source(Enum):
    """Who chose a target."""

    POLICY = auto()
    OPERATOR = auto()
    HOMING = auto()


class Command(NamedTuple):
    """What the control thread does in one tick. An empty one lets the arm settle."""

    target: Any = None
    source: Source | None = None
    clamped: bool = False
    torque: bool | None = None  # set after the target
    scene: Scene | None = None
    waiting: bool = False  # the episode's clock runs, and there is no row
    proposed: Any = None  # the policy's row for this tick, whether or not it runs

    @property
    def is_row(self) -> bool:
        return self.source is Source.POLICY or self.source is Source.OPERATOR

    @property
    def scored(self) -> bool:
        """Whether the tick is one of an episode's, and so has an outcome."""
        return self.waiting or self.is_row


class TickResult(NamedTuple):
    """What one tick of an episode brought about."""

    reward: float | None = None
    success: bool | None = None
    terminated: bool = False
    truncated: bool = False


@dataclass(frozen=True)
class Halt:
    """Why nothing may move. Either cause can follow the other, and one release lifts both."""

    stopped_by: str | None = None
    fault: str | None = None


@dataclass(slots=True)
class Report:
    """All that happened in an episode since the last report. It goes out with a new observation."""

    episode: int
    name: str = ""  # the episode's, as the console shows it
    observation: int = 0
    observation_age_s: float = 0.0  # how long before this report a slow camera began that observation
    executed: list[Any] = field(default_factory=list)  # this and the next three have an entry for each row
    proposed: list[Any] = field(default_factory=list)
    intervention: list[bool] = field(default_factory=list)
    rewards: list[float | None] = field(default_factory=list)
    clamped: int = 0
    reward: float | None = 0.0
    success: bool | None = None
    terminated: bool = False
    truncated: bool = False
    end_reason: str = ""
    fault: str = ""
    label: Label | None = None  # of an episode that has ended
    label_pending: bool = False
    approval_s: float = 0.0
    motion_s: float = 0.0
    waiting_ticks: int = 0  # this and the next two are on the episode's clock, and 0 unless it is paced
    clock_s: float = 0.0  # what the rows and the waiting ticks took
    longest_gap_s: float = 0.0  # from one row to the next
    warnings: list[str] = field(default_factory=list)


class Answer(NamedTuple):
    """The one reply to a client's waiting request: a report, a label or a refusal."""

    lease: str
    content: Report | RobotError | Label | None


class RowCounted(NamedTuple):
    """The command that just ran is a row of the next report."""

    lease: str


class FrameDue(NamedTuple):
    """The row that just ran is one whose frame the client wants."""

    lease: str


class LastObservationDue(NamedTuple):
    """The episode has ended while its client is thinking, and the arm will have left by the time it asks."""

    lease: str


class Note(NamedTuple):
    """A line for the audit log."""

    event: str
    details: dict[str, Any]


Output = Answer | RowCounted | FrameDue | LastObservationDue | Note | StateChange


class Prompt(NamedTuple):
    """A question for the operator. Only an answer that names its number counts."""

    number: int
    kind: Question
    start: np.ndarray | None = None  # the pose from which the motion would begin
    chunk: Chunk | None = None

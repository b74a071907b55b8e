"""The robot file."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rollwright.config.schema import Schema

Positive = Annotated[float, Field(gt=0)]
PerJoint = Positive | list[Positive]
StageName = Annotated[str, Field(min_length=1, max_length=40)]

MOTION_KEYS = (
    "options", "realtime", "max_speed", "home", "park_path", "park_speed", "home_tolerance",
    "max_tracking_error", "start", "hardware", "still_cameras", "max_observation_age_s", "teleop",
)  # fmt: skip


class ServedEnvSpec(Schema):
    """A Gymnasium env, served in place of a driver."""

    id: str | None = None
    """A registered Gymnasium id."""
    target: str | None = None
    """`module:callable` that returns the env."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """The env's keyword arguments."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.id is None) == (self.target is None):
            raise ValueError("expected exactly one of `id` and `target`")
        return self


class RobotTeleopSpec(Schema):
    """The device with which a person drives the arm."""

    type: Literal["lerobot", "keyboard", "gamepad"] | None = None
    """A built-in device."""
    target: str | None = None
    """`module:callable` that returns a teleop of your own."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """The device's keyword arguments."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.type is None) == (self.target is None):
            raise ValueError("expected exactly one of `type` and `target`")
        return self


class TlsSpec(Schema):
    """The server's identity, as PEM files."""

    cert: str
    """The certificate chain."""
    key: str
    """Its private key."""


class RobotSpec(Schema):
    """What `rollwright serve` hosts, and the limits that it keeps. Paths start from the file's folder."""

    driver: str | None = None
    """`sim-arm`, `lerobot`, or `module:Class`."""
    env: ServedEnvSpec | None = None
    """A simulated Gymnasium env, in place of `driver`. Its actions pass unchanged and unpaced."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The driver's keyword arguments."""
    hardware: bool | None = None
    """Whether the driver moves a real machine. Default: true, unless it has an `advance` method."""
    control_hz: float = Field(default=30.0, ge=1, le=1000)
    """Ticks a second. One row of a chunk runs each tick."""
    realtime: bool = True
    """False lets a simulator run as fast as it can; its episode clock then counts ticks."""
    max_speed: PerJoint | None = None
    """Action units a second, for all joints or for each. Required for a driver."""
    home: list[float | None] | None = None
    """A pose that is safe without torque. `null` marks a gripper, which keeps its command."""
    start: list[float | None] | None = None
    """The pose where episodes begin. `null` keeps a joint as it is at home. Default: `home`."""
    park_path: list[list[float | None]] = Field(default_factory=list)
    """Waypoints on the way home, and backwards to `start`. `null` leaves that joint as it is."""
    park_speed: PerJoint | None = None
    """The speed on the way home, and to `start`. Default: a third of `max_speed`."""
    home_tolerance: PerJoint = 0.05
    """How near `home` each joint must be measured before torque goes off, and `start` before an episode."""
    max_tracking_error: PerJoint = 0.3
    """A joint this far from its target for half a second is blocked: the arm holds, with a fault."""
    teleop: RobotTeleopSpec | None = None
    """A person's hand, which can take over from the policy or act alone."""
    max_chunk_age_s: Positive = 10.0
    """The longest time from an observation to the arrival of the chunk made from it."""
    max_observation_age_s: float = Field(default=0.1, ge=0, le=1)
    """How old an observation may be that was made ready ahead, so that a slow camera costs no tick."""
    still_cameras: list[str] = Field(default_factory=list)
    """Cameras whose picture may stay the same, byte for byte, without counting as frozen."""
    on_disconnect: Literal["hold", "park"] | None = None
    """What the arm does when its client is lost. Default: `hold` for hardware, `park` for a simulator."""
    between_episodes: Literal["wait", "auto"] | None = None
    """`wait` for the operator to set the scene, or restart by itself: the default with `--approve never`."""
    ask_success: bool = False
    """Ask the operator whether each episode succeeded."""
    rubric: list[StageName] = Field(default_factory=list, max_length=9)
    """The task's stages in order, the last being success. The share that is reached is the `score`."""
    reward: Literal["driver", "operator"] = "driver"
    """`operator` gives 1 for a success and 0 for all else, in place of any reward of the driver's."""
    max_episode_duration_s: Positive | None = None
    """The longest episode that a client can have."""
    min_episode_cooldown_s: float = Field(default=0.0, ge=0)
    """The shortest cooldown that a client can have."""
    save_frames: str | None = None
    """A folder for the frames sent to a reward model, with the task and the pushed scores."""
    audit_log: str | None = None
    """The file that the audit log is appended to. Default: a new one in the state folder."""
    tls: TlsSpec | None = None
    """Encrypt the link."""

    @field_validator("rubric")
    @classmethod
    def _distinct(cls, stages: list[str]) -> list[str]:
        if len({stage.strip() for stage in stages} - {""}) < len(stages):
            raise ValueError("each stage needs a name of its own")
        return stages

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.driver is None) == (self.env is None):
            raise ValueError("expected exactly one of `driver` and `env`")
        return self

"""The `connectors` key of a run."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rollwright.config.schema import Schema


class CustomSpec(Schema):
    """Your own subclass of `rollwright.connectors.Connector`."""

    type: Literal["custom"] = "custom"
    target: str
    """`module:Class`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)


class FlattenSpec(Schema):
    """Join all leaves into one float32 vector; discrete ones become one-hot."""

    type: Literal["flatten"]
    keep_cameras: bool = False
    """Leave cameras as they are, beside the key `vector`."""


class SelectSpec(Schema):
    """Keep some parts of the observation."""

    type: Literal["select"]
    keys: Annotated[list[str], Field(min_length=1)] | Annotated[dict[str, str], Field(min_length=1)]
    """Paths such as `arm/joints`, or a map from new names to paths."""


class NormalizeSpec(Schema):
    """Scale float leaves by their running mean and deviation, which only training updates."""

    type: Literal["normalize"]
    limit: float = Field(10, gt=0)
    """Clip at this many deviations."""


class FrameStackSpec(Schema):
    """Give each leaf a first axis of its last values, oldest first."""

    type: Literal["frame_stack"]
    frames: int = Field(ge=1, le=1000)


class PreviousSpec(Schema):
    """Add the keys `previous_action` and `previous_reward`."""

    type: Literal["previous"]
    action: bool = True
    reward: bool = True


class ResizeSpec(Schema):
    """Resize every camera."""

    type: Literal["resize"]
    height: int = Field(ge=5, le=8192)
    width: int = Field(ge=5, le=8192)


class ClipSpec(Schema):
    """Clip actions to the bounds of their space, and to `low` and `high`."""

    type: Literal["clip"]
    low: float | list[float] | None = None
    """For all joints or for each. Simulators that declare no bounds need it."""
    high: float | list[float] | None = None


class RescaleSpec(Schema):
    """Let the policy act from -1 to 1, and stretch that to the bounds of the space."""

    type: Literal["rescale"]


class DeltaToAbsoluteSpec(Schema):
    """Let the policy act from -1 to 1 as a move, and add it to the measured position."""

    type: Literal["delta_to_absolute"]
    position: str
    """The path of the observation's leaf that holds the position."""
    scale: Annotated[float, Field(gt=0)] | list[Annotated[float, Field(gt=0)]] = 1.0
    """The move that 1 stands for, for all joints or for each."""
    cumulative: bool = True
    """Each row of a chunk moves on from the row before; if false, from the chunk's start."""


class SmoothSpec(Schema):
    """A moving average over ticks, which carries across chunks."""

    type: Literal["smooth"]
    alpha: float = Field(0.6, gt=0, le=1)
    """The weight of the newest tick."""


class ScaleRewardSpec(Schema):
    """Multiply the rewards that the learner sees."""

    type: Literal["scale_reward"]
    factor: float


class ClipRewardSpec(Schema):
    """Clip the rewards that the learner sees to plus or minus `limit`."""

    type: Literal["clip_reward"]
    limit: float = Field(gt=0)


class GaeSpec(Schema):
    """Compute advantages here, not last, so that later pieces can change them."""

    type: Literal["gae"]


def _custom_by_target(entry: Any) -> Any:
    if isinstance(entry, dict) and ":" in str(entry.get("type")):
        raise ValueError("a connector of your own goes under `target`, not `type`")
    return {"type": "custom", **entry} if isinstance(entry, dict) and "target" in entry else entry


ObservationSpec = Annotated[
    FlattenSpec | SelectSpec | NormalizeSpec | FrameStackSpec | PreviousSpec | ResizeSpec | CustomSpec,
    Field(discriminator="type"),
    BeforeValidator(_custom_by_target),
]
ActionSpec = Annotated[
    ClipSpec | RescaleSpec | DeltaToAbsoluteSpec | SmoothSpec | CustomSpec,
    Field(discriminator="type"),
    BeforeValidator(_custom_by_target),
]
TrainingSpec = Annotated[
    ScaleRewardSpec | ClipRewardSpec | GaeSpec | CustomSpec,
    Field(discriminator="type"),
    BeforeValidator(_custom_by_target),
]


class ConnectorsSpec(Schema):
    """Transforms, each list in the order in which data passes through it."""

    observation: list[ObservationSpec] = Field(default_factory=list, max_length=100)
    """From the env to the policy."""
    action: list[ActionSpec] = Field(default_factory=list, max_length=100)
    """From the policy to the env."""
    training: list[TrainingSpec] = Field(default_factory=list, max_length=100)
    """From a rollout to the learner."""

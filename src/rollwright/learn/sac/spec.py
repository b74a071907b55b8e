"""The keys of `train` with `algorithm: sac`."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field

from rollwright.learn.data.spec import DataSpec
from rollwright.learn.spec import ActingSpec

NETWORK: dict[str, Any] = {"hidden": [128, 128, 128], "activation": "relu"}
"""The built-in network's defaults under SAC, and a correction's network."""

_BLIND_TICKS = 3000  # collected before the first update, where there are no demonstrations
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class SacSpec(ActingSpec):
    """Train the policy with SAC, or learn a correction to a policy that it can't train."""

    algorithm: Literal["sac"]
    """How the policy learns."""
    data: list[DataSpec] = Field(default_factory=list, max_length=1000)
    """Demonstrations."""
    gamma: float | None = Field(None, ge=0, lt=1)
    """The discount for each tick. The default is 0.985 with `data`, else 0.99."""
    exploration: _Positive | None = None
    """The largest deviation of the noise, as a share of half the action's range, or of `max_correction`."""
    max_correction: _Positive | Annotated[list[_Positive], Field(min_length=1)] | None = None
    """How far a frozen policy's action may be changed, in its units: half its range, or 10% on hardware."""
    critic_weight: float = Field(0.1, ge=0)
    """How much the critics count at first beside imitation, once a hand has acted. 0 only imitates."""
    pretrain_updates: int = Field(1500, ge=0)
    """Updates on `data` before the first move."""
    updates_per_step: float = Field(1.0, gt=0, le=100)
    """Updates for each tick. A learner in its own process makes up to four times as many."""
    rollout_steps: int = Field(16, ge=1, le=1_000_000)
    """Actions of each env between two sets of weights."""
    batch_size: int | None = Field(None, ge=4, le=65_536)
    """Rows in a minibatch. The default is 128, or 32 where the network sees pictures."""
    learning_rate: float = Field(1e-3, gt=0)
    critic_width: int = Field(128, ge=1, le=16_384)
    """Of each critic's two hidden layers."""
    own_process: bool | None = None
    """Learn in a process of its own while the env runs. The default is true on a robot in real time."""
    normalize_observations: bool = True
    """Scale a new network's input by the mean and deviation of the replay's rows."""

    @property
    def discount(self) -> float:
        return self.gamma if self.gamma is not None else 0.985 if self.data else 0.99

    @property
    def pretraining(self) -> int:
        return self.pretrain_updates if self.data else 0

    def updates_for(self, ticks: int) -> float:
        """Those after the pretraining that so many ticks call for."""
        blind = 0 if self.data else min(_BLIND_TICKS, self.steps // 10)
        return self.updates_per_step * max(ticks - blind, 0)

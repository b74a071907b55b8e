"""The keys of `train` with `algorithm: ppo`.

Training stops at the first action that reaches `steps`. Minibatches are of nearly equal size, and advantages
are normalised in each. The env gets a Gaussian's draw clipped, and PPO learns from the unclipped one.
Unlike rsl_rl, it has no adaptive learning rate, clipped value loss or random first episode lengths.
"""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from rollwright.learn.spec import TrainerSpec
from rollwright.policies.networks.flow.sde_spec import FlowSamplingSpec


class PpoSpec(TrainerSpec):
    """Train the policy with PPO."""

    algorithm: Literal["ppo"] = "ppo"
    """How the policy learns."""
    rollout_steps: int = Field(2048, ge=1, le=1_000_000)
    """Actions of each env between two updates."""
    batch_size: int = Field(64, ge=2)
    """Rows in a minibatch."""
    sequence_length: int = Field(32, ge=1, le=1_000_000)
    """With `policy.memory`: the most actions that a gradient reaches back through."""
    epochs: int = Field(10, ge=1, le=1000)
    """Passes over each rollout."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount, per action or chunk."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    learning_rate: float = Field(3e-4, gt=0)
    final_learning_rate: float | None = Field(None, ge=0)
    """Move the learning rate in a straight line to this. The actor's own keeps its proportion."""
    actor_learning_rate: float | None = Field(None, gt=0)
    """The actor's own. The default is `learning_rate`, or a tenth of it for a policy that imitation made."""
    critic_warmup: int | None = Field(None, ge=0)
    """Ticks that only the critic learns from. After imitation the default is `steps` / 10, up to 10,000."""
    reference_kl_coef: float = Field(0.0, ge=0)
    """The weight of a pull towards the policy that this training started from."""
    flow: FlowSamplingSpec | None = None
    """How a flow policy explores."""
    clip_range: float = Field(0.2, gt=0)
    final_clip_range: float | None = Field(None, ge=0)
    """Move the clip range in a straight line to this."""
    anneal: bool = False
    """Lower the learning rate and the clip range to 0, where they have no final value of their own."""
    noise_hold_steps: int | None = Field(None, ge=1, le=1_000_000)
    """Keep the noise the same function of the observation for so many actions, as gSDE does."""
    entropy_coef: float = Field(0.0, ge=0)
    value_coef: float = Field(0.5, ge=0)
    """The weight of the critic's mean squared error."""
    max_grad_norm: float | None = Field(0.5, gt=0)
    """Clip the gradient to this norm; null never clips."""
    max_kl: float | None = Field(None, gt=0)
    """End an update once the policy has moved this far from the one that acted."""
    normalize_rewards: bool = False
    """Scale rewards by the running deviation of the discounted return."""
    cuda_graph: bool = False
    """Replay acting and each minibatch as CUDA graphs, which saves launching their kernels one by one."""

    def actor_rate(self, imitated: bool) -> float:
        return self.actor_learning_rate or self.learning_rate / (10 if imitated else 1)

    def rate_share(self, remaining: float) -> float:
        """The factor on both learning rates. `remaining` falls from 1 to 0 over the run."""
        final = self.final_learning_rate
        return self._scheduled(1.0, None if final is None else final / self.learning_rate, remaining)

    def clip_at(self, remaining: float) -> float:
        return self._scheduled(self.clip_range, self.final_clip_range, remaining)

    def _scheduled(self, first: float, final: float | None, remaining: float) -> float:
        if final is None:
            final = 0.0 if self.anneal else first
        return final + (first - final) * remaining

    def warmup(self, imitated: bool) -> int:
        if self.critic_warmup is not None:
            return self.critic_warmup
        return min(self.steps // 10, 10_000) if imitated else 0

    @field_validator("learning_rate", "clip_range", mode="before")
    @classmethod
    def _no_zoo_schedule(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and value.startswith("lin_"):
            raise ValueError(f"for RL Zoo's lin_, write only the number, and add final_{info.field_name}: 0")
        return value

    @model_validator(mode="after")
    def _warm_up_ends(self) -> Self:
        if self.critic_warmup and self.critic_warmup >= self.steps:
            raise ValueError("critic_warmup must be less than steps, or the actor would never learn")
        return self

    @model_validator(mode="after")
    def _captures_alone(self) -> Self:
        if self.cuda_graph and self.overlap:
            raise ValueError("cuda_graph can't go with overlap, whose other thread would disturb a capture")
        return self

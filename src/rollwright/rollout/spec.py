"""The `evaluate` and `success` keys of a run."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from rollwright.config.foreign_keys import HINTS
from rollwright.config.schema import Schema


class EvaluateSpec(Schema):
    """Play fresh episodes with the deterministic policy, after any training."""

    foreign_keys = HINTS

    episodes: int = Field(10, ge=1, le=10_000_000)
    env: dict[str, Any] | None = None
    """Keys that are merged over the run's `env`, for every evaluation."""
    every: int | None = Field(None, ge=1)
    """Also evaluate after each so many steps of training, in an env of its own."""
    periodic_episodes: int | None = Field(None, ge=1, le=10_000_000)
    """Of each of those evaluations. The default is `episodes`."""
    best_by: Literal["reward", "success_rate"] = "reward"
    """The mean by which they choose the best checkpoint."""
    allow_robot: bool = False
    """Let them move a robot."""
    checkpoint: Literal["last", "best"] | None = None
    """Which one the final evaluation plays. By default the last, or of another run the one that it played."""


class SuccessSpec(Schema):
    """What makes an episode a success, in place of `info["is_success"]` or `info["success"]`."""

    info: str | None = None
    """Another key of the info."""
    min_reward: float | None = None
    """A return of at least this much."""
    when: Literal["last", "any"] = "last"
    """Whether the flag must be set on the episode's last step, or on any."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.info is not None and self.min_reward is not None:
            raise ValueError("expected only one of info and min_reward")
        if self.min_reward is not None and self.when == "any":
            raise ValueError("`when: any` is for a flag in the info; min_reward judges the whole return")
        if self.info is None and self.min_reward is None and "when" not in self.model_fields_set:
            raise ValueError("expected one of info, min_reward and when")
        return self


class Scoring(NamedTuple):
    """The keys of a run that decide an episode's numbers."""

    success: SuccessSpec | None = None
    env_statistics: bool = False


DEFAULT_SCORING = Scoring()

"""The `evaluate` and `success` keys of a run."""

from __future__ import annotations

from typing import Self

from pydantic import Field, model_validator

from rollwright.config.schema import Schema


class EvaluateSpec(Schema):
    """Play fresh episodes with the deterministic policy, after any training."""

    episodes: int = Field(10, ge=1, le=10_000_000)


class SuccessSpec(Schema):
    """What makes an episode a success, in place of `info["is_success"]` or `info["success"]`."""

    info: str | None = None
    """Another key of the last step's info."""
    min_reward: float | None = None
    """A return of at least this much."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if (self.info is None) == (self.min_reward is None):
            raise ValueError("expected exactly one of info and min_reward")
        return self

"""The `evaluate` and `success` keys of a run."""

from __future__ import annotations

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from rollwright.config.schema import Schema


class EvaluateSpec(Schema):
    """Play fresh episodes with the deterministic policy, after any training."""

    episodes: int = Field(10, ge=1, le=10_000_000)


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

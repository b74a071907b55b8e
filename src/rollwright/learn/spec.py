"""The keys of `train` that several algorithms have."""

from __future__ import annotations

from typing import Any

from pydantic import Field, field_validator

from rollwright.config.schema import Schema


class LearnerSpec(Schema):
    # Every algorithm's.

    normalize_observations: bool = False
    """Scale the network's input by its running mean and deviation."""
    checkpoint_interval_s: float = Field(60, ge=0)
    """Seconds between checkpoints; 0 writes one after each update."""
    device: str | None = Field(None, min_length=1)
    """The torch device of the network, such as `cuda`. The default is a GPU simulator's own, else the CPU."""
    tf32: bool = False
    """Let a GPU multiply matrices in TF32, as Isaac Lab's and mjlab's trainers do: faster, and less exact."""

    @field_validator("data", mode="before", check_fields=False)
    @classmethod
    def _lists_datasets(cls, data: Any) -> Any:
        if isinstance(data, str | dict) or (isinstance(data, list) and any(isinstance(d, str) for d in data)):
            raise ValueError("expected a list of datasets, such as [{run: demos}] or [{path: data/demos}]")
        return data


class ActingSpec(LearnerSpec):
    # Those of an algorithm that acts in the env.

    steps: int = Field(ge=1)
    """Env ticks in all, over all envs."""
    reward_patience: int | None = Field(None, ge=1)
    """Stop if so many episodes give no reward at all. The default is 10 on a robot, and never elsewhere."""


class TrainerSpec(ActingSpec):
    # Those of an algorithm that learns from one rollout at a time.

    overlap: bool = False
    """Collect the next rollout while learning from the last. The policy is then one update stale."""


def overlaps(spec: LearnerSpec) -> bool:
    return isinstance(spec, TrainerSpec) and spec.overlap

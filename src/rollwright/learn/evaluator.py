"""What the trainer asks of whatever evaluates its policy on the way."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from rollwright.policies.saved import Checkpoint


class Evaluation(NamedTuple):
    stats: dict[str, float]
    score: float | None
    """The best checkpoint has the highest. None where the episodes don't give one."""


class Evaluator(Protocol):
    every: int
    episodes: int
    shares_env: bool
    """Whether it plays in the training's env, which it can do only between two episodes."""

    def evaluate(self, checkpoint: Checkpoint, episodes: int) -> Evaluation: ...

"""The algorithms that `train.algorithm` can name."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from rollwright.learn.ppo.spec import PpoSpec

if TYPE_CHECKING:  # reading an experiment file loads no learner
    from rollwright.envs.interface import BatchedEnv
    from rollwright.learn.interface import Learner
    from rollwright.policies.saved import Checkpoint

TrainSpec: TypeAlias = PpoSpec
"""The `train` key of a run: the spec of any one algorithm."""


def make_learner(spec: TrainSpec, start: Checkpoint, env: BatchedEnv) -> Learner:
    """A learner that goes on from `start`: untrained, another run's result, or this run's own checkpoint."""
    match spec.algorithm:
        case "ppo":
            from rollwright.learn.ppo.learner import PpoLearner

            return PpoLearner(spec, start, env)

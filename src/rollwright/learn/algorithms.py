"""The algorithms that `train.algorithm` can name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from pydantic import BeforeValidator, Field

from rollwright.config.foreign_keys import hints_under
from rollwright.imports import require
from rollwright.learn.data.spec import DataSpec
from rollwright.learn.imitation.spec import ImitationSpec
from rollwright.learn.ppo.spec import PpoSpec
from rollwright.learn.sac.spec import SacSpec
from rollwright.learn.spec import LearnerSpec

if TYPE_CHECKING:  # reading an experiment file loads no learner
    from rollwright.envs.interface import BatchedEnv
    from rollwright.learn.interface import Learner, OfflineLearner, RunFacts
    from rollwright.policies.saved import Checkpoint

_SPECS: dict[str, type[LearnerSpec]] = {"ppo": PpoSpec, "imitation": ImitationSpec, "sac": SacSpec}
_KEYS = {name: spec.model_fields.keys() for name, spec in _SPECS.items()}
for _name, _spec in _SPECS.items():  # here, since no algorithm knows the others
    _spec.foreign_keys = hints_under(_name, _KEYS)


def _ppo_by_default(keys: Any) -> Any:
    if not isinstance(keys, dict) or "algorithm" in keys:
        return keys
    foreign = keys.keys() - _KEYS["ppo"]
    if foreign and (meant := [name for name, known in _KEYS.items() if keys.keys() <= known]):
        choices = " or ".join(f"`algorithm: {name}`" for name in meant)
        raise ValueError(f"the default algorithm, ppo, has no key {min(foreign)!r}; add {choices}")
    return {"algorithm": "ppo", **keys}


TrainSpec: TypeAlias = Annotated[
    PpoSpec | SacSpec | ImitationSpec, Field(discriminator="algorithm"), BeforeValidator(_ppo_by_default)
]
"""The `train` key of a run: the spec of any one algorithm."""


def data_of(spec: TrainSpec | None) -> Sequence[DataSpec]:
    """The datasets of any algorithm that has the key `data`."""
    return getattr(spec, "data", ())


def acts_in_env(spec: TrainSpec | None) -> bool:
    """Whether training steps the env."""
    return not (spec is None or isinstance(spec, ImitationSpec))


def make_learner(
    spec: TrainSpec, start: Checkpoint, env: BatchedEnv, run: RunFacts
) -> Learner | OfflineLearner:
    """A learner that goes on from `start`: untrained, another run's result, or this run's own checkpoint."""
    match spec:
        case PpoSpec():
            from rollwright.learn.ppo.learner import PpoLearner

            return PpoLearner(spec, start, env)
        case SacSpec():
            from rollwright.learn.sac.actors import needs_torch
            from rollwright.learn.sac.learner import SacLearner

            if needs_torch(start):
                require("torch", "train")
            return SacLearner(spec, start, env, run)
        case ImitationSpec():
            require("torch", "train")
            from rollwright.learn.imitation.learner import ImitationLearner

            return ImitationLearner(spec, start, env, run)

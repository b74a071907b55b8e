"""What PPO asks of an actor and a critic."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rollwright.connectors.connector import State
from rollwright.data.trees import Array, Tree
from rollwright.policies.interface import Policy

LOSSES = ("Losses/Policy", "Losses/Value", "Policy/Entropy", "Policy/KL", "Policy/Clip Fraction")
KL = LOSSES.index("Policy/KL")


@dataclass(frozen=True)
class Objective:
    """loss = clipped surrogate + value_coef * mean squared error - entropy_coef * entropy."""

    clip_range: float
    value_coef: float
    entropy_coef: float


class Sampler(Policy):
    """Explores for one rollout with weights that don't change, and remembers what it drew."""

    @abstractmethod
    def drawn(self) -> tuple[Tree, Array]:
        """The unclipped `{"continuous", "choices"}` as (T, N, ...), and their log-probabilities."""


class Model(Protocol):
    def sampler(self, steps: int, random: np.random.Generator) -> Sampler: ...

    def values(self, critic_inputs: Tree) -> Array:
        """(B,) for inputs of shape (B, ...)."""

    def find_gradient(self, minibatch: Tree, objective: Objective) -> Array:
        """Return the numbers of LOSSES, and keep the gradient for `descend`.

        The minibatch has `observation`, `action`, `log_prob`, `advantage` (to be normalised here), `return`,
        and `critic_observation` where the critic is privileged.
        """

    def descend(self, learning_rate: float, max_grad_norm: float | None) -> None: ...

    def get_state(self) -> State:
        """Copies, under the prefixes `network` and `optimizer`."""

    def set_state(self, state: State) -> None: ...

"""PPO's loss and optimiser on one network, which numpy_model.py and torch_model.py implement."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from rollwright.connectors.connector import State
from rollwright.data.trees import Array, Tree
from rollwright.policies.interface import ActorCritic

LOSSES = ("Losses/Policy", "Losses/Value", "Policy/Entropy", "Policy/KL", "Policy/Clip Fraction")
KL = LOSSES.index("Policy/KL")


@dataclass(frozen=True)
class Objective:
    """loss = clipped surrogate + value_coef * mean squared error - entropy_coef * entropy."""

    clip_range: float
    value_coef: float
    entropy_coef: float


class Model(Protocol):
    @property
    def network(self) -> ActorCritic: ...

    def find_gradient(self, minibatch: Tree, objective: Objective) -> Array:
        """Return the numbers of LOSSES, and keep the gradient for `descend`.

        The minibatch has `observation`, `action`, `log_prob`, `advantage` (to be normalised here), `return`,
        and `critic_observation` where the critic is privileged.
        """

    def descend(self, learning_rate: float, max_grad_norm: float | None) -> None: ...

    def get_state(self) -> State:
        """Copies, under the prefixes `network` and `optimizer`."""

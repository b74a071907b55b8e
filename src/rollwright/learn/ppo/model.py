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
    """loss = clipped surrogate + value_coef * mean squared error - entropy_coef * entropy + pull.

    The pull is reference_kl_coef * (log_prob - reference_log_prob)² / 2. On the policy's own draws its
    slope is that of their KL divergence, and it needs nothing of a distribution but log-probabilities.
    """

    clip_range: float
    value_coef: float
    entropy_coef: float
    reference_kl_coef: float = 0.0


class Model(Protocol):
    @property
    def network(self) -> ActorCritic: ...

    def find_gradient(self, minibatch: Tree, objective: Objective) -> Array:
        """Return the numbers of LOSSES, and keep the gradient for `descend`.

        The minibatch has `observation`, `action`, `log_prob`, `advantage` (to be normalised here), `return`,
        `critic_observation` where the critic is privileged, and `reference_log_prob` where there is a pull.
        """

    def descend(self, actor_rate: float, critic_rate: float, max_grad_norm: float | None) -> None:
        """One step of Adam. Its moments follow the gradient even where the learning rate is 0."""

    def get_state(self) -> State:
        """Copies, under the prefixes `network` and `optimizer`."""

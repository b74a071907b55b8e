"""What the rollout loop asks of a policy, and a learner of its network."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree


class Policy(ABC):
    """Observations in, actions out, for N slots at once. Connectors run before and after it."""

    @abstractmethod
    def act(self, observations: Tree, context: Context) -> Tree:
        """Return new arrays of shape (N, ...) in the action space, and leave the observations unchanged."""

    def require_made_for(self, signature: Mapping[str, Any]) -> None:
        """Raise a UsageError if the policy knows that it was made for other joints, units or another rate."""
        return

    def close(self) -> None:
        """Release connections and sessions."""
        return


class Sampler(Policy):
    """Explores for one rollout with weights that don't change, and remembers what it drew."""

    @abstractmethod
    def drawn(self, ticks: Array) -> tuple[Tree, Array]:
        """Its draws as (T, N, ...), in the form that its network scores, and their log-probabilities.

        `ticks` (T, N) says how many rows of each chunk ran, for a distribution that scores only those.
        """


class ActorCritic(Protocol):
    """A network that can learn. It owns its action distribution, so a learner need not know its kind."""

    def sampler(self, steps: int, random: np.random.Generator) -> Sampler:
        """The actor as it is now, for a rollout of `steps` actions."""

    def log_probs(self, inputs: Tree, action: Tree) -> Array:
        """(B,) for a sampler's draws, under the weights as they are now."""

    def values(self, critic_inputs: Tree) -> Array:
        """(B,) for inputs of shape (B, ...)."""

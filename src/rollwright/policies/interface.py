"""What the rollout loop asks of a policy."""

from __future__ import annotations

from abc import ABC, abstractmethod

from rollwright.data.context import Context
from rollwright.data.trees import Tree


class Policy(ABC):
    """Observations in, actions out, for N slots at once. Connectors run before and after it."""

    @abstractmethod
    def act(self, observations: Tree, context: Context) -> Tree:
        """Return new arrays of shape (N, ...) in the action space, and leave the observations unchanged."""

    def close(self) -> None:
        """Release connections and sessions."""
        return

"""What the rollout loop asks of a policy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from rollwright.data.context import Context
from rollwright.data.trees import Tree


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

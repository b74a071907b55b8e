"""What happened in each tick of one slot's step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rollwright.data.trees import Tree


@dataclass(frozen=True, slots=True)
class Ticks:
    """Each leaf is a numpy array with a row for each of the n ticks that ran. Nobody changes it later.

    An env that knows more than a step's own fields tell (of a chunk, a hand or a robot) gives one as
    `info["ticks"]`, once `request_ticks` has asked for it.
    """

    observations: Tree
    """The env's own, before each tick."""
    proposed: Tree
    """The policy's rows. NaN where it had none, for which a leaf of integers becomes one of floats."""
    executed: Tree
    """The rows as they ran: after any limits, or the hand's."""
    rewards: np.ndarray
    """(n,) floats that sum to the env's reward for the step. NaN where one is missing."""
    intervention: np.ndarray
    """(n,) bools: whether a hand acted in the policy's place."""
    times: np.ndarray
    """(n,) floats: when each tick began, in seconds since the epoch."""
    frame_times: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By a camera's path, (n,) floats: when each row's frame was taken. A simulator's cameras have none."""

    def __len__(self) -> int:
        return len(self.rewards)

"""The pose that the operator was shown. An approval holds only while the arm stays there."""

from __future__ import annotations

import numpy as np

from rollwright.robot.safety.limits import JointLimits
from rollwright.robot.safety.messages import Chunk, Question

STILL_S = 1.0  # an arm that has just moved may still have hands on it


class Shown:
    """Kept from a question until the first target that its answer allows.

    A powered arm may still be on its way to `target`, so anywhere between the two is where it was shown.
    """

    def __init__(
        self, now: float, kind: Question, chunk: Chunk | None, pose: np.ndarray, target: np.ndarray | None
    ) -> None:
        self.kind, self.chunk = kind, chunk
        self._since = now
        self._ends = (pose, pose if target is None else target)

    def moved(self, pose: np.ndarray, limits: JointLimits) -> str | None:
        """The name of a joint that has left. Not a gripper: a scene may be set by putting things in it."""
        outside = np.maximum(np.minimum(*self._ends) - pose, pose - np.maximum(*self._ends))
        left = (outside > limits.home_tolerance) & ~limits.grippers
        return limits.names[left.argmax()] if left.any() else None

    def is_still(self, now: float) -> bool:
        return now - self._since >= STILL_S

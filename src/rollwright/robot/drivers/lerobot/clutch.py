"""Following a leader arm that stands elsewhere than its follower."""

from __future__ import annotations

import numpy as np

_MOST_GRIPPER_GAIN = 3.0


class Clutch:
    """From where both were when it engaged, the follower moves as the leader does. Arrays have shape (A,).

    The offset between the two uses up travel. It only ever shrinks, and only as the leader moves:

    - A follower's joint that is at its limit waits there for the leader.
    - A gripper moves faster or slower than the leader's, so that both arrive at the end together.
    """

    def __init__(
        self, leader: np.ndarray, target: np.ndarray, low: np.ndarray, high: np.ndarray, grippers: np.ndarray
    ) -> None:
        self._low, self._high, self._grippers = low, high, grippers
        self._engaged_at, self._offset = leader, target - leader
        self._first_gap = np.abs(self._offset)

    def follow(self, leader: np.ndarray) -> np.ndarray:
        """The follower's target, within its limits."""
        gap = np.where(self._grippers, self._gripper_gap(leader), np.inf)
        offset = np.clip(self._offset, -gap, gap)
        target = np.clip(leader + offset, self._low, self._high)
        self._offset = np.clip(target - leader, np.minimum(offset, 0), np.maximum(offset, 0))
        return target

    def _gripper_gap(self, leader: np.ndarray) -> np.ndarray:
        """By the distance from where it engaged, not the path, so that trembling loosens no grip."""
        moved = leader - self._engaged_at
        room = np.where(moved > 0, self._high - self._engaged_at, self._engaged_at - self._low)
        room = np.maximum(room, self._first_gap / (_MOST_GRIPPER_GAIN - 1))
        used = np.divide(np.abs(moved), room, out=np.ones_like(room), where=room > 0)
        return self._first_gap * np.maximum(1 - used, 0)

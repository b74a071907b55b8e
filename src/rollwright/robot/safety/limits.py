"""A driver's joints, with the bounds that the robot file sets on their motion."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rollwright.robot.errors import RobotError

Pose = Sequence[float | None]
"""One value a joint. None leaves that joint's target as it is."""

WRONG_UNITS = 0.1  # a value outside the limits by more than this share of the range is no overshoot


@dataclass(frozen=True)
class JointLimits:
    """Arrays are float64, of shape (A,)."""

    names: Sequence[str]
    dtype: np.dtype
    """Of the targets that the driver gets."""
    low: np.ndarray
    high: np.ndarray
    step: np.ndarray
    """The furthest that a target moves in one tick."""
    park_step: np.ndarray
    home: Pose
    park_path: Sequence[Pose]
    home_tolerance: np.ndarray
    max_tracking_error: np.ndarray
    start: Pose | None = None
    """Where episodes begin, if not at home. It has None only for grippers."""
    units: Sequence[str] = ()
    """One a joint, or none."""

    @cached_property
    def grippers(self) -> np.ndarray:
        """(A,) bools."""
        return np.array([value is None for value in self.home])

    def far_outside(self, values: np.ndarray) -> np.ndarray:
        slack = WRONG_UNITS * (self.high - self.low)
        return (values < self.low - slack) | (values > self.high + slack)

    def away_from(self, goal: Pose, pose: np.ndarray) -> np.ndarray:
        """(A,) bools. A gripper is never away."""
        return (np.abs(_fill(goal, pose) - pose) > self.home_tolerance) & ~self.grippers

    def at_home(self, pose: np.ndarray | None) -> bool:
        return pose is not None and not self.away_from(self.home, pose).any()

    def way_home(self, pose: np.ndarray) -> list[np.ndarray]:
        """The waypoints from `pose`. The last is home."""
        waypoints = [*([] if self.at_home(pose) else self.park_path), self.home]
        return [pose := _fill(waypoint, pose) for waypoint in waypoints]

    def way_to_start(self, pose: np.ndarray) -> list[np.ndarray]:
        """Home first, then the start pose's way home, backwards: no other way is known to be clear."""
        way = self.way_home(pose)
        if self.start is None:
            return way
        start = _fill(self.start, way[-1])
        return [*way, *self.way_home(start)[-2::-1], start]

    def as_target(self, pose: np.ndarray) -> np.ndarray:
        """Rounded as the driver would get it."""
        return _read_only(pose.astype(self.dtype))

    def valid_pose(self, reading: Any) -> np.ndarray:
        """A driver's `position()` as our own array, or a ValueError that says what is wrong with it."""
        pose = _read_only(reading)
        if pose.shape != self.low.shape or not np.isfinite(pose).all():
            raise ValueError(f"expected {len(self.low)} finite numbers, got {reading!r:.200}")
        return pose

    def valid_target(self, given: Any) -> np.ndarray:
        """A hand's target as our own array, or a ValueError. It passes what a chunk's row would."""
        target = self.valid_pose(given)
        if (outside := self.far_outside(target)).any():
            joint = int(outside.argmax())
            raise ValueError(f"it sends {self.names[joint]} to {target[joint]:g}, {self._too_far(joint)}")
        return target

    def valid_chunk(self, actions: np.ndarray) -> np.ndarray:
        """The rows (H, A) of a chunk that may run. Any doubt refuses all of it."""
        if actions.ndim != 2 or actions.shape[1] != len(self.low):
            raise RobotError(f"the chunk has shape {actions.shape}, expected (H, {len(self.low)})", "invalid")
        rows = _read_only(actions)
        wrong = ~np.isfinite(rows) | self.far_outside(rows)
        if wrong.any():
            row, joint = np.argwhere(wrong)[0]
            value = rows[row, joint]
            raise RobotError(
                f"chunk refused: row {row} sends {self.names[joint]} to {value:g}, which is "
                + (self._too_far(joint) if np.isfinite(value) else "not a finite number (NaN or infinity)"),
                "invalid",
            )
        return rows

    def _too_far(self, joint: int) -> str:
        return f"far outside its limits [{self.low[joint]:g}, {self.high[joint]:g}]; are the units right?"


def _read_only(values: Any) -> np.ndarray:
    """A float64 copy. Snapshots share the machine's arrays, and nobody may write through one."""
    array = np.array(values, dtype=np.float64)
    array.flags.writeable = False
    return array


def _fill(pose: Pose, otherwise: np.ndarray) -> np.ndarray:
    return np.array([kept if value is None else value for value, kept in zip(pose, otherwise, strict=True)])

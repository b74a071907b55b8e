"""Where the arm's target goes next. Pure: poses in, targets out, and time counted in ticks."""

from __future__ import annotations

import numpy as np

from rollwright.robot.safety.limits import Limits, fill

BLOCKED_S = 0.5  # how long a joint may stay beyond max_tracking_error
SETTLE_S = 3.0  # how long the arm may take to be measured at home, once its target is there


class ArmFault(Exception):
    """The arm is not where it should be, and must hold."""


class Arm:
    """Every target that reaches a driver is made here, within one step of the one before."""

    def __init__(self, limits: Limits, control_hz: float) -> None:
        self.limits = limits
        self.torque: bool | None = None
        """None while unknown: an earlier server may have left the arm holding."""
        self.target = np.zeros_like(limits.low)
        """The last command. Meaningless unless `torque` is True."""
        self._hz = control_hz
        self._gripper = np.array([value is None for value in limits.home])
        self._previous = self.target
        self._route: list[np.ndarray] = []
        self._resend = False
        self._watching = False
        self._blocked_ticks = self._settling_ticks = 0

    def power(self, position: np.ndarray, held: np.ndarray | None) -> np.ndarray:
        """The target to set before torque comes on, so that nothing jumps: the measured pose, or the
        one that the motors already hold, if they are near it."""
        limits = self.limits
        if (outside := limits.far_outside(position)).any():
            joint = int(outside.argmax())
            raise ArmFault(
                f"{limits.names[joint]} is measured at {position[joint]:g}, far outside its limits "
                f"[{limits.low[joint]:g}, {limits.high[joint]:g}]; check the calibration and the units"
            )
        if held is not None:
            near = (np.abs(held - position) <= limits.max_tracking_error) | self._gripper
            position = np.where(near & ~limits.far_outside(held), held, position)
        self.target = self._previous = position.astype(limits.dtype).astype(np.float64)
        self.torque = True
        return self.target

    def follow(self, row: np.ndarray) -> tuple[np.ndarray, bool]:
        """The target for one row of a chunk, and whether a limit changed it."""
        limits = self.limits
        target = self._move(row.clip(limits.low, limits.high), limits.step)
        rounding = 1e-3 * limits.step + 1e-6 * np.abs(row)
        return target, bool((np.abs(target - row) > rounding).any())

    def head_home(self) -> None:
        limits, pose = self.limits, self.target
        self._route, self._settling_ticks = [], 0
        for waypoint in [*([] if limits.at_home(pose) else limits.park_path), limits.home]:
            pose = fill(waypoint, pose).astype(limits.dtype).astype(np.float64)
            self._route.append(pose)

    def step_home(self) -> np.ndarray | None:
        """The next target on a straight line to the next waypoint, or None once the target is home."""
        if self._resend:
            self._resend = False
            return self.target
        while self._route and (self._route[0] == self.target).all():
            del self._route[0]
        if not self._route:
            return None
        way = self._route[0] - self.target
        ticks = (np.abs(way) / self.limits.park_step).max()
        return self._move(self._route[0] if ticks <= 1 else self.target + way / ticks, self.limits.park_step)

    def arrived(self, position: np.ndarray) -> bool:
        """Whether the arm is measured at home. Called each tick after `step_home` has given None."""
        away = self.limits.away_from_home(position)
        self._settling_ticks += 1
        if away.any() and self._settling_ticks > SETTLE_S * self._hz:
            joint = int(away.argmax())
            raise ArmFault(
                f"the arm did not reach home: {self.limits.names[joint]} is at {position[joint]:g}, "
                f"further than home_tolerance ({self.limits.home_tolerance[joint]:g}) from "
                f"{self.limits.home[joint]:g}"
            )
        return not away.any()

    def watch(self, position: np.ndarray) -> None:
        """Raise if a joint is blocked. A gripper is meant to be, and a target may always back off."""
        error = np.abs(self.target - position)
        backing_off = error < np.abs(self._previous - position)
        blocked = (error > self.limits.max_tracking_error) & ~backing_off & ~self._gripper
        self._previous = self.target
        self._blocked_ticks = self._blocked_ticks + 1 if self._watching and blocked.any() else 0
        if self._blocked_ticks > BLOCKED_S * self._hz:
            joint = int(blocked.argmax())
            self._watching = False  # until it moves again, so that the operator can release and park it
            raise ArmFault(
                f"{self.limits.names[joint]} is blocked: it is at {position[joint]:g} and its target is "
                f"{self.target[joint]:g}, further than max_tracking_error "
                f"({self.limits.max_tracking_error[joint]:g})"
            )

    def doubt_command(self) -> None:
        """The last command raised. Whether or not it took, the one before is within a step of the truth."""
        self.target, self._resend = self._previous, True

    def _move(self, goal: np.ndarray, step: np.ndarray) -> np.ndarray:
        old, dtype = self.target, self.limits.dtype
        new = goal.clip(old - step, old + step).astype(dtype)
        new = np.where(
            np.abs(new - old) > step, np.nextafter(new, old.astype(dtype)), new
        )  # rounded outwards
        self._previous, self.target, self._watching = old, new.astype(np.float64), True
        return self.target

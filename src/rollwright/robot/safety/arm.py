"""Where the arm's target goes next. Pure: poses in, targets out, and time counted in ticks."""

from __future__ import annotations

import numpy as np

from rollwright.robot.safety.limits import JointLimits, Pose
from rollwright.robot.safety.messages import Command, Reading, Source

BLOCKED_S = 0.5  # how long a joint may stay beyond max_tracking_error
SETTLE_S = 3.0  # how long the arm may take to be measured at its goal, once its target is there


class ArmFault(Exception):
    """The arm is not where it should be, or would move blind, and must hold."""


class Arm:
    """Every target that reaches a driver is made here, within one step of the one before."""

    def __init__(self, limits: JointLimits, control_hz: float) -> None:
        self.limits = limits
        self.torque: bool | None = None
        """None while unknown: an earlier server may have left the arm holding."""
        self.target = np.zeros_like(limits.low)
        """The last command. Meaningless unless `torque` is True."""
        self._hz = control_hz
        self._previous = self.target
        self._route: list[np.ndarray] = []
        self._goal = "home", limits.home
        self._resend = False
        self._watching = False
        self._blocked_ticks = self._settling_ticks = 0

    def power(self, reading: Reading) -> Command:
        """The target to set before torque comes on, so that nothing jumps: the measured pose, or the
        one that the motors already hold, if they are near it."""
        limits, position, held = self.limits, _measured(reading), reading.held
        if (outside := limits.far_outside(position)).any():
            joint = int(outside.argmax())
            raise ArmFault(
                f"{limits.names[joint]} is measured at {position[joint]:g}, far outside its limits "
                f"[{limits.low[joint]:g}, {limits.high[joint]:g}]; check the calibration and the units"
            )
        if held is not None:
            near = (np.abs(held - position) <= limits.max_tracking_error) | limits.grippers
            position = np.where(near & ~limits.far_outside(held), held, position)
        self.target = self._previous = limits.as_target(position)
        self.torque = True
        return Command(self.target, Source.HOMING, torque=True)

    def unpower(self) -> Command:
        self.torque = False
        return Command(torque=False)

    def follow(self, row: np.ndarray, source: Source, proposed: np.ndarray | None) -> Command:
        """One step towards `row`, within the limits."""
        limits = self.limits
        target = self._move(row.clip(limits.low, limits.high), limits.step)
        rounding = 1e-3 * limits.step + 1e-6 * np.abs(row)
        return Command(target, source, bool((np.abs(target - row) > rounding).any()), proposed=proposed)

    def hold(self, source: Source, proposed: np.ndarray | None) -> Command:
        return Command(self.target, source, proposed=proposed)

    def head_home(self) -> None:
        self._head(self.limits.way_home(self.target), "home", self.limits.home)

    def head_to_start(self) -> None:
        if (start := self.limits.start) is None:
            self.head_home()
        else:
            self._head(self.limits.way_to_start(self.target), "start", start)

    def step_on(self, reading: Reading) -> Command | None:
        """One step on a straight line to the next waypoint. None once the arm is measured at the last."""
        if self._resend:
            self._resend = False
            return Command(self.target, Source.HOMING)
        while self._route and (self._route[0] == self.target).all():
            del self._route[0]
        if not self._route:
            return None if self._arrived(_measured(reading)) else Command()
        way, step = self._route[0] - self.target, self.limits.park_step
        ticks = (np.abs(way) / step).max()
        goal = self._route[0] if ticks <= 1 else self.target + way / ticks
        return Command(self._move(goal, step), Source.HOMING)

    def watch(self, reading: Reading) -> None:
        """Raise on an invalid pose or a blocked joint. A gripper may be blocked, and a target back off."""
        position = _measured(reading)
        if not self.torque:
            return
        error = np.abs(self.target - position)
        backing_off = error < np.abs(self._previous - position)
        blocked = (error > self.limits.max_tracking_error) & ~backing_off & ~self.limits.grippers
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

    def doubt(self, command: Command) -> None:
        """`command` raised. Whether or not it took, the target before is within a step of the truth."""
        if command.torque is not None:
            self.torque = None
        elif command.target is not None:
            self.target, self._resend = self._previous, True

    def _head(self, route: list[np.ndarray], name: str, goal: Pose) -> None:
        self._route, self._goal = [self.limits.as_target(pose) for pose in route], (name, goal)
        self._settling_ticks = 0

    def _arrived(self, position: np.ndarray) -> bool:
        name, goal = self._goal
        away = self.limits.away_from(goal, position)
        self._settling_ticks += 1
        if away.any() and self._settling_ticks > SETTLE_S * self._hz:
            joint = int(away.argmax())
            raise ArmFault(
                f"the arm did not reach {name}: {self.limits.names[joint]} is at {position[joint]:g}, "
                f"further than home_tolerance ({self.limits.home_tolerance[joint]:g}) from "
                f"{goal[joint]:g}"
            )
        return not away.any()

    def _move(self, goal: np.ndarray, step: np.ndarray) -> np.ndarray:
        old, dtype = self.target, self.limits.dtype
        new = goal.clip(old - step, old + step).astype(dtype)
        rounded_outwards = np.abs(new - old) > step
        new = np.where(rounded_outwards, np.nextafter(new, old.astype(dtype)), new)
        self._previous, self.target, self._watching = old, self.limits.as_target(new), True
        return self.target


def _measured(reading: Reading) -> np.ndarray:
    if reading.position is None:
        raise ArmFault(f"the driver's position() is invalid: {reading.error}")
    return reading.position

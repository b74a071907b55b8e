"""One LeRobot arm on a serial bus of Feetech or Dynamixel servos, with its torque in our hands.

LeRobot's `connect()` and `configure()` cut torque, which drops a raised arm, and then turn it on with
whatever target the servos last had, which makes it jump. So `connect()` is never called.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rollwright.errors import RollwrightError, UsageError

_RETRIES = 2
_RANGE_SLACK = 0.02  # of a joint's range: a resting joint may press a little past its calibration
_UNITS = {
    "degrees": ("deg", -float("inf"), float("inf")),
    "range_0_100": ("percent", 0, 100),
    "range_m100_100": ("percent", -100, 100),
}


class _SharedBus:
    """The bus as the arm's own code gets it: one call at a time, retried, and no way to turn torque on.

    The lock is held for a bus call, not for `get_observation()`, so a camera never delays the motors.
    """

    def __init__(self, bus: Any, lock: threading.RLock) -> None:
        self._bus, self._lock = bus, lock

    def __getattr__(self, name: str) -> Any:
        with self._lock:
            found = getattr(self._bus, name)
        if not callable(found):
            return found

        def locked(*args: Any, **kwargs: Any) -> Any:
            if name in ("read", "sync_read", "write"):  # some arms would fail on one bad packet
                kwargs["num_retry"] = max(kwargs.get("num_retry", 0), _RETRIES)
            with self._lock:
                return found(*args, **kwargs)

        return locked

    def enable_torque(self, *args: Any, **kwargs: Any) -> None:
        return

    @contextmanager
    def torque_disabled(self, *args: Any, **kwargs: Any) -> Iterator[None]:
        self.disable_torque(*args, **kwargs)  # already off; this also unlocks a Feetech's settings
        yield

    def disconnect(self, *args: Any, **kwargs: Any) -> None:
        with self._lock:
            self._bus.disconnect(disable_torque=False)


class ServoArm:
    """Wraps a `Robot` that has a serial `bus`. `prefix` starts its joints' names in a two-arm robot."""

    def __init__(self, robot: Any, prefix: str) -> None:
        self._robot, self._prefix, self._bus = robot, prefix, robot.bus
        self._lock = threading.RLock()
        self._configured = False
        # As HopeJR's own code has it: its arm's shoulder is another kind of servo, which may fail the
        # handshake, and is read alone. So is each servo of its hand, in LeRobot 0.6.
        shoulder = getattr(robot, "shoulder_pitch", None) if hasattr(robot, "other_motors") else None
        self._handshake = shoulder is None
        self._read_alone = self._bus.motors if getattr(self._bus, "protocol_version", 0) == 1 else [shoulder]
        robot.bus = _SharedBus(self._bus, self._lock)
        self.units = servo_units(self._bus, prefix)

    def open(self) -> None:
        """Writes nothing to the servos."""
        self._bus.connect(handshake=self._handshake)
        if not self._robot.is_calibrated:
            raise UsageError(
                f"lerobot: the arm on {self._bus.port} does not match the calibration in "
                f"{self._robot.calibration_fpath}; check the robot's `id`, or run lerobot-calibrate"
            )
        for camera in getattr(self._robot, "cameras", {}).values():
            camera.connect()

    def read(self, register: str) -> dict[str, float]:
        return {self._prefix + motor: value for motor, value in self._read(register).items()}

    def power(self) -> None:
        """Make each limp servo hold where it is. One that already holds keeps its target."""
        with self._lock:
            holding = self._read("Torque_Enable")
            limp = [motor for motor, on in holding.items() if not on]
            if not limp:
                return
            if len(limp) == len(holding) and not self._configured:
                self._robot.configure()
                self._configured = True
            # In raw steps, which LeRobot doesn't clip, and one by one: a lost sync_write goes unnoticed.
            steps = self._read("Present_Position", normalize=False)
            for motor in limp:
                self._require_readable(motor, steps[motor])
            for motor in limp:
                self._bus.write("Goal_Position", motor, steps[motor], normalize=False, num_retry=_RETRIES)
            self._bus.enable_torque(limp, num_retry=_RETRIES)

    def unpower(self) -> None:
        """One by one: LeRobot 0.6 gives up at the first servo that fails, and the later ones stay powered."""
        failures = {}
        for motor in self._bus.motors:
            try:
                self._robot.bus.disable_torque(motor, num_retry=_RETRIES)
            except (OSError, RuntimeError) as error:
                failures[self._prefix + motor] = error
        if failures:
            cause = next(iter(failures.values()))
            raise RollwrightError(f"lerobot: {', '.join(failures)} may still have torque: {cause}") from cause

    def close(self) -> None:
        """Leaves torque as it is."""
        if self._bus.is_connected:
            self._robot.bus.disconnect()
        for camera in getattr(self._robot, "cameras", {}).values():
            if camera.is_connected:
                camera.disconnect()

    def _read(self, register: str, normalize: bool = True) -> dict[str, Any]:
        bus, motors = self._robot.bus, self._bus.motors
        together = [motor for motor in motors if motor not in self._read_alone]
        values = bus.sync_read(register, together, normalize=normalize) if together else {}
        alone = [motor for motor in motors if motor not in together]
        return values | {motor: bus.read(register, motor, normalize=normalize) for motor in alone}

    def _require_readable(self, motor: str, steps: int) -> None:
        """In percent, LeRobot reads a joint past its range as at the end, and a command throws it there."""
        calibration = self._bus.calibration[motor]
        low, high = calibration.range_min, calibration.range_max
        slack = _RANGE_SLACK * (high - low)
        if self.units[self._prefix + motor][0] == "percent" and not low - slack <= steps <= high + slack:
            raise RollwrightError(
                f"lerobot: {self._prefix}{motor} is at step {steps}, outside its calibrated range of "
                f"{low} to {high}; move it inside by hand, or run lerobot-calibrate"
            )


def servo_units(bus: Any, prefix: str) -> dict[str, tuple[str, float, float]]:
    """Each joint's unit, and the range outside which LeRobot silently clips it."""
    return {prefix + name: _UNITS[motor.norm_mode.value] for name, motor in bus.motors.items()}


def servo_parts(device: Any) -> dict[str, Any]:
    """A robot's or a leader's arms, by their joints' prefix; none unless all are servos on serial buses."""
    from lerobot.motors.motors_bus import SerialMotorsBus

    two_arms = hasattr(device, "left_arm") and hasattr(device, "right_arm")
    parts = {"left_": device.left_arm, "right_": device.right_arm} if two_arms else {"": device}
    if not all(isinstance(getattr(part, "bus", None), SerialMotorsBus) for part in parts.values()):
        return {}
    features = {f"{prefix}{motor}.pos" for prefix, part in parts.items() for motor in part.bus.motors}
    return parts if features == set(device.action_features) else {}


def servo_arms(robot: Any) -> list[ServoArm]:
    return [ServoArm(part, prefix) for prefix, part in servo_parts(robot).items()]

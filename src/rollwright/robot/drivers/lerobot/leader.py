"""One LeRobot `Teleoperator` that gives joint positions: opening it, and reading it."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from rollwright.errors import RollwrightError, UsageError
from rollwright.robot.drivers.lerobot.arm import servo_parts, servo_units
from rollwright.robot.drivers.lerobot.refusals import NO_JOINTS, refuse_teleoperator

_CONVERTS_UNITS = ("openarm_mini", "bi_openarm_mini")  # their actions are not in their motors' units


class Leader:
    """A servo leader is opened without a write. LeRobot's `connect()` would cut torque before it looks at the
    calibration, and so drop the follower if the two ports were mixed up.
    """

    def __init__(self, device: Any) -> None:
        self._device, self.name = device, device.name
        for base in type(device).__mro__:  # a plugin may give a known device a name of its own
            refuse_teleoperator(getattr(base, "name", ""))
        if device.is_connected:
            raise UsageError("lerobot: the device is already connected; return it without calling connect()")
        self.joints = [key.removesuffix(".pos") for key in device.action_features if key.endswith(".pos")]
        if not self.joints:
            raise UsageError(f"lerobot: the teleoperator {self.name} is not supported: it {NO_JOINTS}")
        self._servos = servo_parts(device)
        self.units: dict[str, str] = {}
        """By joint. Empty where they are not known."""
        for prefix, part in () if self.name in _CONVERTS_UNITS else self._servos.items():
            self.units |= {joint: unit for joint, (unit, _, _) in servo_units(part.bus, prefix).items()}
        self._configured = self._lost = False

    def open(self) -> None:
        uncalibrated = UsageError(
            f"lerobot: the leader {self.name} is not calibrated, or does not match its calibration; "
            "check its `port` and `id`, or run lerobot-calibrate"
        )
        try:
            with ExitStack() as on_failure:
                on_failure.callback(self.close)
                for part in self._servos.values():
                    part.bus.connect()
                if not self._servos:
                    with _no_questions():
                        self._device.connect(calibrate=False)
                if not self._device.is_calibrated:
                    raise uncalibrated
                on_failure.pop_all()
        except EOFError:
            raise uncalibrated from None
        except (OSError, RuntimeError) as error:
            raise RollwrightError(
                f"lerobot: cannot open the leader {self.name}: {str(error).strip()}"
            ) from error

    def prepare(self) -> None:
        """Make it limp, with LeRobot's settings. One that was lost is opened anew."""
        if self._lost:
            self.close()
            self.open()
        if self._servos and not self._configured:
            self._lost = True  # if this fails
            self._device.configure()
        self._configured, self._lost = True, False

    def pose(self, joints: Sequence[str]) -> np.ndarray:
        try:
            try:
                action = self._device.get_action()
            except ConnectionError:  # some leaders would fail on one bad packet
                action = self._device.get_action()
        except Exception as error:  # a serial port's own errors have no common class
            self._lost = True
            raise RollwrightError(f"lerobot: the leader {self.name} is lost: {str(error).strip()}") from error
        pose = np.array([action.get(f"{joint}.pos", np.nan) for joint in joints], np.float64)
        if not np.isfinite(pose).all():
            unknown = joints[int(np.isfinite(pose).argmin())]
            raise RollwrightError(f"lerobot: the leader {self.name} gives no position for {unknown}")
        return pose

    def close(self) -> None:
        powered, self._configured = self._configured and not self._lost, False  # a trigger may be a spring
        with ExitStack() as each:
            for part in self._servos.values():
                if part.bus.is_connected:
                    each.callback(part.bus.disconnect, disable_torque=powered)
        if not self._servos and self._device.is_connected:
            self._device.disconnect()


@contextmanager
def _no_questions() -> Iterator[None]:
    """A device that calibrates whatever it is told gets an EOFError from `input()`, and doesn't wait."""
    stdin, sys.stdin = sys.stdin, io.StringIO()
    try:
        yield
    finally:
        sys.stdin = stdin

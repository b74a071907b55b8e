"""The `lerobot` driver: a LeRobot `Robot` whose actions are joint positions."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.errors import RollwrightError, UsageError, did_you_mean
from rollwright.robot.drivers.lerobot.arm import servo_arms
from rollwright.robot.drivers.lerobot.config import make_robot
from rollwright.robot.drivers.lerobot.refusals import refuse_unfit

_SAME_POSE, _STILL, _ROUNDING = 0.05, 0.01, 0.001  # of a joint's range


class LeRobotDriver:
    """`limits` maps each joint to [low, high] in the robot's own units: LeRobot publishes none.

    Feetech and Dynamixel arms are opened without a write to their servos. Any other robot has only its
    own `connect()` and `disconnect()`, and needs `safe_to_connect`: the user's word that it neither
    moves nor drops when it connects, holds its last target, and raises when its link is lost.
    Its pose is read with `get_observation()`, cameras included, so ticks wait for every such call.

    `robot` may also be a `module:function` that returns a `Robot` that is not yet connected.
    """

    def __init__(
        self,
        robot: Mapping[str, Any] | str,
        limits: Mapping[str, Sequence[float]] | None = None,
        safe_to_connect: bool = False,
    ) -> None:
        self._robot = make_robot(robot)
        if self._robot.is_connected:
            _disarm_destructors(self._robot)
            raise UsageError("lerobot: the robot is already connected; return it without calling connect()")
        self.joint_names = _joint_names(self._robot)
        self._arms = servo_arms(self._robot)
        refuse_unfit(self._robot.name, _parts(self._robot), servos=bool(self._arms))
        if not self._arms and safe_to_connect is not True:
            raise UsageError(
                f"lerobot: {self._robot.name} has no Feetech or Dynamixel bus, so only its own connect() can "
                "open it, and that may change torque; if it neither moves nor drops the arm, and the arm "
                "holds its last target and raises when its link is lost, set `safe_to_connect: true`"
            )
        known = {name: unit for arm in self._arms for name, unit in arm.units.items()}
        if known:
            self.units = [known[name][0] for name in self.joint_names]
        self.action_space = _action_space(self.joint_names, limits, known)
        self._extras = _extra_leaves(self._robot)
        position = spaces.Box(-np.inf, np.inf, (len(self.joint_names),))
        self.observation_space = spaces.Dict({"position": position, **self._extras})
        self._turn = nullcontext() if self._arms else threading.Lock()  # a servo arm locks its own bus
        self._powered = False
        self._open()

    def observe(self) -> dict[str, np.ndarray]:
        features = self._features()
        extras = {name: np.array(features[name], leaf.dtype) for name, leaf in self._extras.items()}
        return {"position": self._joints(features), **extras}

    def position(self) -> np.ndarray:
        return self._read("Present_Position") if self._arms else self._joints(self._features())

    def held_target(self) -> np.ndarray | None:
        """The targets that powered servos still hold, and where limp ones lie; None if all are limp."""
        if not self._arms or not (holding := self._read("Torque_Enable")).any():
            return None
        return np.where(holding, self._read("Goal_Position"), self.position())

    def command(self, target: np.ndarray) -> None:
        """Sends nothing while torque is off, when some servos would take a target as torque-on."""
        if np.shape(target) != self.action_space.shape or not np.isfinite(target).all():
            raise ValueError(f"expected {len(self.joint_names)} finite joint targets, got {target}")
        if self._powered:
            action = {
                f"{name}.pos": float(value) for name, value in zip(self.joint_names, target, strict=True)
            }
            with self._turn:
                sent = self._robot.send_action(dict(action))  # a copy, since a robot may clip in place
            if sent is not None:
                self._check_sent(action, sent)

    def set_torque(self, on: bool) -> None:
        if on:
            if self._arms:
                self._power_servos()
            self._powered = True
            return
        self._powered = False
        with ExitStack() as each:  # a fault in one arm doesn't keep the other powered
            for arm in self._arms:
                each.callback(arm.unpower)

    def close(self) -> None:
        self._powered = False
        with ExitStack() as each:
            for arm in self._arms:
                each.callback(arm.close)
        if not self._arms and self._robot.is_connected:
            for part in _parts(self._robot).values():
                del part.disconnect
            self._robot.disconnect()

    def _open(self) -> None:
        _disarm_destructors(self._robot)
        try:
            with ExitStack() as on_failure:
                for arm in self._arms:
                    on_failure.callback(arm.close)
                    arm.open()
                if not self._arms:
                    self._robot.connect(calibrate=False)
                if not self._robot.is_calibrated:
                    raise UsageError(f"lerobot: {self._robot.name} is not calibrated; run lerobot-calibrate")
                self._check_same_units()
                on_failure.pop_all()
        except (OSError, RuntimeError) as error:
            raise RollwrightError(f"lerobot: cannot open {self._robot.name}: {str(error).strip()}") from error

    def _power_servos(self) -> None:
        """This takes a while, and the server's next target will start from the pose that it saw before."""
        before = self.position()
        for arm in self._arms:
            arm.power()
        moved = np.abs(self.position() - before) > _STILL * (self.action_space.high - self.action_space.low)
        if moved.any():
            raise RollwrightError(
                f"lerobot: {self.joint_names[moved.argmax()]} moved while torque came on; it now holds there"
            )

    def _check_sent(self, action: Mapping[str, float], sent: Mapping[str, Any]) -> None:
        """The server's next target starts from this one, so the motors must have been given no other."""
        rounding = _ROUNDING * (self.action_space.high - self.action_space.low)
        for (key, target), allowed in zip(action.items(), rounding, strict=True):
            if not abs(float(sent.get(key, math.nan)) - target) <= allowed:
                raise RollwrightError(
                    f"lerobot: {self._robot.name} was given {target:g} for {key} and says that it sent "
                    f"{sent.get(key, 'nothing')}; turn its own clipping off, or keep `limits` within it"
                )

    def _check_same_units(self) -> None:
        """`position()` reads the bus, and `command()` goes through the robot, which might convert units."""
        reported, measured = self.observe()["position"], self.position()
        allowed = _SAME_POSE * (self.action_space.high - self.action_space.low)
        if not (np.abs(reported - measured) <= allowed).all():
            raise UsageError(
                f"lerobot: {self._robot.name} reports the pose {reported} and its motors {measured}; "
                "keep the arm still, or write a driver for a robot that converts its units"
            )

    def _features(self) -> Mapping[str, Any]:
        with self._turn:
            return self._robot.get_observation()

    def _joints(self, features: Mapping[str, Any]) -> np.ndarray:
        return np.array([features[f"{name}.pos"] for name in self.joint_names], np.float32)

    def _read(self, register: str) -> np.ndarray:
        values = {name: value for arm in self._arms for name, value in arm.read(register).items()}
        return np.array([values[name] for name in self.joint_names], np.float32)


def _parts(robot: Any) -> dict[str, Any]:
    """The robot and each of its arms, by the prefix of their keys in a robot file."""
    sides = [side for side in ("left_arm", "right_arm") if hasattr(robot, side)]
    return {"": robot, **{f"{side}_config.": getattr(robot, side) for side in sides}}


def _disarm_destructors(robot: Any) -> None:
    """A `Robot` disconnects when it is collected, also at exit with the arm raised and holding."""
    for part in _parts(robot).values():
        part.disconnect = lambda: None
        if hasattr(getattr(part, "config", None), "disable_torque_on_disconnect"):
            part.config.disable_torque_on_disconnect = False


def _joint_names(robot: Any) -> list[str]:
    features = list(robot.action_features)
    others = [name for name in features if not (name.endswith(".pos") and name in robot.observation_features)]
    if others or not features:
        raise UsageError(
            f"lerobot: {robot.name} has actions that are not measured joint positions ({', '.join(others)}), "
            "so repeating a target would not hold it still"
        )
    return [name.removesuffix(".pos") for name in features]


def _extra_leaves(robot: Any) -> dict[str, spaces.Box]:
    """RGB cameras and other readings, under LeRobot's names. Depth maps have no stated dtype."""
    for part in _parts(robot).values():
        for name, camera in getattr(part, "cameras", {}).items():
            if getattr(camera, "color_mode", "rgb") != "rgb":
                raise UsageError(f"lerobot: camera {name!r} must have `color_mode: rgb`")
    leaves: dict[str, spaces.Box] = {}
    for name, feature in robot.observation_features.items():
        if name == "position":
            raise UsageError("lerobot: `position` names the joints in an observation; rename that camera")
        if isinstance(feature, tuple) and feature[2:] == (3,):
            leaves[name] = spaces.Box(0, 255, feature, np.uint8)
        elif feature is float and name not in robot.action_features:
            leaves[name] = spaces.Box(-np.inf, np.inf, ())
    return leaves


def _action_space(joints: list[str], limits: Any, units: Mapping[str, tuple]) -> spaces.Box:
    limits = limits if isinstance(limits, Mapping) else {}
    for name in limits:
        if name not in joints:
            raise UsageError(f"lerobot: `limits` has no joint {name!r}{did_you_mean(str(name), joints)}")
    if missing := [name for name in joints if name not in limits]:
        raise UsageError(
            f"lerobot: `limits` must map each joint to [low, high]; it lacks {', '.join(missing)}"
        )
    for name, pair in limits.items():
        numbers = isinstance(pair, list | tuple) and all(
            type(x) in (int, float) and abs(x) < 1e9 for x in pair
        )
        if not (numbers and len(pair) == 2 and pair[0] < pair[1]):
            raise UsageError(f"lerobot: `limits.{name}` must be finite [low, high], got {pair!r}")
        unit, lowest, highest = units.get(name, ("", -math.inf, math.inf))
        if pair[0] < lowest or pair[1] > highest:
            hint = "; for degrees, set `use_degrees: true` if the robot has that key" if lowest else ""
            raise UsageError(
                f"lerobot: `limits.{name}` is in {unit}, from {lowest} to {highest}; got {pair}{hint}"
            )
    low, high = np.array([limits[name] for name in joints], np.float32).T
    return spaces.Box(low, high)

"""A robot file, read and fitted to the driver or env that it names."""

from __future__ import annotations

import hashlib
import inspect
import json
import ssl
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rollwright.config.document import read_document
from rollwright.data.layout import Layout
from rollwright.envs.gym.single import is_hardware
from rollwright.envs.teleop import Teleop, make_teleop
from rollwright.errors import UsageError, did_you_mean
from rollwright.imports import find_modules_in, import_target
from rollwright.robot.config.spec import MOTION_KEYS, RobotSpec
from rollwright.robot.drivers.interface import Driver
from rollwright.robot.drivers.teleop_arm import TeleopArm
from rollwright.robot.safety.limits import JointLimits, Pose
from rollwright.robot.safety.messages import Approve, SafetyRules

_BUILT_IN = {
    "sim-arm": "rollwright.robot.drivers.sim_arm.driver:SimArm",
    "lerobot": "rollwright.robot.drivers.lerobot.driver:LeRobotDriver",
}
_TELEOPS = {
    "lerobot": "rollwright.robot.drivers.lerobot.teleop:LeRobotTeleop",
    "keyboard": "rollwright.robot.operator.jog:Keyboard",
    "gamepad": "rollwright.robot.operator.jog:Gamepad",
}
_METHODS = ("observe", "position", "command", "set_torque", "close")
_KEPT: list[Driver] = []  # a collected driver's __del__ may cut torque, so none is ever let go


class RobotFile:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.document = read_document(path)
        self.spec = spec = self.document.validate(RobotSpec)
        for key in MOTION_KEYS if spec.env else ():
            if key in spec.model_fields_set:
                raise self.error(key, "applies to a driver only; a served env's actions pass unchanged")
        if spec.driver and spec.max_speed is None:
            raise self.error("max_speed", "required for a driver, in action units a second")
        if spec.teleop and spec.teleop.type and not spec.realtime:
            raise self.error("realtime", "must be true for a teleop that a person drives")
        find_modules_in(self.path.parent)

    def error(self, key: str, message: str) -> UsageError:
        return self.document.error((key,), message)

    def beside(self, name: str) -> Path:
        return self.path.parent / Path(name).expanduser()

    def is_hardware(self, driver: object) -> bool:
        """Of a driver or its class."""
        return not hasattr(driver, "advance") if self.spec.hardware is None else self.spec.hardware

    def advances(self, driver: Driver) -> bool:
        """On hardware, a method named `advance` could move anything. `sim-arm` may play hardware."""
        return hasattr(driver, "advance") and (not self.is_hardware(driver) or self.spec.driver == "sim-arm")

    def kind_warning(self, driver: object) -> str | None:
        """What to say where only a method's name makes a robot count as a simulator."""
        if self.spec.hardware is not None or self.spec.driver == "sim-arm" or self.is_hardware(driver):
            return None
        return (
            "the driver counts as a simulator, which needs no token or approval, because it has an `advance` "
            "method; set `hardware: true` in the robot file for a real machine, or else `hardware: false`"
        )

    def names(self, hardware: bool) -> list[str]:
        """What identifies the robot. Editing, renaming or moving files doesn't make hardware another robot.

        Stops are stored under these names, so a release that changed one would lift a stop.
        """
        if not hardware:
            return [str(self.path)]
        driver = self.spec.driver or ""
        module = None if driver in _BUILT_IN else sys.modules.get(driver.partition(":")[0])
        sources: list[str | None] = [getattr(module, "__file__", None)]  # two folders' arm.py differ
        if sources[0] and (file := Path(sources[0])).is_file():
            sources.append(hashlib.sha256(file.read_bytes()).hexdigest())
        named = (json.dumps([driver, source, self.spec.options], sort_keys=True) for source in sources)
        return [str(self.path), *named]

    def tls_pair(self) -> tuple[bytes, bytes]:
        """The private key and the certificate chain."""
        assert self.spec.tls is not None
        key, cert = self.beside(self.spec.tls.key), self.beside(self.spec.tls.cert)
        try:
            pair = key.read_bytes(), cert.read_bytes()
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
        except ssl.SSLError:
            raise self.error("tls", "expected a PEM certificate and its unencrypted key") from None
        except OSError as error:
            raise self.error("tls", f"cannot read {error.filename}: {error.strerror}") from None
        return pair

    def driver_factory(self) -> Callable[..., Driver]:
        name = self.spec.driver or ""
        if name not in _BUILT_IN and ":" not in name:
            expected = f"expected {', '.join(_BUILT_IN)} or module:Class, got {name!r}"
            raise self.error("driver", expected + did_you_mean(name, _BUILT_IN))
        return self._import(("driver",), _BUILT_IN.get(name, name), ("options",), self.spec.options)

    def build_driver(self) -> Driver:
        driver = self.driver_factory()(**self.spec.options)
        _KEPT.append(driver)
        if missing := [name for name in _METHODS if not callable(getattr(driver, name, None))]:
            raise self.error("driver", f"the driver has no {'(), '.join(missing)}()")
        if not self.spec.realtime and (self.is_hardware(driver) or not self.advances(driver)):
            raise self.error("realtime", "only a simulator (a driver with `advance`) can turn it off")
        if not isinstance(getattr(driver, "observation_space", None), spaces.Dict):
            raise self.error("driver", "the driver's observation_space must be a Dict")
        Layout(driver.observation_space, "observation")
        box = getattr(driver, "action_space", None)
        if not isinstance(box, spaces.Box) or len(box.shape) != 1 or np.dtype(box.dtype).kind != "f":
            raise self.error("driver", "the driver's action_space must be a float Box of shape (A,)")
        if not (np.isfinite(box.low) & np.isfinite(box.high) & (box.low < box.high)).all():
            message = (
                f"the driver's joint limits must be finite, with low below high; got {box.low} to {box.high}"
            )
            raise self.error("driver", message)
        return driver

    def build_teleop(self, arm: TeleopArm) -> Teleop | None:
        if (spec := self.spec.teleop) is None:
            return None
        try:
            return make_teleop(_TELEOPS[spec.type] if spec.type else spec.target or "", spec.kwargs, arm=arm)
        except (UsageError, ValueError) as error:
            raise self.error("teleop", str(error)) from None

    def build_env(self) -> gymnasium.Env:
        spec = self.spec.env
        assert spec is not None
        if spec.target:
            env = self._import(("env", "target"), spec.target, ("env", "kwargs"), spec.kwargs)(**spec.kwargs)
        else:
            try:
                env = gymnasium.make(spec.id or "", **spec.kwargs)
            except (gymnasium.error.Error, TypeError) as error:
                raise self.error("env", str(error)) from None
        if not isinstance(env, gymnasium.Env):
            raise self.document.error(("env", "target"), f"gave a {type(env).__name__}, not a Gymnasium env")
        if is_hardware(env):
            env.close()
            raise self.error(
                "env",
                "this env says that it is hardware, and a served env has no speed limit, homing or approval; "
                "serve the machine through a `driver`",
            )
        Layout(env.observation_space, "observation")
        Layout(env.action_space, "action")
        return env

    def joints(self, driver: Driver) -> tuple[list[str], list[str]]:
        """The joints' names, and their units if the driver has any."""
        count = driver.action_space.shape[0]
        names, units = getattr(driver, "joint_names", None), getattr(driver, "units", None)
        names = [f"joint_{index}" for index in range(count)] if names is None else list(map(str, names))
        units = [] if units is None else [units] * count if isinstance(units, str) else list(map(str, units))
        if len(names) != count or len(units) not in (0, count):
            message = f"the driver has {count} joints, but {len(names)} joint_names and {len(units)} units"
            raise self.error("driver", message)
        return names, units

    def limits(self, driver: Driver) -> JointLimits:
        """Without `home`, which only `check` allows, every joint counts as a gripper."""
        spec, box = self.spec, driver.action_space
        count = box.shape[0]

        def per_joint(key: str) -> np.ndarray:
            value = getattr(spec, key)
            if isinstance(value, list) and len(value) != count:
                raise self.error(key, f"expected one number, or {count}: one a joint; got {len(value)}")
            return np.broadcast_to(np.array(value, dtype=np.float64), count)

        def pose(keys: tuple, values: Pose) -> Pose:
            if len(values) != count:
                raise self.document.error(keys, f"expected {count} values, one a joint; got {len(values)}")
            for joint, (value, low, high) in enumerate(zip(values, box.low, box.high, strict=True)):
                if value is not None and not low <= low.dtype.type(value) <= high:
                    raise self.document.error(
                        (*keys, joint), f"outside the joint's limits [{low:g}, {high:g}]"
                    )
            return values

        speed = per_joint("max_speed")
        park_speed = speed / 3 if spec.park_speed is None else per_joint("park_speed")
        if (park_speed > speed).any():
            raise self.error("park_speed", "must not be above max_speed")
        home = [None] * count if spec.home is None else pose(("home",), spec.home)
        park_path = [pose(("park_path", index), point) for index, point in enumerate(spec.park_path)]
        start: Pose | None = None
        if spec.start is not None:
            given = zip(pose(("start",), spec.start), home, strict=True)
            start = [at_home if value is None else value for value, at_home in given]
        points = [home, start or home, *park_path]
        parked = np.array([[value is not None for value in point] for point in points]).any(axis=0)
        grain = np.spacing(np.maximum(np.abs(box.low), np.abs(box.high)))
        if (park_speed / spec.control_hz < 2 * grain)[parked].any():  # parking would never end
            key = "max_speed" if spec.park_speed is None else "park_speed"
            raise self.error(key, f"too slow: one tick's step is lost in {box.dtype} targets")
        if spec.home is not None and all(value is None for value in spec.home):
            raise self.error("home", "every joint is null, so torque would go off in any pose")
        tolerance = per_joint("home_tolerance")
        for joint, value in enumerate(home):
            if value is not None and tolerance[joint] >= max(value - box.low[joint], box.high[joint] - value):
                message = f"covers all of joint {joint}'s range, so torque would go off in any pose"
                raise self.error("home_tolerance", message)
        names, units = self.joints(driver)
        return JointLimits(
            names=names,
            units=units,
            dtype=np.dtype(box.dtype),
            low=box.low.astype(np.float64),
            high=box.high.astype(np.float64),
            step=speed / spec.control_hz,
            park_step=park_speed / spec.control_hz,
            home=home,
            start=start,
            park_path=park_path,
            home_tolerance=tolerance,
            max_tracking_error=per_joint("max_tracking_error"),
        )

    def rules(self, limits: JointLimits | None, hardware: bool, approve: Approve | None) -> SafetyRules:
        spec = self.spec
        approve = approve or ("first" if hardware else "never")
        return SafetyRules(
            limits=limits,
            control_hz=spec.control_hz,
            hardware=hardware,
            paced=spec.driver is not None and spec.realtime,
            approve=approve,
            wait_for_scene=(spec.between_episodes or ("auto" if approve == "never" else "wait")) == "wait",
            ask_success=spec.ask_success,
            park_on_disconnect=(spec.on_disconnect or ("hold" if hardware else "park")) == "park",
            max_chunk_age_s=spec.max_chunk_age_s,
            max_duration_s=spec.max_episode_duration_s,
            min_cooldown_s=spec.min_episode_cooldown_s,
            teleop=spec.teleop is not None,
            rubric=tuple(spec.rubric),
            operator_reward=spec.reward == "operator",
        )

    def _import(self, keys: tuple, target: str, argument_keys: tuple, arguments: dict[str, Any]) -> Any:
        try:
            factory = import_target(target)
        except UsageError as error:
            raise self.document.error(keys, str(error)) from None
        try:
            signature = inspect.signature(factory)
        except ValueError:  # a compiled class
            return factory
        try:
            signature.bind(**arguments)
        except TypeError as error:
            unknown = [key for key in arguments if key not in signature.parameters][:1]
            hint = did_you_mean(unknown[0], signature.parameters) if unknown else ""
            raise self.document.error((*argument_keys, *unknown), f"{target}: {error}{hint}") from None
        return factory

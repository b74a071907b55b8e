"""A LeRobot `Robot`, not yet connected, from the `robot` option of a robot file."""

from __future__ import annotations

import difflib
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from rollwright.errors import UsageError, did_you_mean
from rollwright.imports import import_target
from rollwright.robot.drivers.lerobot.refusals import refuse_type


def make_robot(robot: Mapping[str, Any] | str) -> Any:
    """`robot` holds the keys of LeRobot's `--robot.*` flags, or names a function that returns a `Robot`."""
    try:
        import draccus
        from lerobot.motors.motors_bus import SerialMotorsBus  # noqa: F401 (missing up to LeRobot 0.4.3)
        from lerobot.robots import Robot, RobotConfig, make_robot_from_config
        from lerobot.utils.import_utils import register_third_party_plugins
    except ImportError as error:
        raise UsageError(
            f"LeRobot is not installed, or too old ({error}); with Python 3.12 or later run: "
            "pip install --upgrade 'lerobot[feetech]' (or the extra for your motors)"
        ) from error
    if isinstance(robot, str):
        if not isinstance(made := import_target(robot)(), Robot):
            raise UsageError(f"lerobot: {robot} returned a {type(made).__name__}, expected a LeRobot `Robot`")
        return made
    if not isinstance(robot, Mapping) or not isinstance(robot.get("type"), str):
        raise UsageError("lerobot: `robot` must have a `type`, such as {type: so101_follower, port: ...}")
    kind = robot["type"]
    refuse_type(kind, kind)  # before its libraries are asked for
    register_third_party_plugins()
    _import_configs("lerobot.cameras", lambda: False)
    failures = _import_configs("lerobot.robots", lambda: kind in RobotConfig.get_known_choices(), like=kind)
    known = sorted(RobotConfig.get_known_choices())
    if kind not in known:
        hint = did_you_mean(kind, known) or f"; expected one of: {', '.join(known)}{failures}"
        raise UsageError(f"lerobot: unknown robot type {kind!r}{hint}")
    try:
        return make_robot_from_config(draccus.decode(RobotConfig, dict(robot)))
    except (draccus.utils.DraccusException, ValueError, ImportError) as error:
        causes = [error, error.__cause__] if error.__cause__ else [error]
        raise UsageError(f"lerobot: `robot` is refused: {': '.join(map(str, causes))}") from error


def _import_configs(package: str, enough: Callable[[], bool], like: str = "") -> str:
    """Import modules, nearest name first, for the `type` that each registers. Returns the failures."""
    names = [module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__)]
    failures = ""
    for name in difflib.get_close_matches(like[:200], names, n=len(names), cutoff=0):
        if enough():
            break
        try:
            importlib.import_module(f"{package}.{name}")
        except ImportError as error:  # another device's libraries need not be installed
            failures += f"; {name} can't be loaded: {error}"
    return failures

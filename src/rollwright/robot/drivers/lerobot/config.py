"""A LeRobot `Robot` or `Teleoperator`, not yet connected, from its keys in a robot file."""

from __future__ import annotations

import difflib
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from rollwright.errors import UsageError, did_you_mean
from rollwright.imports import import_target
from rollwright.robot.drivers.lerobot.refusals import refuse_teleoperator, refuse_type


def make_robot(robot: Mapping[str, Any] | str) -> Any:
    """`robot` holds the keys of LeRobot's `--robot.*` flags, or names a function that returns a `Robot`."""
    return _make("robot", robot, "Robot", "so101_follower", lambda kind: refuse_type(kind, kind))


def make_teleoperator(device: Mapping[str, Any] | str) -> Any:
    """Likewise, from the keys of the `--teleop.*` flags."""
    return _make("device", device, "Teleoperator", "so101_leader", refuse_teleoperator)


def _make(
    key: str, given: Mapping[str, Any] | str, family: str, example: str, refuse: Callable[[str], None]
) -> Any:
    noun = family.lower()
    try:
        import draccus
        from lerobot.motors.motors_bus import SerialMotorsBus  # noqa: F401 (missing up to LeRobot 0.4.3)
        from lerobot.utils.import_utils import register_third_party_plugins

        package = importlib.import_module(f"lerobot.{noun}s")
    except ImportError as error:
        raise UsageError(
            f"LeRobot is not installed, or too old ({error}); with Python 3.12 or later run: "
            "pip install --upgrade 'lerobot[feetech]' (or the extra for your motors)"
        ) from error
    if isinstance(given, str):
        if not isinstance(made := import_target(given)(), getattr(package, family)):
            raise UsageError(
                f"lerobot: {given} returned a {type(made).__name__}, expected a LeRobot `{family}`"
            )
        return made
    if not isinstance(given, Mapping) or not isinstance(given.get("type"), str):
        raise UsageError(f"lerobot: `{key}` must have a `type`, such as {{type: {example}, port: ...}}")
    kind, config = given["type"], getattr(package, f"{family}Config")
    refuse(kind)  # before its libraries are asked for
    register_third_party_plugins()
    if family == "Robot":
        _import_configs("lerobot.cameras", lambda: False)
    failures = _import_configs(package.__name__, lambda: kind in config.get_known_choices(), like=kind)
    known = sorted(config.get_known_choices())
    if kind not in known:
        hint = did_you_mean(kind, known) or f"; expected one of: {', '.join(known)}{failures}"
        raise UsageError(f"lerobot: unknown {noun} type {kind!r}{hint}")
    try:
        return getattr(package, f"make_{noun}_from_config")(draccus.decode(config, dict(given)))
    except (draccus.utils.DraccusException, ValueError, ImportError) as error:
        causes = [error, error.__cause__] if error.__cause__ else [error]
        raise UsageError(f"lerobot: `{key}` is refused: {': '.join(map(str, causes))}") from error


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

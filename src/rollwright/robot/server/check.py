"""`rollwright check` on a robot file. It reads the arm, and never commands it or changes its torque."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rollwright.config.document import Document
from rollwright.errors import RollwrightError, UsageError

if TYPE_CHECKING:
    from rollwright.robot.config.robot_file import RobotFile
    from rollwright.robot.safety.limits import JointLimits

_MAX_RADIANS = 20  # three turns


def is_robot_file(document: Document) -> bool:
    data = document.data
    return (
        "runs" not in data
        and "shared" not in data
        and ("driver" in data or "env" in data or "max_speed" in data)
    )


def check_robot_file(path: Path) -> list[str]:
    """The lines to print. The driver is built in a child process, which ends without running exit hooks:
    a driver's `close` or `__del__` could drop an arm that an earlier server left holding."""
    with tempfile.TemporaryDirectory() as folder:
        verdict = Path(folder) / "verdict.json"
        command = [sys.executable, "-P", "-m", __name__, os.fspath(path), str(verdict)]
        code = subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode
        if not verdict.exists():
            raise RollwrightError(f"the driver or env of {path} failed (exit code {code})")
        found = json.loads(verdict.read_text())
    if "error" in found:
        raise (UsageError if found["usage"] else RollwrightError)(found["error"])
    return found["lines"]


def _inspect(path: Path) -> list[str]:
    from rollwright.data.layout import describe
    from rollwright.robot.config.robot_file import RobotFile

    file = RobotFile(path)
    if file.spec.tls:
        file.tls_pair()
    if file.spec.env is None:
        return _inspect_driver(file)
    env = file.build_env()
    env.close()
    spaces = [f"observation: {describe(env.observation_space)}", f"action: {describe(env.action_space)}"]
    return [f"served env: {file.spec.env.id or file.spec.env.target}", *spaces, f"{path} is ok"]


def _inspect_driver(file: RobotFile) -> list[str]:
    from rollwright.data.layout import describe
    from rollwright.robot.server.backends import DriverBackend, explain
    from rollwright.robot.server.state_folder import Latch

    spec = file.spec
    if file.is_hardware(file.driver_factory()) and Latch(file.names(True)).claimed():
        raise UsageError("a `rollwright serve` has this robot open; end it first")
    driver = file.build_driver()
    hardware, limits = file.is_hardware(driver), file.limits(driver)
    rules = file.rules(limits, hardware, None)
    try:
        pose = limits.valid_pose(driver.position())
    except Exception as error:
        raise RollwrightError(f"the driver's position() is invalid: {explain(error)}") from None
    DriverBackend(driver, limits, file).capture()()
    names, units = file.joints(driver)
    width = max(5, *map(len, names))
    lines = [
        f"driver: {spec.driver} ({'hardware' if hardware else 'simulator'}) at {rules.control_hz:g} Hz",
        f"observation: {describe(driver.observation_space)}",
        f"{'joint':<{width}} {'measured':>10} {'home':>10} {'low':>10} {'high':>10}  unit",
    ]
    for joint, name in enumerate(names):
        home = limits.home[joint]
        shown = "--" if spec.home is None else "gripper" if home is None else f"{home:.4g}"
        bounds = f"{limits.low[joint]:>10.4g} {limits.high[joint]:>10.4g}  {units[joint] if units else '--'}"
        lines.append(f"{name:<{width}} {pose[joint]:>10.4g} {shown:>10} {bounds}")
    measured = ", ".join(f"{value:.4f}".rstrip("0").rstrip(".") for value in pose.round(4) + 0.0)
    lines.append(f"measured pose: [{measured}]")
    if limits.start is not None:
        start = ", ".join("null" if value is None else f"{value:g}" for value in limits.start)
        way = "by park_path, backwards" if limits.park_path else "in a straight line"
        lines.append(f"episodes begin at [{start}], reached from home {way}")
    if spec.teleop:
        lines.append(f"teleop: {spec.teleop.type or spec.teleop.target} (built, and not read)")
    if warning := file.kind_warning(driver):
        lines.append(f"warning: {warning}")
    if limits.far_outside(pose).any():
        lines.append("warning: that is far outside the limits, so the server will not turn torque on")
    if spec.home is None:
        lines.append("`home` is not set, and `serve` needs it: rest the arm where it is safe without torque,")
        lines.append("check again, and copy that pose, with null for each gripper")
    else:
        lines.append(f"the arm is {'at' if limits.at_home(pose) else 'NOT at'} home")
    lines += [f"warning: {doubt}" for doubt in _doubts(limits, spec.model_fields_set)]
    if who := Latch(file.names(hardware)).read():
        lines.append(f"the robot was stopped by {who}, and stays so until `rollwright release`")
    return lines


def _doubts(limits: JointLimits, given: set[str]) -> Iterator[str]:
    joints = ~limits.grippers
    ranges = (limits.high - limits.low)[joints]
    if (limits.max_tracking_error < limits.step)[joints].any():
        yield "max_tracking_error is below one tick's step, so fast motion will count as blocked"
    if (limits.home_tolerance[joints] > ranges / 10).any():
        yield "home_tolerance is over a tenth of a joint's range, and torque may go off that far from home"
    for key in ("home_tolerance", "max_tracking_error"):
        if key not in given and (ranges > _MAX_RADIANS).any():
            yield f"the default of {key} suits radians, and these limits look like other units; set it"


def _child(path: str, verdict: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a KeyboardInterrupt would unwind through the driver
    try:
        try:
            found: dict[str, object] = {"lines": _inspect(Path(path))}
        except RollwrightError as error:
            found = {"error": str(error), "usage": isinstance(error, UsageError)}
        Path(verdict).write_text(json.dumps(found))
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(0 if Path(verdict).exists() else 1)


if __name__ == "__main__":
    _child(*sys.argv[1:])

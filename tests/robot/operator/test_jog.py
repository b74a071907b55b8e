import time

import numpy as np
import pytest

from rollwright.errors import UsageError
from rollwright.robot.config.robot_file import RobotFile
from rollwright.robot.drivers.teleop_arm import TeleopArm
from rollwright.robot.operator.jog import FRESH_S
from tests.robot.logged_arm import HZ, SETTINGS, STEP, LoggedArm
from tests.robot.servers import write_robot_file

TARGET = np.array([0.5, -0.99, 7])


def keyboard(folder, **kwargs):
    file = RobotFile(write_robot_file(folder, {**SETTINGS, "teleop": {"type": "keyboard", "kwargs": kwargs}}))
    return file.build_teleop(TeleopArm(LoggedArm, file.limits(LoggedArm), HZ, lambda: TARGET))


def test_a_jog_steps_from_the_last_target_within_the_limits_only_while_engaged_and_fresh(tmp_path):
    jog, axes = keyboard(tmp_path, speed=0.5), np.array([0.5, -1, 0])
    jog.hold(axes, since=time.monotonic() + 600)
    assert jog.read(None, None) is None
    jog.engage(True)
    assert jog.read(None, None) == pytest.approx([0.5 + STEP / 4, -1, 7])
    jog.hold(axes, since=time.monotonic() - 1.01 * FRESH_S)
    assert (jog.read(None, None) == TARGET).all()


@pytest.mark.parametrize("speed", [0, 1.5, "fast", True])
def test_a_speed_that_is_no_share_of_max_speed_is_refused(tmp_path, speed):
    with pytest.raises(UsageError, match=r"(?s)robot\.yaml.*share of max_speed"):
        keyboard(tmp_path, speed=speed)

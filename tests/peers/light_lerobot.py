"""LeRobot as the tests' environment can load it, in their process or in a server's."""

import importlib.util
import sys
from unittest.mock import MagicMock

from rollwright.robot.drivers.lerobot.driver import LeRobotDriver


def load_lerobot():
    """LeRobot's robots never compute with the torch that they import, so a stand-in saves gigabytes."""
    if "torch" not in sys.modules and importlib.util.find_spec("torch") is None:
        classes = {name: type(name, (), {}) for name in ("Tensor", "dtype", "device")}
        sys.modules["torch"] = MagicMock(**classes, __spec__=MagicMock())
    from lerobot.motors.motors_bus import SerialMotorsBus

    SerialMotorsBus.default_timeout = 1000  # ms: our servos share a busy CPU


class Driver(LeRobotDriver):
    def __init__(self, **options):
        load_lerobot()
        super().__init__(**options)

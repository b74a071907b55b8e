"""What a teleop is given, if its constructor has the parameter `arm`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rollwright.robot.drivers.interface import Driver
from rollwright.robot.safety.limits import JointLimits


@dataclass(frozen=True)
class TeleopArm:
    """The arm that it drives."""

    driver: Driver
    limits: JointLimits
    control_hz: float
    target: Callable[[], np.ndarray]
    """The last command, (A,). A clutch starts here: from the measured pose, a gripper would drop its load."""
    in_trial: Callable[[], bool] = lambda: False
    """Whether the episode is a trial's. A person is told so; a script has to ask."""

"""A remote robot as an environment: the server, its console and the client."""

from typing import TYPE_CHECKING

from rollwright.lazy import on_first_use
from rollwright.robot.refusal import RobotError

__all__ = ["Driver", "RemoteEnv", "RobotError", "SimArmEnv"]

if TYPE_CHECKING:
    from rollwright.robot.driver import Driver
    from rollwright.robot.drivers.sim_arm_env import SimArmEnv
    from rollwright.robot.env import RemoteEnv
else:  # gRPC and MuJoCo are extras
    __getattr__ = on_first_use(__name__, Driver="driver", RemoteEnv="env", SimArmEnv="drivers.sim_arm_env")

"""A remote robot as an environment: the server, its console and the client."""

from typing import TYPE_CHECKING

from rollwright.lazy import on_first_use
from rollwright.robot.errors import RobotError

__all__ = ["Driver", "RemoteEnv", "RobotError", "ScriptedOperator", "SimArmEnv"]

if TYPE_CHECKING:
    from rollwright.robot.client.env import RemoteEnv
    from rollwright.robot.drivers.interface import Driver
    from rollwright.robot.drivers.sim_arm.env import SimArmEnv
    from rollwright.robot.drivers.sim_arm.scripted.operator import ScriptedOperator
else:  # gRPC and MuJoCo are extras
    __getattr__ = on_first_use(
        __name__,
        Driver="drivers.interface",
        RemoteEnv="client.env",
        ScriptedOperator="drivers.sim_arm.scripted.operator",
        SimArmEnv="drivers.sim_arm.env",
    )

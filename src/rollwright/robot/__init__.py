"""A remote robot as an environment: the server, its console and the client."""

from typing import TYPE_CHECKING

from rollwright.robot.refusal import RobotError

__all__ = ["Driver", "RemoteEnv", "RobotError"]

if TYPE_CHECKING:
    from rollwright.robot.driver import Driver
    from rollwright.robot.env import RemoteEnv
else:

    def __getattr__(name: str) -> object:  # gRPC loads on first use
        if name == "RemoteEnv":
            from rollwright.robot.env import RemoteEnv

            return RemoteEnv
        if name == "Driver":
            from rollwright.robot.driver import Driver

            return Driver
        raise AttributeError(f"module 'rollwright.robot' has no attribute {name!r}")

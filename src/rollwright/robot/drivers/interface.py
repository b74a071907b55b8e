"""What the server asks of a robot. It owns homing, limits and the clock, so a driver stays short."""

from __future__ import annotations

from typing import Any, Protocol

import gymnasium
import numpy as np


class Driver(Protocol):
    """Built with the robot file's `options`. Building one must move nothing and leave torque as it is.

    `observe` is always called on one thread of its own, maybe while another method runs, and also
    between episodes. All the others are called on the control thread, and must return within a tick;
    `set_torque` may take 10 s. The rate falls if `command` takes over three quarters of a tick.
    A simulator must lock its state against `observe`.

    Optional members:

    - `joint_names: list[str]`, and `units: str | list[str]`, for the console and the handshake.
    - `reset(seed: int | None)`: set the scene for an episode. Called before torque comes on.
    - `outcome() -> (reward, success)`: called once in each tick of an episode's clock, also while the arm
      waits for the policy. Success ends the episode.
    - `info() -> dict`: plain values, read after `outcome`, for the next observation's info. A `score`
      from 0 to 1 in it gives partial credit, and `stage` names that.
    - `held_target() -> np.ndarray | None`: the target that motors still hold for an earlier server, or
      None if they are limp. Motion resumes from it, so that a sagging arm does not dip.
    - `advance(dt: float)`: let `dt` seconds pass. Having it makes the driver a simulator, unless the
      robot file says `hardware: true`; it is then never called.
    """

    observation_space: gymnasium.spaces.Dict
    """uint8 (H, W, 3) leaves are RGB cameras."""
    action_space: gymnasium.spaces.Box
    """Absolute targets, of shape (A,). The bounds are the joint limits, and must be finite."""

    def observe(self) -> dict[str, Any]:
        """New arrays in the observation space. May be slow or hang."""

    def position(self) -> np.ndarray:
        """The measured pose, in the action's coordinates. If it is unknown, raise: never guess."""

    def command(self, target: np.ndarray) -> None:
        """Go to `target` and hold it until the next call. Also called just before torque comes on.

        Raise rather than clip it: the server's next target starts from this one.
        """

    def set_torque(self, on: bool) -> None:
        """Power the motors, or let them go limp."""

    def close(self) -> None:
        """Release the device. May cut torque, so it is called only where that is safe."""

"""What the driver asks of a task, which brings its own MuJoCo model of the arm and the scene."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

JOINTS = ("base", "shoulder", "elbow", "gripper")


class Task(Protocol):
    """The model has one position servo for each joint. The driver's lock is held in all but `draw`."""

    model: Any
    data: Any
    joint_names: list[str]
    leaves: dict[str, spaces.Space]
    """The observation's leaves, beside `position` and `image`."""

    def position(self) -> np.ndarray:
        """The measured joints, as float32."""

    def set_pose(self, pose: np.ndarray | float) -> None:
        """Write the arms' part of `qpos`."""

    def set_scene(self, random: np.random.Generator) -> None:
        """Begin an episode, and leave the arms where they are."""

    def advanced(self, dt: float) -> None:
        """`dt` seconds have just been simulated."""

    def observe(self) -> dict[str, np.ndarray]:
        """A new array for each of `leaves`."""

    def outcome(self) -> tuple[float, bool]:
        """The reward and the success."""

    def info(self) -> dict[str, bool]:
        """The stages that this episode has reached."""

    def shapes(self) -> np.ndarray:
        """A copy of all that `draw` needs, so that drawing holds up no tick."""

    def draw(self, shapes: np.ndarray) -> np.ndarray:
        """The camera's picture, uint8 (H, W, 3)."""

"""The `sim-arm` driver: MuJoCo arms with position servos, and a task for them."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.errors import UsageError
from rollwright.imports import require
from rollwright.robot.drivers.sim_arm.pick.task import Pick, Scene
from rollwright.robot.drivers.sim_arm.reach.task import Reach
from rollwright.robot.drivers.sim_arm.task import JOINTS, Task

MAX_IMAGE_SIDE = 2048
_MAX_SUBSTEP_S = 0.005
_NEAR_HOME = 0.1  # rad
_LIMIT_GIVE = 0.1  # rad: a falling arm presses this far, at most, into its stops


class SimArm:
    """Starts folded at its home, which is all zeros, with torque off.

    `image_size` is the camera's (height, width). Any thread may call any method.

    Beside `position` and `image`, `reach` observes `distance` and `to_target`, from tip to ball in metres.
    With `object_positions`, `pick` observes `objects`: x, y and z of the cube, and then of the bowl.
    """

    def __init__(
        self,
        arms: int = 1,
        camera: bool = True,
        image_size: Sequence[int] = (96, 128),
        *,
        task: str = "reach",
        object_positions: bool = False,
    ) -> None:
        _check_options(arms, camera, image_size)
        self._task = _make_task(task, arms, image_size, object_positions)
        self._mujoco = require("mujoco", "sim")
        self._model, self._data = self._task.model, self._task.data
        self._lock = threading.Lock()
        self._random = np.random.default_rng()
        self._observes_image = camera

        self.joint_names = self._task.joint_names
        self.units = ["rad"] * len(self.joint_names)
        low, high = self._model.actuator_ctrlrange.T.astype(np.float32)
        self.action_space = spaces.Box(low, high)
        leaves = {"position": spaces.Box(low - _LIMIT_GIVE, high + _LIMIT_GIVE), **self._task.leaves}
        if camera:
            leaves["image"] = spaces.Box(0, 255, (*image_size, 3), np.uint8)
        self.observation_space = spaces.Dict(leaves)
        self.set_torque(False)
        self.reset()

    def observe(self) -> dict[str, np.ndarray]:
        with self._lock:
            observation = {"position": self._task.position(), **self._task.observe()}
            shapes = self._task.shapes() if self._observes_image else None
        if shapes is not None:
            observation["image"] = self._task.draw(shapes)
        return observation

    def position(self) -> np.ndarray:
        with self._lock:
            return self._task.position()

    def command(self, target: np.ndarray) -> None:
        """Like a real servo, this keeps a target given without torque, and pulls to it at torque-on."""
        if np.shape(target) != self.action_space.shape or not np.isfinite(target).all():
            raise ValueError(f"expected {len(self.joint_names)} finite joint targets, got {target}")
        with self._lock:
            self._data.ctrl[:] = target

    def set_torque(self, on: bool) -> None:
        limp = int(self._mujoco.mjtDisableBit.mjDSBL_ACTUATION)
        with self._lock:
            self._powered = on
            flags = self._model.opt.disableflags
            self._model.opt.disableflags = flags & ~limp if on else flags | limp

    def close(self) -> None:
        self.set_torque(False)

    def reset(self, seed: int | None = None) -> None:
        """Set a new scene. Arms that rest at home go exactly there, so that a seed decides the episode.

        Anywhere else they stay as they are: homing is the server's job.
        """
        away = np.abs(self.position().reshape(-1, len(JOINTS))[:, :-1]).max()  # grippers aside
        if not self._powered and away < _NEAR_HOME:
            self.teleport()
        with self._lock:
            if seed is not None:
                self._random = np.random.default_rng(seed)
            self._task.set_scene(self._random)
            self._mujoco.mj_kinematics(self._model, self._data)

    def outcome(self) -> tuple[float, bool]:
        with self._lock:
            return self._task.outcome()

    def info(self) -> dict[str, bool]:
        """The task's stages, each true from when this episode reached it."""
        with self._lock:
            return self._task.info()

    def scene(self) -> Scene:
        """For the scripted operator's eyes."""
        if not isinstance(self._task, Pick):
            raise UsageError("sim-arm: the scripted operator knows only `task: pick`")
        with self._lock:
            return self._task.scene()

    def advance(self, dt: float) -> None:
        substeps = math.ceil(dt / _MAX_SUBSTEP_S)
        if substeps <= 0:
            return
        with self._lock:
            self._model.opt.timestep = dt / substeps
            self._mujoco.mj_step(self._model, self._data, substeps)
            self._mujoco.mj_kinematics(self._model, self._data)  # a step leaves the geoms one substep behind
            self._task.advanced(dt)

    def render(self) -> np.ndarray:
        """The camera's picture, whether or not it is part of the observation."""
        with self._lock:
            shapes = self._task.shapes()
        return self._task.draw(shapes)

    def teleport(self, pose: np.ndarray | float = 0.0) -> None:
        """Put the arms in a pose, by default home, at rest and in no time."""
        with self._lock:
            data = self._data
            kept = data.qpos.copy(), data.mocap_pos.copy(), data.ctrl.copy()
            self._mujoco.mj_resetData(self._model, data)
            data.qpos[:], data.mocap_pos[:], data.ctrl[:] = kept
            self._task.set_pose(pose)
            self._mujoco.mj_kinematics(self._model, data)


def _make_task(name: Any, arms: int, image_size: Sequence[int], object_positions: Any) -> Task:
    if not isinstance(object_positions, bool):
        raise UsageError(f"sim-arm: `object_positions` must be true or false, got {object_positions!r}")
    if name == "reach":
        if object_positions:
            raise UsageError("sim-arm: `object_positions` must be false for `reach`, which has `to_target`")
        return Reach(arms, image_size)
    if name == "pick":
        if arms != 1:
            raise UsageError(f"sim-arm: `arms` must be 1 for `pick`, got {arms}")
        return Pick(image_size, object_positions)
    raise UsageError(f"sim-arm: `task` must be reach or pick, got {name!r}")


def _check_options(arms: Any, camera: Any, image_size: Any) -> None:
    if type(arms) is not int or arms not in (1, 2):
        raise UsageError(f"sim-arm: `arms` must be 1 or 2, got {arms!r}")
    if not isinstance(camera, bool):
        raise UsageError(f"sim-arm: `camera` must be true or false, got {camera!r}")
    sides = image_size if isinstance(image_size, list | tuple) else ()
    if len(sides) != 2 or not all(type(side) is int and 16 <= side <= MAX_IMAGE_SIDE for side in sides):
        raise UsageError(
            f"sim-arm: `image_size` must be [height, width] from 16 to {MAX_IMAGE_SIDE}, got {image_size!r}"
        )

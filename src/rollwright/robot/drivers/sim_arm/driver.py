"""The `sim-arm` driver: one or two MuJoCo arms, each of which must bring its red tip to a green ball."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.errors import UsageError
from rollwright.imports import require
from rollwright.robot.drivers.sim_arm.camera import TOWARDS_CAMERA, CapsuleCamera
from rollwright.robot.drivers.sim_arm.model import JOINTS, arm_prefixes, arm_xml

SUCCESS_DISTANCE_M = 0.05
MAX_IMAGE_SIDE = 2048
_MAX_SUBSTEP_S = 0.005
_NEAR_HOME = 0.1  # rad
_LIMIT_GIVE = 0.1  # rad: a falling arm presses this far, at most, into its stops
# A target is where the tip would be in a pose from this range, so it can always be reached.
_TARGET_LOW, _TARGET_HIGH = (-0.6, 1.0, 0.9, 0.0), (0.6, 1.7, 1.6, 0.0)


class SimArm:
    """Starts folded at its home, which is all zeros, with torque off.

    `image_size` is the camera's (height, width). Any thread may call any method.
    """

    def __init__(self, arms: int = 1, camera: bool = True, image_size: Sequence[int] = (96, 128)) -> None:
        _check_options(arms, camera, image_size)
        self._mujoco = require("mujoco", "sim")
        self._model = self._mujoco.MjModel.from_xml_string(arm_xml(arms))
        self._data = self._mujoco.MjData(self._model)
        self._lock = threading.Lock()
        self._tips = np.array([self._model.geom(f"{prefix}tip").id for prefix in arm_prefixes(arms)])
        self._random = np.random.default_rng()
        self._camera = CapsuleCamera(image_size[0], image_size[1], (0.12, 0, 0.36), 0.45 + 0.45 * arms)
        self._observes_image = camera

        self.joint_names = [prefix + joint for prefix in arm_prefixes(arms) for joint in JOINTS]
        self.units = ["rad"] * len(self.joint_names)
        low, high = self._model.jnt_range.T.astype(np.float32)
        self.action_space = spaces.Box(low, high)
        leaves: dict[str, spaces.Space] = {
            "position": spaces.Box(low - _LIMIT_GIVE, high + _LIMIT_GIVE),
            "to_target": spaces.Box(-1, 1, (3 * arms,)),
            "distance": spaces.Box(0, 1, (arms,)),
        }
        if camera:
            leaves["image"] = spaces.Box(0, 255, (*image_size, 3), np.uint8)
        self.observation_space = spaces.Dict(leaves)
        self.set_torque(False)
        self.reset()

    def observe(self) -> dict[str, np.ndarray]:
        with self._lock:
            position, offsets = self._data.qpos.astype(np.float32), self._offsets()
            ends = self._capsule_ends() if self._observes_image else None
        observation = {
            "position": position,
            "to_target": offsets.ravel().astype(np.float32),
            "distance": np.linalg.norm(offsets, axis=1).astype(np.float32),
        }
        if ends is not None:
            observation["image"] = self._draw(ends)
        return observation

    def position(self) -> np.ndarray:
        with self._lock:
            return self._data.qpos.astype(np.float32)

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
        """Place new targets. Arms that rest at home go exactly there, so that a seed decides the episode.

        Anywhere else they stay as they are: homing is the server's job.
        """
        away = np.abs(self.position().reshape(-1, len(JOINTS))[:, :-1]).max()  # grippers aside
        if not self._powered and away < _NEAR_HOME:
            self.teleport()
        with self._lock:
            if seed is not None:
                self._random = np.random.default_rng(seed)
            pose = self._data.qpos.copy()
            arms = len(self._tips)
            self._data.qpos[:] = self._random.uniform(_TARGET_LOW * arms, _TARGET_HIGH * arms)
            self._mujoco.mj_kinematics(self._model, self._data)
            self._data.mocap_pos[:] = self._data.geom_xpos[self._tips]
            self._data.qpos[:] = pose
            self._mujoco.mj_kinematics(self._model, self._data)

    def outcome(self) -> tuple[float, bool]:
        """Minus the mean distance in metres from tip to target, and whether every tip is there."""
        with self._lock:
            distances = [math.hypot(*offset) for offset in self._offsets().tolist()]
        return -sum(distances) / len(distances), max(distances) < SUCCESS_DISTANCE_M

    def advance(self, dt: float) -> None:
        substeps = math.ceil(dt / _MAX_SUBSTEP_S)
        if substeps <= 0:
            return
        with self._lock:
            self._model.opt.timestep = dt / substeps
            self._mujoco.mj_step(self._model, self._data, substeps)
            self._mujoco.mj_kinematics(self._model, self._data)  # a step leaves the geoms one substep behind

    def render(self) -> np.ndarray:
        """The camera's picture, whether or not it is part of the observation."""
        with self._lock:
            ends = self._capsule_ends()
        return self._draw(ends)

    def teleport(self, pose: np.ndarray | float = 0.0) -> None:
        """Put the arms in a pose, by default home, at rest and in no time."""
        with self._lock:
            balls, targets = self._data.mocap_pos.copy(), self._data.ctrl.copy()
            self._mujoco.mj_resetData(self._model, self._data)
            self._data.qpos[:], self._data.mocap_pos[:], self._data.ctrl[:] = pose, balls, targets
            self._mujoco.mj_kinematics(self._model, self._data)

    def _offsets(self) -> np.ndarray:
        return self._data.mocap_pos - self._data.geom_xpos[self._tips]

    def _capsule_ends(self) -> np.ndarray:
        """(G, 2, 3). A capsule lies along its frame's z axis; a sphere is one of length zero."""
        half = self._data.geom_xmat[:, 2::3] * self._model.geom_size[:, 1:2]
        return np.stack([self._data.geom_xpos - half, self._data.geom_xpos + half], axis=1)

    def _draw(self, ends: np.ndarray) -> np.ndarray:
        ends[self._tips] += 0.05 * TOWARDS_CAMERA  # the same pixels, but a tip inside its ball still shows
        return self._camera.draw(ends, self._model.geom_size[:, 0], 255 * self._model.geom_rgba[:, :3])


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

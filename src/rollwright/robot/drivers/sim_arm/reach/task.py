"""One or two arms, each of which must bring its red tip to a green ball."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from rollwright.imports import require
from rollwright.robot.drivers.sim_arm.reach.camera import TOWARDS_CAMERA, CapsuleCamera
from rollwright.robot.drivers.sim_arm.reach.model import arm_prefixes, arm_xml
from rollwright.robot.drivers.sim_arm.task import JOINTS

SUCCESS_DISTANCE_M = 0.05
# A target is where the tip would be in a pose from this range, so it can always be reached.
_TARGET_LOW, _TARGET_HIGH = (-0.6, 1.0, 0.9, 0.0), (0.6, 1.7, 1.6, 0.0)


class Reach:
    def __init__(self, arms: int, image_size: Sequence[int]) -> None:
        self._mujoco = require("mujoco", "sim")
        self.model = self._mujoco.MjModel.from_xml_string(arm_xml(arms))
        self.data = self._mujoco.MjData(self.model)
        self.joint_names = [prefix + joint for prefix in arm_prefixes(arms) for joint in JOINTS]
        self.leaves: dict[str, spaces.Space] = {
            "to_target": spaces.Box(-1, 1, (3 * arms,)),
            "distance": spaces.Box(0, 1, (arms,)),
        }
        self._tips = np.array([self.model.geom(f"{prefix}tip").id for prefix in arm_prefixes(arms)])
        self._camera = CapsuleCamera(image_size[0], image_size[1], (0.12, 0, 0.36), 0.45 + 0.45 * arms)

    def position(self) -> np.ndarray:
        return self.data.qpos.astype(np.float32)

    def set_pose(self, pose: np.ndarray | float) -> None:
        self.data.qpos[:] = pose

    def set_scene(self, random: np.random.Generator) -> None:
        pose, arms = self.data.qpos.copy(), len(self._tips)
        self.set_pose(random.uniform(_TARGET_LOW * arms, _TARGET_HIGH * arms))
        self._mujoco.mj_kinematics(self.model, self.data)
        self.data.mocap_pos[:] = self.data.geom_xpos[self._tips]
        self.set_pose(pose)

    def advanced(self, dt: float) -> None:
        pass

    def observe(self) -> dict[str, np.ndarray]:
        offsets = self._offsets()
        return {
            "to_target": offsets.ravel().astype(np.float32),
            "distance": np.linalg.norm(offsets, axis=1).astype(np.float32),
        }

    def outcome(self) -> tuple[float, bool]:
        """Minus the mean distance in metres from tip to target, and whether every tip is there."""
        distances = [math.hypot(*offset) for offset in self._offsets().tolist()]
        return -sum(distances) / len(distances), max(distances) < SUCCESS_DISTANCE_M

    def info(self) -> dict[str, bool]:
        return {}

    def shapes(self) -> np.ndarray:
        """Capsules' ends, (G, 2, 3). A capsule lies along its frame's z axis; a sphere has length zero."""
        half = self.data.geom_xmat[:, 2::3] * self.model.geom_size[:, 1:2]
        return np.stack([self.data.geom_xpos - half, self.data.geom_xpos + half], axis=1)

    def draw(self, shapes: np.ndarray) -> np.ndarray:
        shapes[self._tips] += 0.05 * TOWARDS_CAMERA  # the same pixels, but a tip inside its ball still shows
        return self._camera.draw(shapes, self.model.geom_size[:, 0], 255 * self.model.geom_rgba[:, :3])

    def _offsets(self) -> np.ndarray:
        return self.data.mocap_pos - self.data.geom_xpos[self._tips]

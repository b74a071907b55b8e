"""One arm, which must put a red cube in a blue bowl."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from rollwright.imports import require
from rollwright.robot.drivers.sim_arm.pick.camera import BOXES, PolygonCamera
from rollwright.robot.drivers.sim_arm.pick.model import (
    BOWL_FOOT_RADIUS,
    BOWL_HEIGHT,
    BOWL_RIM_RADIUS,
    CUBE_HALF,
    JAW_TRAVEL,
    OPEN,
    pick_xml,
)
from rollwright.robot.drivers.sim_arm.task import JOINTS

STAGES = ("grasped", "lifted", "placed")
LIFTED_M = BOWL_HEIGHT + CUBE_HALF  # the height of the centre of a cube that clears the rim
_REST_S, _REST_M_PER_S, _REST_RAD_PER_S = 0.3, 0.01, 0.5
# Bearing in radians and distance in metres from the base. The nearest two leave room for an open hand.
_CUBE_LOW, _CUBE_HIGH = (-0.65, 0.24), (-0.1, 0.35)
_BOWL_LOW, _BOWL_HIGH = (0.42, 0.26), (0.7, 0.33)
_CUBE_TURN = 0.4  # rad, either way from facing the base
_ARM, _CUBE = slice(0, 6), slice(6, None)  # of qpos and qvel; the arm's six are joints, wrist and jaws
_GRIPPER_RAD_PER_M = OPEN / JAW_TRAVEL


@dataclass(frozen=True)
class Scene:
    """What a person beside the arm would see. Points are x, y and z in metres."""

    seed: int
    """Drawn for each episode, from the episode's seed."""
    time_s: float
    """Simulated, since the scene was set."""
    grip: np.ndarray
    """The point between the jaws."""
    pose: np.ndarray
    """The measured joints."""
    cube: np.ndarray
    bowl: np.ndarray
    held: bool
    carried: bool
    """Held over the bowl, at any time in this episode."""
    delivered: bool
    """Carried, and now in the bowl."""


class Pick:
    def __init__(self, image_size: Sequence[int], object_positions: bool) -> None:
        mujoco = require("mujoco", "sim")
        self.model = model = mujoco.MjModel.from_xml_string(pick_xml())
        self.data = mujoco.MjData(model)
        self.joint_names = list(JOINTS)
        self.leaves: dict[str, spaces.Space] = {}
        if object_positions:
            self.leaves["objects"] = spaces.Box(-np.inf, np.inf, (6,))
        self._cube, self._palm = model.geom("cube").id, model.geom("palm").id
        self._jaws = {model.geom("left_jaw").id, model.geom("right_jaw").id}
        self._boxes = boxes = np.array([model.geom(name).id for name in BOXES])
        colours = 255 * model.geom_rgba[boxes, :3]
        self._camera = PolygonCamera(image_size[0], image_size[1], model.geom_size[boxes], colours)
        self._begin(seed=0)

    def _begin(self, seed: int) -> None:
        self._seed, self._held, self._carried = seed, False, False
        self._time_s = self._rested_s = 0.0
        self._stages = dict.fromkeys(STAGES, False)

    def position(self) -> np.ndarray:
        base, shoulder, elbow, _, jaw, _ = self.data.qpos[_ARM].tolist()
        return np.array([base, shoulder, elbow, jaw * _GRIPPER_RAD_PER_M], np.float32)

    def set_pose(self, pose: np.ndarray | float) -> None:
        base, shoulder, elbow, gripper = np.broadcast_to(pose, len(JOINTS)).tolist()
        jaw = gripper / _GRIPPER_RAD_PER_M
        self.data.qpos[_ARM] = base, shoulder, elbow, elbow - shoulder, jaw, jaw

    def set_scene(self, random: np.random.Generator) -> None:
        bearing, distance = random.uniform(_CUBE_LOW, _CUBE_HIGH)
        half_turn = (bearing + random.uniform(-_CUBE_TURN, _CUBE_TURN)) / 2
        turn = math.cos(half_turn), 0, 0, math.sin(half_turn)
        self.data.qpos[_CUBE] = distance * math.cos(bearing), distance * math.sin(bearing), CUBE_HALF, *turn
        self.data.qvel[_CUBE] = 0
        bearing, distance = random.uniform(_BOWL_LOW, _BOWL_HIGH)
        self.data.mocap_pos[0] = distance * math.cos(bearing), distance * math.sin(bearing), 0
        self._begin(seed=int(random.integers(2**63)))

    def advanced(self, dt: float) -> None:
        data = self.data
        touching = {geom for pair in data.contact.geom.tolist() if self._cube in pair for geom in pair}
        height = float(data.geom_xpos[self._cube, 2])
        # Both jaws also touch a cube that they push from the side, or stand on.
        around = data.qpos[4] > 0.8 * CUBE_HALF and data.site_xpos[0, 2] - height < 1.6 * CUBE_HALF
        self._held = bool(self._jaws <= touching and around)
        self._carried |= self._held and self._from_bowl() < BOWL_RIM_RADIUS
        speeds = data.qvel[_CUBE].tolist()
        still = math.hypot(*speeds[:3]) < _REST_M_PER_S and math.hypot(*speeds[3:]) < _REST_RAD_PER_S
        let_go = self._jaws.isdisjoint(touching) and self._palm not in touching
        self._rested_s = self._rested_s + dt if still and let_go and self._delivered() else 0.0
        self._time_s += dt
        self._stages["grasped"] |= self._held
        self._stages["lifted"] |= self._held and height > LIFTED_M
        self._stages["placed"] |= self.outcome()[1]

    def observe(self) -> dict[str, np.ndarray]:
        if not self.leaves:
            return {}
        points = self.data.geom_xpos[self._cube], self.data.mocap_pos[0]
        return {"objects": np.concatenate(points, dtype=np.float32)}

    def outcome(self) -> tuple[float, bool]:
        """1 and true once a carried cube has lain in the bowl, still and untouched, for a moment."""
        success = self._rested_s > _REST_S - 1e-6  # a sum of ticks may round down
        return float(success), success

    def info(self) -> dict[str, bool]:
        return dict(self._stages)

    def scene(self) -> Scene:
        return Scene(
            seed=self._seed,
            time_s=self._time_s,
            grip=self.data.site_xpos[0].copy(),
            pose=self.position(),
            cube=self.data.geom_xpos[self._cube].copy(),
            bowl=self.data.mocap_pos[0].copy(),
            held=self._held,
            carried=self._carried,
            delivered=self._delivered(),
        )

    def shapes(self) -> np.ndarray:
        """(B + 1, 4, 3): each box's axes and centre, and last the bowl's centre."""
        frames = np.zeros((len(BOXES) + 1, 4, 3))
        frames[:-1, :3] = self.data.geom_xmat[self._boxes].reshape(-1, 3, 3).swapaxes(1, 2)
        frames[:-1, 3], frames[-1, 3] = self.data.geom_xpos[self._boxes], self.data.mocap_pos[0]
        return frames

    def draw(self, shapes: np.ndarray) -> np.ndarray:
        return self._camera.draw(shapes[:-1], shapes[-1, 3])

    def _delivered(self) -> bool:
        """A flailing arm can flick or throw the cube into the bowl, which does not count."""
        low = float(self.data.geom_xpos[self._cube, 2]) < BOWL_HEIGHT
        return self._carried and low and self._from_bowl() < BOWL_FOOT_RADIUS

    def _from_bowl(self) -> float:
        return math.dist(self.data.geom_xpos[self._cube, :2], self.data.mocap_pos[0, :2])

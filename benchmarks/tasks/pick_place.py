"""Meta-World's pick-place at twice the speed, for runs that need many ticks and no scripted operator."""

from __future__ import annotations

import mujoco
import numpy as np
from gymnasium import spaces

from benchmarks.tasks.metaworld import MetaWorld
from rollwright.connectors import Connector, Context, EnvSpaces

_SUCCESS_M = 0.07  # Meta-World's own


class PickPlace(MetaWorld):
    """The same observations and successes. Half of a tick went to the dense reward and to SciPy."""

    def __init__(self) -> None:
        super().__init__("pick-place")
        self._env._get_quat_objects, self._env.evaluate_state = self._orientation, self._judge

    def _orientation(self) -> np.ndarray:
        """As SciPy has it: x, y, z, w, with the largest positive."""
        quaternion = np.zeros(4)
        mujoco.mju_mat2Quat(quaternion, self._env.data.geom("objGeom").xmat)
        return quaternion[[1, 2, 3, 0]] * np.sign(max(quaternion, key=abs))

    def _judge(self, observation: np.ndarray, action: np.ndarray) -> tuple[float, dict]:
        return 0.0, {"success": np.linalg.norm(observation[4:7] - self._env._target_pos) <= _SUCCESS_M}


class Relative(Connector):
    """The hand and its opening, the way from it to the puck, and the way from the puck to the goal.

    A grasp turns on 2 cm, which is hard to see as the difference of two positions that each range over 30.
    """

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        return spaces.Box(-np.inf, np.inf, (10,), np.float32)

    def __call__(self, data: np.ndarray, context: Context) -> np.ndarray:
        hand, puck, goal = data[:, :3], data[:, 4:7], data[:, 36:]
        return np.hstack([data[:, :4], puck - hand, goal - puck])

"""Push-T on state, scored as in the Diffusion Policy paper (Chi et al., 2023), and its demonstrations.

It needs `gym-pusht`. An episode's score is the largest share of the goal that the block covered in 300 ticks,
over 0.95 and at most 1. As in the paper, the policy sees the last two states, and the block as keypoints.
"""

from __future__ import annotations

from pathlib import Path

import gym_pusht  # noqa: F401 - it registers the env
import gymnasium
import numpy as np
from gymnasium import spaces

from rollwright.connectors import Connector, Context, EnvSpaces
from rollwright.datasets import DatasetWriter

HZ = 10
_CORNERS = np.array([-60, 60, -60 + 30j, 60 + 30j, -15 + 30j, 15 + 30j, -15 + 120j, 15 + 120j])
_GOAL = 256 + 256j + _CORNERS * np.exp(1j * np.pi / 4)


class PushT(gymnasium.Env):
    """A tick's reward is the rise of the score, so that the return is the score.

    The seed draws the scene from the env's own distribution, through a generator of its own: no
    demonstration was recorded on that scene.
    """

    metadata = {"render_fps": HZ}  # noqa: RUF012 - Gymnasium's own convention
    observation_space = spaces.Dict(
        pusher=spaces.Box(-np.inf, np.inf, (2,), np.float32),
        state=spaces.Box(-np.inf, np.inf, (2, 5), np.float32),
    )
    action_space = spaces.Box(0, 512, (2,), np.float32)

    def __init__(self) -> None:
        self._env = gymnasium.make("gym_pusht/PushT-v0", obs_type="state", disable_env_checker=True)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._state, _ = self._env.reset(seed=2**32 + int(self.np_random.integers(2**32)))
        self._score = 0.0
        return self._observe(self._state), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        state, reward, terminated, truncated, _ = self._env.step(action)
        rise = max(float(reward) - self._score, 0.0)
        self._score += rise
        return self._observe(state), rise, bool(terminated), truncated, {"is_success": bool(terminated)}

    def _observe(self, state: np.ndarray) -> dict:
        states, self._state = np.array([self._state, state], np.float32), state
        return {"pusher": states[1, :2], "state": states}


class Keypoints(Connector):
    """The block's corners from the pusher and from their goals; the pusher, and its last move."""

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        return spaces.Box(-np.inf, np.inf, self({"state": np.zeros((1, 2, 5))}, None).shape[1:], np.float32)

    def __call__(self, data: dict, context: Context | None) -> np.ndarray:
        state = data["state"].astype(float)
        pusher = (state[..., 0] + 1j * state[..., 1])[..., None]
        corners = (state[..., 2] + 1j * state[..., 3])[..., None] + _CORNERS * np.exp(1j * state[..., 4:])
        near = [corners[:, 1] - pusher[:, 1], corners[:, 1] - _GOAL]
        fine = [points / (np.abs(points) + 20) for points in near]  # a few pixels decide the last push
        points = np.hstack([*near, *fine, pusher[:, 1], pusher[:, 1] - pusher[:, 0]])
        return np.hstack([points.real, points.imag]).astype(np.float32)


def write_dataset(source: Path, folder: Path) -> None:
    """The paper's 206 episodes, from an .npz with `state`, `action` and `episode_ends`."""
    shapes = {"observation.state": [2, 5], "observation.pusher": [2], "action": [2]}
    features = {name: {"dtype": "float32", "shape": shape} for name, shape in shapes.items()}
    with np.load(source) as stored, DatasetWriter(folder, fps=HZ, features=features) as writer:
        ends = stored["episode_ends"][:-1]
        for state, action in zip(
            np.split(stored["state"], ends), np.split(stored["action"], ends), strict=True
        ):
            states = np.stack([np.vstack([state[:1], state[:-1]]), state], 1)
            episode = writer.episode("push the block onto the goal")
            episode.extend(
                {"observation.state": states, "observation.pusher": state[:, :2], "action": action}
            )
            episode.finish(wait=False)

"""A task that is seen only in a picture. It imports nothing of ours, so that any release can run it."""

import gymnasium
import numpy as np
from gymnasium import spaces


def picture(*shape, white=255):
    return spaces.Box(0, white, shape, np.uint8 if white <= 255 else np.uint16)


class Bright(gymnasium.Env):
    """Say whether the picture is bright or dark, eight times."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape, white=255):
        self.observation_space, self._white = picture(*shape, white=white), white

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = 8
        return self._look(), {}

    def step(self, action):
        reward, self._left = float(action == self._bright), self._left - 1
        return self._look(), reward, False, self._left == 0, {}

    def _look(self):
        self._bright, space = self.np_random.integers(2), self.observation_space
        return np.full(space.shape, self._white * (0.2 + 0.6 * self._bright), space.dtype)

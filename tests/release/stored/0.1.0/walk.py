"""A user's env and policy, so that the stored runs depend on no library's dynamics."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """Walk to the origin of a plane, in ten steps."""

    def __init__(self, stride):
        self.stride = stride
        self.observation_space = spaces.Dict(
            position=spaces.Box(-10, 10, (2,)), clock=spaces.Box(0, 10, (1,))
        )
        self.action_space = spaces.Box(-2, 2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.ticks = self.np_random.uniform(-1, 1, 2), 0
        return self.observe(), {}

    def step(self, action):
        self.position = self.position + self.stride * action
        self.ticks += 1
        distance = float(np.linalg.norm(self.position))
        return self.observe(), -distance, False, self.ticks == 10, {"is_success": distance < 0.3}

    def observe(self):
        return {"position": self.position.astype(np.float32), "clock": np.float32([self.ticks])}


def homeward(observation):
    return -2 * observation["position"].clip(-1, 1)

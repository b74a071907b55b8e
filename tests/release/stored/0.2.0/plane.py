"""A user's env, policies and teleop, which depend on no library's dynamics."""

import itertools
import os
import signal

import gymnasium
import numpy as np
from gymnasium import spaces

TICKS = 10
_ticks_in_process = itertools.count(1)


class Plane(gymnasium.Env):
    """Walk to the origin in ten ticks. It kills its process with SIGKILL at tick number KILL_AT."""

    metadata = {"render_fps": 10}  # noqa: RUF012

    def __init__(self, camera=False):
        leaves = {"position": spaces.Box(-10, 10, (2,)), "clock": spaces.Box(0, TICKS, (1,))}
        if camera:
            leaves["image"] = spaces.Box(0, 255, (16, 16, 3), np.uint8)
        self.observation_space, self.action_space = spaces.Dict(leaves), spaces.Box(-2, 2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.ticks = self.np_random.uniform(-1, 1, 2), 0
        return self.observe(), {}

    def step(self, action):
        if str(next(_ticks_in_process)) == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)
        self.position, self.ticks = self.position + 0.2 * action, self.ticks + 1
        distance = float(np.linalg.norm(self.position))
        return self.observe(), -distance, False, self.ticks == TICKS, {"is_success": distance < 0.3}

    def observe(self):
        observation = {"position": self.position.astype(np.float32), "clock": np.float32([self.ticks])}
        if "image" in self.observation_space.keys():  # noqa: SIM118
            shade = 255 * max(0, 1 - np.linalg.norm(self.position))
            observation["image"] = np.uint8(shade * np.linspace(0.5, 1, 16 * 16 * 3)).reshape(16, 16, 3)
        return observation


def homeward(observation):
    return -2 * observation["position"].clip(-1, 1)


def still(observation):
    return np.zeros(2, np.float32)


class Hand:
    """A scripted operator, who walks home."""

    def read(self, observation, proposed):
        return homeward(observation)

"""The task and the network of experiment.yaml."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces


def picture(*shape, dtype=np.uint8):
    return spaces.Box(0, np.iinfo(dtype).max, shape, dtype)


VECTOR = spaces.Box(10, 20, (2,))
SPACES = {
    "planes": spaces.Dict(first=picture(2, 5, 5), grey=picture(8, 8), deep=picture(5, 5, 1, dtype=np.uint16)),
    "both": spaces.Dict(first=picture(2, 6, 6), last=picture(6, 6, 1)),
    "groups": spaces.Dict(policy=VECTOR, privileged=VECTOR, critic=VECTOR),
    "vector": VECTOR,
}


def observe(space, tick):
    if isinstance(space, spaces.Dict):
        return {key: observe(part, tick + n) for n, (key, part) in enumerate(space.items())}
    share = (np.arange(space.low.size).reshape(space.shape) * 3 + tick) % 7 / 7
    return (space.low + share * (space.high - space.low)).astype(space.dtype)


class Task(gymnasium.Env):
    action_space = spaces.Box(-9, 9, (2,))

    def __init__(self, kind):
        self.observation_space = SPACES[kind]

    def reset(self, *, seed=None, options=None):
        self._tick = 0
        return observe(self.observation_space, 0), {}

    def step(self, action):
        self._tick += 1
        return observe(self.observation_space, self._tick), float(action.sum()), False, self._tick == 5, {}


class Linear(torch.nn.Linear):
    def __init__(self, outputs):
        super().__init__(2, outputs)

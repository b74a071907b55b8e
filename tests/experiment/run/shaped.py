"""An env with a shaping bonus, a curriculum and numbers of its own. It tells what was done to it."""

import random
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Shaped(gymnasium.Env):
    """Four ticks, each of which pays its action and the `bonus`. It draws from the global generators too."""

    observation_space = spaces.Box(-9, 9, (1,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)
    made: ClassVar[list] = []
    on_step: ClassVar = None

    def __init__(self, bonus=0.0, sign=1, hardware=False, noisy=False, inputs=1):
        assert not (hardware and any(env.hardware and not env.closed for env in self.made)), "opened twice"
        self.bonus, self.sign, self.hardware, self.noisy = bonus, sign, hardware, noisy
        self.observation_space = spaces.Box(-9, 9, (inputs,), np.float32)
        self.seeds, self.ticks, self.total, self.level, self.cut, self.closed = [], 0, 0, -1, 0, False
        self.made.append(self)

    def set_training_steps(self, steps):
        self.level = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.cut += self.ticks not in (0, 4)
        self.ticks = 0
        return self._observe(), {}

    def step(self, action):
        self.ticks, self.total = self.ticks + 1, self.total + 1
        if Shaped.on_step:
            Shaped.on_step(self)
        info = {"tick": self.ticks, "level": self.level, "parts": {"bonus": np.float32(self.bonus)}}
        info |= {"second": True, "name": "two"} if self.ticks == 2 else {}
        return self._observe(), self.sign * float(action[0]) + self.bonus, self.ticks == 4, False, info

    def close(self):
        self.closed = True

    def _observe(self):
        noise = self.noisy * (random.random() + np.random.random())
        return np.float32(self.np_random.uniform(-1, 1, self.observation_space.shape) + noise)


def vector(mode, asynchronous=False):
    kind = gymnasium.vector.AsyncVectorEnv if asynchronous else gymnasium.vector.SyncVectorEnv
    return gymnasium.vector.VectorWrapper(kind([Shaped] * 2, autoreset_mode=mode))


SHAPED = {"target": f"{__name__}:Shaped"}
PPO = {"steps": 200, "rollout_steps": 20, "batch_size": 20, "epochs": 2, "learning_rate": 0.01}

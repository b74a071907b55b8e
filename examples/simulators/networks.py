"""A network of your own, and a task from pixels."""

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn


class Residual(nn.Module):
    """Made once as the actor and, with outputs=1, once as the critic."""

    def __init__(self, observation_space, outputs, width=64):
        super().__init__()
        self.first = nn.Linear(observation_space.shape[0], width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU())
        self.last = nn.Linear(width, outputs)
        nn.init.zeros_(self.last.weight)  # PPO starts best from a policy that prefers nothing

    def forward(self, observations):
        x = self.first(observations)
        return self.last(x + self.block(x))


class Catch(gymnasium.Env):
    """Move the green paddle under the falling red ball. The picture is all that there is to see."""

    CELLS, PIXELS = 5, 4
    observation_space = spaces.Box(0, 255, (CELLS * PIXELS, CELLS * PIXELS, 3), np.uint8)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._row, (self._ball, self._paddle) = 0, self.np_random.integers(self.CELLS, size=2)
        return self._picture(), {}

    def step(self, action):
        self._row += 1
        self._paddle = np.clip(self._paddle + action, 0, self.CELLS - 1)
        landed = self._row == self.CELLS - 1
        caught = landed and self._ball == self._paddle
        return self._picture(), float(caught), landed, False, {"is_success": caught}

    def _picture(self):
        cells = np.zeros((self.CELLS, self.CELLS, 3), np.uint8)
        cells[self._row, self._ball, 0] = cells[-1, self._paddle, 1] = 255
        return cells.repeat(self.PIXELS, 0).repeat(self.PIXELS, 1)

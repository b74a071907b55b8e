"""Small tasks for SAC, and the keys of runs on them."""

import gymnasium
import numpy as np
from gymnasium import spaces

from rollwright.events import read_scalars
from rollwright.learn.sac.replay_files import ReplayFiles
from rollwright.policies.saved import Checkpoint

POINT = {"target": f"{__name__}:Point"}
HAND = {"target": f"{__name__}:Hand"}


class Point(gymnasium.Env):
    """Move to the origin, by at most 0.2 a tick. A `sparse` one gives 1 there, and ends."""

    joint_names, units, control_hz = ("x", "y"), "m", 10
    observation_space = spaces.Box(-5, 5, (2,), np.float32)
    action_space = spaces.Box(-0.2, 0.2, (2,), np.float32)

    def __init__(self, sparse=False, hardware=False, silent=False):
        self.sparse, self.hardware, self.silent = sparse, hardware, silent

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.ticks = self.np_random.choice([-1, 1], 2) * self.np_random.uniform(0.5, 1, 2), 0
        return np.float32(self.at), {}

    def step(self, action):
        self.at, self.ticks = self.at + np.clip(action, -0.2, 0.2), self.ticks + 1
        distance = float(np.abs(self.at).max())
        there = distance < 0.1
        reward = 0.0 if self.silent else float(there) if self.sparse else -distance
        return np.float32(self.at), reward, self.sparse and there, self.ticks == 12, {"is_success": there}


def home(observation):
    return np.clip(-observation, -0.2, 0.2)


def askew(observation):
    """It settles 0.15 beside the origin."""
    return np.clip(0.15 - observation, -0.2, 0.2)


class Hand:
    """Takes over for the rest of an episode that has not ended in 7 ticks."""

    def reset(self):
        self.ticks = 0

    def read(self, observation, proposed):
        self.ticks += 1
        return home(observation) if proposed is None or self.ticks > 7 else None


def sac(env=POINT, policy=None, evaluate=0, connectors=None, **train):
    return {
        "env": env,
        "policy": policy or {"hidden": [32, 32]},
        "connectors": connectors or {},
        "train": {"algorithm": "sac", "steps": 60, "batch_size": 32, "critic_width": 32, **train},
        **({"evaluate": {"episodes": evaluate}} if evaluate else {}),
    }


def replay_of(folder):
    return list(ReplayFiles(folder.checkpoint / "replay").read())


def state_of(folder):
    return Checkpoint.read(folder.checkpoint).state


def last(folder, tag):
    return read_scalars(folder.path, [tag])[tag].values[-1]

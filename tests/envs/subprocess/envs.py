"""Envs for workers to make. This module imports little, since each worker loads it."""

import itertools
import os
import signal
import time

import gymnasium
import numpy as np
from gymnasium import spaces

_MADE = itertools.count()


class Rover(gymnasium.Env):
    """A camera and a state, in buffers that it reuses. Its wear outlasts a reset, and its seed is a task."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (8, 8, 3), np.uint8),
        state=spaces.Tuple([spaces.Box(-np.inf, np.inf, (2,), np.float64), spaces.Discrete(3, start=1)]),
    )
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, seed=0, quirk=None):
        self.task, self._quirk, self._wear, self._level = seed % 1000, quirk, 0.0, 0
        self._place, self._camera = np.zeros(2), np.zeros((8, 8, 3), np.uint8)
        if quirk == "counts":
            self.task = next(_MADE)
        if quirk == "deals":
            self._later_task = next(_MADE)
        if quirk == "alone" and os.environ["FIRST_PID"] != str(os.getpid()):
            raise RuntimeError("the licence is in use")
        if quirk == "waits" and os.environ["FIRST_PID"] != str(os.getpid()):
            signal.pause()

    def set_training_steps(self, steps):
        self._level = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place[:], self._left = self.np_random.normal(size=2), self.np_random.integers(3, 12)
        return self._observe(), {}

    def step(self, action):
        self._place += action / 3
        self._wear, self._left = self._wear + 1e-3, self._left - 1
        distance = np.linalg.norm(self._place)
        reward = -distance - self._wear + 1e-3 * (self.task + self._level)
        info = {"distance": distance, "low": np.float32(self._wear), "near": distance < 0.5}
        if self._left == 0:
            info |= {"is_success": bool(distance < 1), "place": self._place.copy(), "notes": ("a", {1: None})}
        if self._left == 7:
            info = {"reward_missing": True} if self._quirk == "gaps" else {}
        match self._quirk:
            case "global":
                np.random.random()
            case "unseeded":
                reward += time.time() % 1
            case "object":
                info["handle"] = object()
            case "large":
                info["cloud"] = np.full(2**18, distance)
        return self._observe(), reward, self._left == 0 and distance < 1, self._left == 0, info

    def render(self):
        return self._camera.copy()

    def _observe(self):
        self._camera[:] = self.np_random.integers(256, size=(8, 8, 3))
        return {"camera": self._camera, "state": (self._place, 1 + self._left % 3)}


def flat_rover(**kwargs):
    space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    return gymnasium.wrappers.TransformObservation(Rover(**kwargs), lambda seen: seen["state"][0], space)


class Arm(Rover):
    hardware = True

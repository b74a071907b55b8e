"""An env that tells what it was sent, and scripted hands for it."""

import os
import threading
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from rollwright.rollout.observer import Observer


class Track(gymnasium.Env):
    """Observes the tick and the last action, in buffers that it reuses. Each tick pays its action."""

    observation_space = spaces.Dict(
        state=spaces.Box(-100, 100, (2,), np.float32), image=spaces.Box(0, 255, (4, 4, 3), np.uint8)
    )
    action_space = spaces.Box(-50, 50, (1,), np.float32)

    def __init__(self, length=10):
        self.length, self.made_in = length, (os.getpid(), threading.get_ident())
        self._shown = {"state": np.zeros(2, np.float32), "image": np.zeros((4, 4, 3), np.uint8)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tick = 0
        return self._show(0), {}

    def step(self, action):
        self.tick += 1
        value, action[0] = float(action[0]), 99  # as an env that scales its action in place
        done = self.tick == self.length
        return self._show(value), value, done, False, {"is_success": done}

    def _show(self, action):
        self._shown["state"][:], self._shown["image"][:] = (self.tick, action), self.tick
        return self._shown


class Blind(Track):
    """Does not show the last action."""

    def _show(self, action):
        return super()._show(0)


class Scripted:
    """Gives `target` on the listed ticks of each episode, or of the `only`th. Alone it gives it on all."""

    made: ClassVar[list] = []

    def __init__(self, env, ticks=(), target=(-1,), only=None):
        self.env, self.ticks, self.target, self.only = env.unwrapped, ticks, target, only
        self.reads, self.resets, self.closes = [], 0, 0
        self.made.append(self)

    def reset(self):
        self.resets += 1

    def read(self, observation, proposed):
        assert self.env.made_in == (os.getpid(), threading.get_ident())
        assert observation["state"][0] == self.env.tick
        self.reads.append((self.env.tick, None if proposed is None else proposed.item()))
        observation["state"][:] = -7  # both are the hand's own
        if proposed is None:
            return self.target
        proposed[:] = -7
        return self.target if self.env.tick in self.ticks and self.only in (None, self.resets) else None

    def close(self):
        self.closes += 1


def teleop(**kwargs):
    return {"target": "tests.hands:Scripted", "kwargs": kwargs}


def track(**keys):
    return {"target": "tests.hands:Track", **keys}


def plan(observation, rows=None):
    """Each row is the tick for which it was made, plus a hundredth of the tick on which it was made."""
    tick = observation["state"][0]
    actions = (tick * 1.01 + np.arange(rows or 1))[:, None]
    return actions if rows else actions[0]


class TickLog(Observer):
    """Each step's `Ticks`, by slot."""

    def __init__(self, slots):
        self.steps = [[] for _ in range(slots)]

    def on_transition(self, transition):
        for slot, steps in enumerate(self.steps):
            steps.append(ticks := transition.ticks(slot))
            assert len(ticks) == transition.step.ticks[slot]

    def column(self, pick, slot=0):
        return np.concatenate([pick(ticks) for ticks in self.steps[slot]])

    def executed(self, slot=0):
        return self.column(lambda ticks: ticks.executed[:, 0], slot).astype(float).round(2).tolist()

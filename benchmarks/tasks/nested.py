"""The envs that we and the peers are timed on. Everyone gets the same implementation."""

from __future__ import annotations

import gymnasium
import numpy as np
from gymnasium import spaces

NESTED = "NestedSpaces-v0"


def _box(size: int) -> spaces.Box:
    return spaces.Box(-1, 1, (size,), np.float32)


class NestedSpaces(gymnasium.Env):
    """Nested observations and actions around a step that costs nothing, so only the loop is timed."""

    def __init__(self) -> None:
        self.observation_space = spaces.Dict(
            a=spaces.Tuple([_box(3), _box(4)]), b=_box(12), c=spaces.Dict(d=_box(4), e=_box(6))
        )
        self.action_space = spaces.Dict(arm=_box(6), tool=spaces.Tuple([spaces.Discrete(3), _box(2)]))
        self.observation_space.seed(0)
        self._observation = self.observation_space.sample()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        return self._observation, {}

    def step(self, action: dict) -> tuple[dict, float, bool, bool, dict]:
        return self._observation, 1.0, False, False, {}


class FlatActions(gymnasium.ActionWrapper):
    """For peers that can't act in a nested space: one Box, cut up by slices."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.action_space = _box(9)

    def action(self, action: np.ndarray) -> dict:
        return {"arm": action[:6], "tool": (int(action[6] + 1.5), action[7:])}


class FlatObservations(gymnasium.ObservationWrapper):
    """Likewise for observations; one concatenate, which is cheaper than Gymnasium's own wrapper."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = _box(29)

    def observation(self, observation: dict) -> np.ndarray:
        inner = observation["c"]
        return np.concatenate([*observation["a"], observation["b"], inner["d"], inner["e"]])


def make_flat(task: str) -> gymnasium.Env:
    env = gymnasium.make(task)
    return FlatObservations(FlatActions(env)) if task == NESTED else env


gymnasium.register(NESTED, NestedSpaces, max_episode_steps=200, disable_env_checker=True)

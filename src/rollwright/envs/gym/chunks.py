"""A chunk of H actions as one action."""

from __future__ import annotations

from typing import Any

import numpy as np

from rollwright.data.layout import Layout, repeat_space
from rollwright.data.trees import Tree, leaf_at
from rollwright.envs.gym.single import checked_step, one_number
from rollwright.envs.interface import is_set


class Chunked:
    """Runs a chunk until it or the episode ends. The reward is the sum, and `info["ticks"]` the count.

    The info is the last tick's. `info["set_earlier"]` names the flags that were set on a tick before it.
    """

    def __init__(self, env: Any, ticks: int) -> None:
        self.env, self.reset = env, env.reset
        self._actions = Layout(env.action_space, "action")
        self.action_space = repeat_space(env.action_space, ticks)
        self.frame_intervals: dict[str, int] = {}

    def step(self, action: Tree) -> tuple[Tree, float, bool, bool, dict[str, Any]]:
        rows = self._actions.split(action)
        frames: dict[str, list[np.ndarray]] = {camera: [] for camera in self.frame_intervals}
        total, missing, set_earlier = 0.0, False, set[str]()
        for tick, row in enumerate(rows, 1):
            observation, reward, terminated, truncated, info = checked_step(self.env.step(row))
            total += one_number(reward)
            missing = missing or bool(info.get("reward_missing"))
            last = terminated or truncated or tick == len(rows)
            for camera, interval in self.frame_intervals.items():
                if last or tick % interval == 0:
                    frames[camera].append(np.array(leaf_at(observation, camera)))
            if last:
                break
            set_earlier.update(key for key, value in info.items() if is_set(value) and isinstance(key, str))
        if set_earlier:
            info = {**info, "set_earlier": sorted(set_earlier)}
        info = {**info, "ticks": tick, "reward_missing": missing, **({"frames": frames} if frames else {})}
        return observation, total, terminated, truncated, info

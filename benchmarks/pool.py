"""EnvPool as Stable-Baselines3 and SBX take an env."""

from __future__ import annotations

import os

import envpool
import numpy as np
from stable_baselines3.common.vec_env import VecEnv


class PoolVecEnv(VecEnv):
    def __init__(self, task: str, count: int, seed: int) -> None:
        threads = len(os.sched_getaffinity(0))
        self._pool = envpool.make_gymnasium(task, num_envs=count, num_threads=threads, seed=seed * count)
        super().__init__(count, self._pool.observation_space, self._pool.action_space)

    def reset(self) -> np.ndarray:
        return self._pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._pool.send(actions)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict]]:
        observations, rewards, terminated, truncated, _ = self._pool.recv()
        ended, infos = terminated | truncated, [{} for _ in rewards]
        if len(slots := np.flatnonzero(ended)):  # EnvPool itself would reset them only in the next step
            for slot in slots:
                infos[slot]["terminal_observation"] = observations[slot].copy()
                infos[slot]["TimeLimit.truncated"] = not terminated[slot]
            observations[slots] = self._pool.reset(slots.astype(np.int32))[0]
        return observations, rewards, ended, infos

    def close(self) -> None:
        self._pool.close()

    def get_attr(self, *_: object) -> list[None]:
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = get_attr

"""The return and length of the episode in each slot, step by step."""

from __future__ import annotations

import math
from collections import defaultdict
from concurrent.futures import Future

import numpy as np

from rollwright.data.arrays import to_host
from rollwright.data.finite import NumberError
from rollwright.envs.interface import Step


def late_reward(future: Future[float | None]) -> float | None:
    """Wait for a reward. None means that it is missing."""
    reward = future.result()
    if reward is not None and not math.isfinite(reward):
        raise NumberError(f"a late reward is {reward}")
    return reward


class RunningReturns:
    def __init__(self, num_envs: int) -> None:
        self._rewards = np.zeros(num_envs)
        self._lengths = np.zeros(num_envs, np.int64)
        self._incomplete = np.zeros(num_envs, bool)
        self._late: dict[int, list[Future[float | None]]] = defaultdict(list)

    def add(self, step: Step) -> None:
        self._lengths += to_host(step.ticks)
        self._rewards += (
            to_host(step.reward) if step.missing is None and not step.late else step.known_rewards()
        )
        if step.missing is not None:
            self._incomplete |= step.missing
        for slot, future in (step.late or {}).items():
            self._late[slot].append(future)

    def take(self, slot: int) -> tuple[float | None, int]:
        """The slot's return, None if part of it is missing, and its ticks. The slot starts afresh."""
        parts = [float(self._rewards[slot]), *map(late_reward, self._late.pop(slot, ()))]
        known = [part for part in parts if part is not None]
        reward = None if self._incomplete[slot] or len(known) < len(parts) else math.fsum(known)
        length = int(self._lengths[slot])
        self._rewards[slot], self._lengths[slot], self._incomplete[slot] = 0, 0, False
        return reward, length

"""What the reward and the planner share: they act at each episode's first frame, and add to its record."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollwright.data.arrays import to_host
from rollwright.data.trees import Array, Tree
from rollwright.envs.interface import BatchedEnv, EnvWrapper, Step


class EpisodicWrapper(EnvWrapper):
    def __init__(self, env: BatchedEnv) -> None:
        super().__init__(env)
        self._starting: list[int] = []

    @abstractmethod
    def _begin(self, slot: int, observation: Tree) -> None:
        """An episode starts in `slot` with this observation."""

    @abstractmethod
    def _abandon(self, slot: int) -> None:
        """The slot's episode, if it has one, is over."""

    @abstractmethod
    def _follow(self, step: Step, ticks: np.ndarray, ended: np.ndarray) -> Step:
        """Do this wrapper's work for a step."""

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        chosen = np.flatnonzero(to_host(slots)).tolist()
        for slot in chosen:
            self._abandon(slot)
        observation = self.env.reset(slots, seeds)
        self._starting = chosen
        if seeds is not None or not self.late_starts:
            self._begin_all(observation)
        return observation

    def receive(self) -> Step:
        step = self.env.receive()
        ended = np.zeros(self.num_envs, bool) if step.ended is None else to_host(step.ended)
        step = self._follow(step, to_host(step.ticks), ended)
        self._begin_all(step.observation)
        return step

    def _begin_all(self, observation: Tree) -> None:
        starting, self._starting = self._starting, []
        for slot in starting:
            self._begin(slot, observation)


def with_note(info: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """The info of an episode's last step, with one more key for its line in episodes.jsonl."""
    return {**info, "episode_notes": {**info.get("episode_notes", {}), key: value}}

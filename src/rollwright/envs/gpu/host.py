"""An env on a device, seen as one in numpy."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rollwright.data.arrays import to_host, where_trees
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.envs.interface import BatchedEnv, EnvWrapper, Step


@dataclass(frozen=True)
class InfoColumns(Sequence[Mapping[str, Any]]):
    """A step's infos as (N,) tensors by key. They stay on their device until a slot's is asked for."""

    columns: Mapping[str, Array]
    slots: int

    def __len__(self) -> int:
        return self.slots

    def __getitem__(self, slot: Any) -> Any:
        if slot >= self.slots:
            raise IndexError(slot)
        return {key: column[slot] for key, column in self._on_host.items()}

    @cached_property
    def _on_host(self) -> dict[str, list[Any]]:
        return {key: column.tolist() for key, column in self.columns.items()}


class OnHost(EnvWrapper):
    """For whatever reads each step anyway: evaluation, videos, reward models and the conformance check.

    An idle slot may go on stepping inside the simulator, and what it does is hidden.
    """

    def __init__(self, env: BatchedEnv) -> None:
        super().__init__(env)
        self.device = None
        self._idle = np.zeros(env.num_envs, bool)
        self._strayed = np.zeros(env.num_envs, bool)  # stepped while idle, so now in mid-episode
        self._shown: Tree = None

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        if seeds is not None and not self.seedable:  # the whole env starts anew
            self._idle, self._strayed = np.ones_like(slots), np.zeros_like(slots)
        if not self.seedable and (self._strayed & slots).any():
            raise RuntimeError(
                "a simulator's slot can restart only right after its episode, or with all others"
            )
        latest = map_tree(to_host, self.env.reset(self._to_device(slots), seeds))
        self._shown = latest if self._shown is None else where_trees(slots, latest, self._shown)
        self._idle = self._idle & ~slots
        return self._shown

    def send(self, actions: Tree) -> None:
        self.env.send(map_tree(self._to_device, actions))

    def receive(self) -> Step:
        step, live = self.env.receive(), ~self._idle
        observation = map_tree(to_host, step.observation)
        self._shown = observation if live.all() else where_trees(live, observation, self._shown)
        terminated, truncated = to_host(step.terminated) & live, to_host(step.truncated) & live
        ended = terminated | truncated
        self._strayed, self._idle = self._strayed | self._idle, self._idle | ended
        return Step(
            self._shown,
            np.where(live, to_host(step.reward).astype(np.float64), 0.0),
            terminated,
            truncated,
            to_host(step.ticks) * live,
            step.infos,
            ended if ended.any() else None,
            None if step.missing is None else to_host(step.missing) & live,
            step.late,
        )

    def _to_device(self, array: np.ndarray) -> Array:
        return sys.modules["torch"].tensor(np.ascontiguousarray(array), device=self.env.device)


def on_host(env: BatchedEnv) -> BatchedEnv:
    return env if env.device is None else OnHost(env)

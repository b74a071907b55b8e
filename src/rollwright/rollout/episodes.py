"""Adding steps up to episodes. This is the one place where returns and lengths are summed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rollwright.data.arrays import stack, to_host
from rollwright.data.finite import NumberError
from rollwright.envs.gpu.host import InfoColumns
from rollwright.envs.interface import BatchedEnv, Step


def late_reward(future: Future[float | None]) -> float | None:
    """Wait for a reward. None means that it is missing."""
    reward = future.result()
    if reward is not None and not math.isfinite(reward):
        raise NumberError(f"a late reward is {reward}")
    return reward


@dataclass(slots=True)
class EpisodeResult:
    """How one slot's episode ended."""

    slot: int
    length: int
    """In ticks."""
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]
    """Of its last step."""
    _known_reward: float
    _late: Sequence[Future[float | None]]
    success: bool | None = None
    """The success rule's verdict, which every other observer sees."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What observers add to its line of episodes.jsonl."""

    def reward(self) -> float | None:
        """The return, or None if part of it is missing. This waits for late rewards."""
        total = self._known_reward
        if self._late:
            total = math.fsum([total, *(math.nan if r is None else r for r in map(late_reward, self._late))])
        return None if math.isnan(total) else total


class EpisodeTracker:
    def __init__(self, env: BatchedEnv) -> None:
        self._returns = np.zeros(env.num_envs)  # NaN once a reward is missing
        self._lengths = np.zeros(env.num_envs, np.int64)
        self._late: dict[int, list[Future[float | None]]] = {}
        self._on_device: list[Step] = []

    def add(self, step: Step) -> Sequence[EpisodeResult]:
        """Count a step that is on the host, and return the episodes that it ended."""
        self._lengths += step.ticks
        if step.missing is None and not step.late:
            self._returns += step.reward
        else:
            self._returns += step.known_rewards()
            if step.missing is not None:
                self._returns[step.missing] = np.nan
            for slot, future in (step.late or {}).items():
                self._late.setdefault(slot, []).append(future)
        return () if step.ended is None else [self._end(s, step) for s in step.ended.nonzero()[0].tolist()]

    def defer(self, step: Step) -> None:
        """Keep a step that is on a device for `sync`, since asking which slots ended would wait for it."""
        self._on_device.append(replace(step, observation=None))

    def sync(self) -> list[EpisodeResult]:
        """Count the deferred steps, and return the episodes that they ended."""
        steps, self._on_device = self._on_device, []
        return [episode for step in _on_host(steps) for episode in self.add(step)] if steps else []

    def _end(self, slot: int, step: Step) -> EpisodeResult:
        length, reward = self._lengths.item(slot), self._returns.item(slot)
        self._lengths[slot] = self._returns[slot] = 0
        ending = bool(step.terminated[slot]), bool(step.truncated[slot])
        return EpisodeResult(slot, length, *ending, step.infos[slot], reward, self._late.pop(slot, ()))


def _on_host(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps in numpy, at one wait for each column however many they are."""
    fields = ("reward", "terminated", "truncated", "ticks")
    rows = [{name: getattr(step, name) for name in fields} for step in steps]
    for row, step in zip(rows, steps, strict=True):
        row |= {} if step.missing is None else {"missing": step.missing}
    infos = [step.infos.columns if isinstance(step.infos, InfoColumns) else {} for step in steps]
    for step, row, info in zip(steps, _fetched(rows), _fetched(infos), strict=True):
        hosted = InfoColumns(info, len(step.infos)) if isinstance(step.infos, InfoColumns) else step.infos
        yield replace(step, **row, infos=hosted, ended=row["terminated"] | row["truncated"])


def _fetched(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = {key: iter(to_host(stack([row[key] for row in rows if key in row]))) for key in keys}
    return [{key: next(columns[key]) for key in row} for row in rows]

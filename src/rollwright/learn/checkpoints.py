"""Keeping the last and the best state of a training."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rollwright import timing
from rollwright.connectors.connector import State
from rollwright.data.finite import NumberError
from rollwright.policies.saved import BEST, LAST, Checkpoint

RECENT_EPISODES = 100


@dataclass
class TrainState:
    """How far a training has come. Steps are env ticks."""

    steps: int = 0
    learned: int = 0
    masked: int = 0
    rollouts: int = 0
    updates: int = 0
    duration_s: float = 0.0
    recent_returns: list[float] = field(default_factory=list)
    best_reward: float | None = None

    @property
    def recent_reward(self) -> float | None:
        return sum(self.recent_returns) / len(self.recent_returns) if self.recent_returns else None


class Checkpoints:
    """Holds the last good state in memory, so a fault or Ctrl+C in mid-update still saves a whole one."""

    def __init__(self, folder: Path, first: Checkpoint, interval_s: float) -> None:
        self.last = first
        self._folder, self._interval_s = folder, interval_s
        self._unsaved_best: Checkpoint | None = None
        self._timers = timing.snapshot()  # as of `last`, or a resume would time its first rollout twice
        self._saved_at = time.monotonic()

    def keep(self, state: State, standing: TrainState, step: int) -> None:
        """Take the state after the rollout that ended at `step`.

        Steps collected since then aren't learned from yet, so a resume must not count them as done.
        """
        if not np.isfinite(np.concatenate([array.ravel() for array in state.values()])).all():
            name = next(name for name, array in state.items() if not np.isfinite(array).all())
            raise NumberError(f"{name!r} is no longer finite")
        reward = standing.recent_reward
        is_best = reward is not None and (standing.best_reward is None or reward >= standing.best_reward)
        if is_best:
            standing.best_reward = reward
        trained = self.last.trained or standing.updates > 0
        progress = {"standing": {**vars(standing), "steps": step}}
        self.last = replace(self.last, state=state, trained=trained, progress=progress)
        self._timers = timing.snapshot()
        if is_best:
            self._unsaved_best = replace(self.last, progress={"steps": step, "reward": reward})

    def write_if_due(self, duration_s: float) -> None:
        if time.monotonic() - self._saved_at >= self._interval_s:
            self.write(duration_s)

    def write(self, duration_s: float) -> None:
        if self._unsaved_best is not None:  # first, since the last one records that it exists
            self._unsaved_best.write(self._folder / BEST)
            self._unsaved_best = None
        standing = {**self.last.progress.get("standing", vars(TrainState())), "duration_s": duration_s}
        timers = {path: stats.to_json() for path, stats in self._timers.items()}
        replace(self.last, progress={"standing": standing, "timers": timers}).write(self._folder / LAST)
        self._saved_at = time.monotonic()

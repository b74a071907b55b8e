"""Keeping the last and the best state of a training."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.connectors.connector import State, state_under
from rollwright.data.finite import NumberError, is_finite
from rollwright.learn.spec import LearnerSpec, overlaps
from rollwright.policies.saved import BEST, LAST, Checkpoint
from rollwright.timing.paths import lazy_snapshot

RECENT_EPISODES = 100
MOST_WEIGHTS_COPIED = 2**23  # 100 MB with Adam's moments
_OF_EVALUATION = ("evaluated", "evaluation_episodes", "unreported")
_STORED = "standing"  # the name that format 1 gives the train state


@dataclass
class TrainState:
    """How far a training has come. Steps are env ticks, or updates where no env is stepped."""

    steps: int = 0
    human_steps: int = 0
    learned: int = 0
    masked: int = 0
    rollouts: int = 0
    updates: int = 0
    duration_s: float = 0.0
    recent_returns: list[float] = field(default_factory=list)
    best_reward: float | None = None
    evaluated: int = 0
    """The step of the last evaluation during training."""
    evaluation_episodes: int = 0
    """Of each such evaluation. It stays, so that their scores can be compared."""
    unreported: dict[str, float] = field(default_factory=dict)
    """The last policy's stats. They replace the final evaluation's points if the run gets more steps."""
    given_up: int | None = None
    """The steps that were planned, if the training was told to end before them."""
    pretrain_s: float = 0.0
    """The part of `duration_s` before the first move of each attempt, such as pretraining."""
    rewarded: bool = False
    unrewarded_episodes: int = 0
    """Those before the first reward. Both are kept only where a training is watched for one."""
    recent_episodes: list[dict[str, Any]] = field(default_factory=list)
    """For the effort's figures."""

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> TrainState:
        return cls(**checkpoint.progress.get(_STORED, {}))

    @property
    def recent_reward(self) -> float | None:
        return sum(self.recent_returns) / len(self.recent_returns) if self.recent_returns else None

    @property
    def steps_per_second(self) -> float | None:
        return self.steps / (self.duration_s - self.pretrain_s) if self.steps else None

    def last_step(self, planned: int) -> int:
        """A training that was told to end stays ended, unless more steps are planned since."""
        return self.steps if self.given_up == planned else planned

    def random(self, seed: int, stream: int) -> np.random.Generator:
        """A function of the seed and of the train state, so a resume needs no generator's state."""
        return np.random.default_rng([seed, stream, self.rollouts])


def with_duration(checkpoint: Checkpoint, at_least_s: float) -> Checkpoint:
    state = TrainState.of(checkpoint)
    state.duration_s = max(state.duration_s, at_least_s)
    return replace(checkpoint, progress={**checkpoint.progress, _STORED: vars(state)})


class Checkpoints:
    """Takes the learner's state after an update, and writes it when that is due.

    A small state is copied after every update, so a fault or Ctrl+C in mid-update loses only that update.
    A large one is copied only to be written, so the same goes back to the last write. With `overlap` it is
    always in mid-update, and counts as small.
    """

    def __init__(
        self, folder: Path, first: Checkpoint, spec: LearnerSpec, get_state: Callable[[], State]
    ) -> None:
        self.last = first
        self.step = TrainState.of(first).steps
        """That of `latest`."""
        self._folder, self._interval_s, self._get_state = folder, spec.checkpoint_interval_s, get_state
        weights = sum(weight.size for weight in state_under("network", first.state).values())
        self._small = overlaps(spec) or weights <= MOST_WEIGHTS_COPIED
        self._uncopied: Callable[[], None] | None = None
        self._unsaved_best: Checkpoint | None = None
        self._timers = lazy_snapshot()  # as of `last`, or a resume would time its first rollout twice
        self._saved_at = time.monotonic()

    def before_update(self) -> None:
        self._uncopied, self.step = None, TrainState.of(self.last).steps

    def after_update(self, train_state: TrainState, step: int, reward: float | None) -> None:
        """The learner has learned all up to `step`. A resume must collect any later steps again.

        The best checkpoint is the one with the highest `reward`.
        """
        self.step = step
        stored, timers = {**vars(train_state), "steps": step}, lazy_snapshot()

        def copy() -> None:
            self._uncopied, state = None, self._get_state()
            if broken := [name for name, array in state.items() if not is_finite(array)]:
                raise NumberError(f"in the update after step {step}: {broken[0]!r} is no longer finite")
            trained = self.last.trained or stored["updates"] > 0
            self.last = replace(self.last, state=state, trained=trained, progress={_STORED: stored})
            self._timers = timers
            self._offer(train_state, reward)

        self._uncopied = copy
        if self._small:
            copy()

    def latest(self) -> Checkpoint:
        """`last`, brought up to the latest update."""
        if self._uncopied:
            self._uncopied()
        return self.last

    def after_evaluation(self, train_state: TrainState, score: float | None) -> None:
        """`latest` has been evaluated."""
        train_state.evaluated = TrainState.of(self.last).steps
        self._store(**{name: getattr(train_state, name) for name in _OF_EVALUATION})
        self._offer(train_state, score)
        self._saved_at = -math.inf  # an evaluation costs more than a write

    def _offer(self, train_state: TrainState, score: float | None) -> None:
        if score is not None and (train_state.best_reward is None or score >= train_state.best_reward):
            train_state.best_reward, step = score, TrainState.of(self.last).steps
            self._unsaved_best = replace(self.last, progress={"steps": step, "reward": score})
            self._store(best_reward=score)

    def _store(self, **fields: Any) -> None:
        self.last = replace(self.last, progress={_STORED: vars(TrainState.of(self.last)) | fields})

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._interval_s

    def write(self, duration_s: float) -> None:
        self.latest()
        if self._unsaved_best is not None:  # first, since the last one records that it exists
            self._unsaved_best.write(self._folder / BEST)
            self._unsaved_best = None
        stored = {**vars(TrainState.of(self.last)), "duration_s": duration_s}
        timers = {path: stats.to_json() for path, stats in self._timers().items()}
        replace(self.last, progress={_STORED: stored, "timers": timers}).write(self._folder / LAST)
        self._saved_at = time.monotonic()

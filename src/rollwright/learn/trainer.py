"""The trainer: collect, learn, report and keep, until the steps are spent. It knows no algorithm."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from rollwright.data.finite import NumberError
from rollwright.data.trees import Array
from rollwright.envs.interface import BatchedEnv
from rollwright.learn.algorithms import TrainSpec, make_learner
from rollwright.learn.checkpoints import RECENT_EPISODES, Checkpoints, TrainState
from rollwright.learn.interface import UpdateResult
from rollwright.policies.saved import Checkpoint
from rollwright.rollout.episodes import EpisodeResult
from rollwright.rollout.loop import RolloutLoop
from rollwright.rollout.observer import Observer
from rollwright.rollout.spec import DEFAULT_SCORING, Scoring
from rollwright.stats import StatsReporter

_log = logging.getLogger(__name__)
_ENVS, _NOISE, _MINIBATCHES = 3, 4, 5  # streams of random numbers


class _Iteration(NamedTuple):
    """One rollout, which ended at `step`, and its update."""

    step: int
    episodes: list[EpisodeResult]
    result: UpdateResult


class Trainer:
    """Goes on from `start`, which is untrained, another run's result, or this run's own checkpoint."""

    def __init__(
        self,
        env: BatchedEnv,
        start: Checkpoint,
        spec: TrainSpec,
        seed: int,
        folder: Path,
        observers: Sequence[Observer] = (),
        scoring: Scoring = DEFAULT_SCORING,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        self._env, self._spec, self._seed, self._chunk = env, spec, seed, start.config.chunk or 1
        self._state = TrainState.of(start)
        self._learner = learner = make_learner(spec, start, env)
        self._checkpoints = Checkpoints(folder, start, spec, learner.get_state)
        self._loop = RolloutLoop(
            env,
            learner.agent,
            [learner.observer, *observers],
            training=True,
            scoring=scoring,
            heartbeat=heartbeat,
        )
        self._loop.ticks = self._state.steps
        first_seed = 2**30 + int(self._random(_ENVS).integers(2**29))
        # For the first episodes; later ones go on from them.
        self._seeds: Sequence[int] | None = [first_seed + slot for slot in range(env.num_envs)]
        self._ended: Array | None = np.ones(env.num_envs, bool)
        self._began: float | None = None  # when training would have begun, had it never paused

    def state(self) -> TrainState:
        """How far it has come by now."""
        self._state.steps = self._loop.ticks
        if self._began is not None:
            self._state.duration_s = time.monotonic() - self._began
        return self._state

    def run(self, stats: StatsReporter) -> Checkpoint:
        """Train to the end. However that comes, the last good state is written."""
        state, checkpoints = self._state, self._checkpoints
        self._began = time.monotonic() - state.duration_s
        try:
            with threadpool_limits(self._learner.threads, "blas"):
                for iteration in self._overlapped() if self._spec.overlap else self._in_turn():
                    self._report(iteration, stats)
                    # A checkpoint holds no rows, so a resume must go back to before those that wait.
                    if not iteration.result.waiting or iteration.step >= self._spec.steps:
                        checkpoints.after_update(state, iteration.step)
                    checkpoints.write_if_due(state.duration_s)
        finally:
            self.state()
            self._began = None
            checkpoints.write(state.duration_s)
        if not state.updates:
            _log.warning(
                "training made no update, so the policy is unchanged: of %d steps, %d had no reward "
                "or were taken out by a connector",
                state.steps,
                state.masked,
            )
        return checkpoints.last

    def _in_turn(self) -> Iterator[_Iteration]:
        while steps := self._begin_rollout():
            learn = self._collect(steps)
            self._env.set_learning(True)
            self._checkpoints.before_update()
            yield learn()
            self._env.set_learning(False)

    def _overlapped(self) -> Iterator[_Iteration]:
        pool = ThreadPoolExecutor(1, "learner")
        try:
            learn = self._collect(steps) if (steps := self._begin_rollout()) else None
            while learn is not None:
                steps = self._begin_rollout()  # copies the weights, before the update starts to change them
                learning = pool.submit(learn)
                learn = self._collect(steps) if steps else None
                self._env.set_learning(True)
                yield learning.result()
                self._env.set_learning(False)
        finally:
            pool.shutdown(wait=False)  # it may be waiting for a reward, and Ctrl+C must not

    def _begin_rollout(self) -> int:
        """The actions that each slot takes in it; 0 once the steps are spent."""
        actions_left = -((self._loop.ticks - self._spec.steps) // (self._env.num_envs * self._chunk))
        return self._learner.begin_rollout(actions_left, self._random(_NOISE)) if actions_left > 0 else 0

    def _collect(self, steps: int) -> Callable[[], _Iteration]:
        """Collect a rollout, and return the work of learning from it."""
        loop, random = self._loop, self._random(_MINIBATCHES)
        remaining = 1 - loop.ticks / self._spec.steps
        for _ in range(steps):
            if self._ended is not None:
                loop.start(self._ended, self._seeds)
                self._seeds = None
            self._ended = loop.step().ended
        episodes, step = loop.sync(), loop.ticks
        data = [self._learner.end_rollout(loop.context)]
        self._state.rollouts += 1

        def learn() -> _Iteration:
            insist = step >= self._spec.steps and not self._state.updates
            try:  # taken out of the list, so that its memory is free before the next rollout is collected
                return _Iteration(step, episodes, self._learner.update(data.pop(), remaining, random, insist))
            except NumberError as fault:
                raise NumberError(f"in the update after step {step}: {fault}") from None

        return learn

    def _report(self, iteration: _Iteration, stats: StatsReporter) -> None:
        state, (step, episodes, result) = self.state(), iteration
        played = [episode for episode in episodes if episode.length]
        returns = [reward for episode in played if (reward := episode.reward()) is not None]
        successes = [episode.success for episode in episodes if episode.success is not None]
        state.learned += result.learned
        state.masked += result.masked
        state.updates += bool(result.losses)
        state.recent_returns = (state.recent_returns + returns)[-RECENT_EPISODES:]
        columns: dict[str, Sequence[float]] = {
            "Reward": returns,
            "Episode Length": [episode.length for episode in played],
            "Success Rate": successes if len(successes) == len(episodes) else (),
        }
        values = {
            **self._env.take_stats(),
            **{f"Rollout/{name}": sum(column) / len(column) for name, column in columns.items() if column},
            **result.losses,
            "Rollout/Steps Per Second": state.steps / state.duration_s,
            "Steps/Executed": step,
            "Steps/Learned": state.learned,
            "Steps/Masked": state.masked,
            "Steps/Waiting": result.waiting,
            "Step": step,
            "Is Training": 1,
        }
        for name, value in values.items():
            stats.set_stat(name, value)
        stats.write_stats(step)

    def _random(self, stream: int) -> np.random.Generator:
        """A function of the seed and of the train state, so a resume needs no generator's state."""
        return np.random.default_rng([self._seed, stream, self._state.rollouts])

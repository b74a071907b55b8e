"""A training: collect, learn, report, keep; until the steps are spent."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from rollwright.data.finite import NumberError
from rollwright.envs.interface import BatchedEnv
from rollwright.learn.checkpoints import RECENT_EPISODES, Checkpoints, TrainState
from rollwright.learn.ppo.assembly import build_parts
from rollwright.learn.ppo.learner import Learner, UpdateResult
from rollwright.learn.ppo.mlp import MlpModel
from rollwright.learn.ppo.model import Sampler
from rollwright.learn.spec import TrainSpec
from rollwright.policies.saved import Checkpoint
from rollwright.rollout.collection import Collector
from rollwright.rollout.loop import RolloutLoop
from rollwright.stats import StatsReporter

_log = logging.getLogger(__name__)
_ENVS, _NOISE, _MINIBATCHES = 3, 4, 5  # streams of random numbers


@contextmanager
def _in_update_after(step: int) -> Iterator[None]:
    try:
        yield
    except NumberError as fault:
        raise NumberError(f"in the update after step {step}: {fault}") from None


class Training:
    """Goes on from `start`, which is untrained, another run's result, or this run's own checkpoint."""

    def __init__(
        self,
        env: BatchedEnv,
        start: Checkpoint,
        spec: TrainSpec,
        seed: int,
        folder: Path,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        self.standing = TrainState(**start.progress.get("standing", {}))
        self.checkpoints = Checkpoints(folder, start, spec.checkpoint_interval_s)
        self._env, self._spec, self._seed, self._chunk = env, spec, seed, start.config.chunk or 1
        self._parts = parts = build_parts(start, spec, env.device)
        self._loop = RolloutLoop(env, parts.agent, training=True, pulse=pulse)
        self._loop.ticks = self.standing.steps
        first_seed = 2**30 + int(self._random(_ENVS).integers(2**29))
        self._collector = Collector(
            self._loop, [first_seed + slot for slot in range(env.num_envs)], parts.critic
        )
        self._learner = Learner(parts.model, parts.training, spec, env.num_envs, env.has_final_observations)
        self._began: float | None = None  # when training would have begun, had it never paused

    def update_standing(self) -> TrainState:
        self.standing.steps = self._loop.ticks
        if self._began is not None:
            self.standing.duration_s = time.monotonic() - self._began
        return self.standing

    def run(self, stats: StatsReporter) -> Checkpoint:
        """Train to the end. However that comes, the last good state is written."""
        model = self._parts.model
        small = isinstance(model, MlpModel) and model.is_small(self._spec.batch_size)
        self._began = time.monotonic() - self.standing.duration_s
        try:
            with threadpool_limits(1 if small else None, "blas"):
                for step, result in self._overlapped() if self._spec.overlap else self._in_turn():
                    self._report(result, step, stats)
                    # A checkpoint holds no rows, so a resume must go back to before those that wait.
                    if not result.waiting or step >= self._spec.steps:
                        with _in_update_after(step):
                            self.checkpoints.keep(self._parts.get_state(), self.standing, step)
                    self.checkpoints.write_if_due(self.standing.duration_s)
        finally:
            self.update_standing()
            self._began = None
            self.checkpoints.write(self.standing.duration_s)
        if not self.standing.updates:
            _log.warning(
                "training made no update, so the policy is unchanged: of %d steps, %d had no reward "
                "or were taken out by a connector",
                self.standing.steps,
                self.standing.masked,
            )
        return self.checkpoints.last

    def _in_turn(self) -> Iterator[tuple[int, UpdateResult]]:
        while self._loop.ticks < self._spec.steps:
            learn = self._collect(self._sampler())
            self._env.set_learning(True)
            yield learn()
            self._env.set_learning(False)

    def _overlapped(self) -> Iterator[tuple[int, UpdateResult]]:
        pool = ThreadPoolExecutor(1, "learner")
        try:
            learn = self._collect(self._sampler()) if self._loop.ticks < self._spec.steps else None
            while learn is not None:
                sampler = self._sampler()  # copies the weights, before the learner starts to change them
                learning = pool.submit(learn)
                learn = self._collect(sampler) if self._loop.ticks < self._spec.steps else None
                self._env.set_learning(True)
                yield learning.result()
                self._env.set_learning(False)
        finally:
            pool.shutdown(wait=False)  # it may be waiting for a reward, and Ctrl+C must not

    def _rollout_steps(self) -> int:
        left = self._spec.steps - self._loop.ticks
        return max(min(self._spec.rollout_steps, -(-left // (self._env.num_envs * self._chunk))), 1)

    def _sampler(self) -> Sampler:
        return self._parts.model.sampler(self._rollout_steps(), self._random(_NOISE))

    def _collect(self, sampler: Sampler) -> Callable[[], tuple[int, UpdateResult]]:
        """Collect a rollout, and return the work of learning from it."""
        remaining, random = 1 - self._loop.ticks / self._spec.steps, self._random(_MINIBATCHES)
        self._parts.agent.policy = sampler
        rollouts = [self._collector.collect(self._rollout_steps())]
        self.standing.rollouts += 1
        step = self._loop.ticks

        def learn() -> tuple[int, UpdateResult]:
            insist = step >= self._spec.steps and not self.standing.updates
            with _in_update_after(step):
                # Taken out of the list, so that its memory is free before the next rollout is collected.
                return step, self._learner.learn(rollouts.pop(), sampler, remaining, random, insist=insist)

        return learn

    def _report(self, result: UpdateResult, step: int, stats: StatsReporter) -> None:
        standing = self.update_standing()
        standing.learned += result.learned
        standing.masked += result.masked
        standing.updates += bool(result.losses)
        standing.recent_returns = (standing.recent_returns + result.returns.tolist())[-RECENT_EPISODES:]
        episodes = {"Reward": result.returns, "Episode Length": result.lengths}
        if None not in result.successes:
            episodes["Success Rate"] = np.array(result.successes, float)
        values = {
            **self._env.take_stats(),
            **{f"Rollout/{name}": column.mean() for name, column in episodes.items() if len(column)},
            **result.losses,
            "Rollout/Steps Per Second": standing.steps / standing.duration_s,
            "Steps/Executed": step,
            "Steps/Learned": standing.learned,
            "Steps/Masked": standing.masked,
            "Steps/Waiting": result.waiting,
            "Step": step,
            "Is Training": 1,
        }
        for name, value in values.items():
            stats.set_stat(name, value)
        stats.write_stats(step)

    def _random(self, stream: int) -> np.random.Generator:
        """A function of the seed and of the standing, so a resume needs no generator's state."""
        return np.random.default_rng([self._seed, stream, self.standing.rollouts])

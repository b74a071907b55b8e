"""The trainer's rounds of work: a rollout and its update, or updates alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from rollwright.data.finite import NumberError
from rollwright.data.trees import Array
from rollwright.learn.checkpoints import TrainState
from rollwright.learn.interface import Learner, OfflineLearner, UpdateResult
from rollwright.learn.spec import ActingSpec, overlaps
from rollwright.rollout.episodes import EpisodeResult
from rollwright.rollout.loop import RolloutLoop

_ENVS, _NOISE, _MINIBATCHES = 3, 4, 5  # streams of random numbers
_MOST_UPDATES, _LEAST_REPORTS = 200, 20


class Iteration(NamedTuple):
    """One rollout, which ended at `step`, and its update."""

    step: int
    episodes: list[EpisodeResult]
    result: UpdateResult
    stats: Mapping[str, float] = MappingProxyType({})
    """The means of `env.info_keys`."""


class Rollouts:
    """Collects and learns, in turn or at once."""

    def __init__(
        self,
        learner: Learner,
        loop: RolloutLoop,
        spec: ActingSpec,
        state: TrainState,
        seed: int,
        take_stats: Callable[[], Mapping[str, float]] = dict,
    ) -> None:
        self.between_episodes: Callable[[], None] | None = None
        """Called whenever no slot has an episode, just before the next ones start."""
        self._take_stats = take_stats
        self._learner, self._loop, self._spec, self._state, self._seed = learner, loop, spec, state, seed
        self._env = env = loop.env
        self._ticks_a_step = env.num_envs * (learner.agent.pipelines.chunk or 1)
        if (more := learner.stored.all - state.steps) > 0:  # stored after the last checkpoint
            state.steps, state.human_steps = learner.stored
            state.learned += more
            state.rollouts += more  # so that no scene comes again
        loop.ticks, loop.human_ticks = state.steps, state.human_steps
        self.last_step = state.last_step(spec.steps)
        self._seeds: Sequence[int] | None = None
        self.seed_anew()
        self._ended: Array | None = np.ones(env.num_envs, bool)

    @property
    def at_rest(self) -> bool:
        """Whether no slot has an episode under way."""
        return self._ended is not None and bool(self._ended.all())

    def seed_anew(self) -> None:
        """For the next episodes; later ones go on from them."""
        first_seed = 2**30 + int(self._state.random(self._seed, _ENVS).integers(2**29))
        self._seeds = [first_seed + slot for slot in range(self._env.num_envs)]

    def count_steps(self) -> None:
        """Bring the train state up to now."""
        self._state.steps, self._state.human_steps = self._loop.ticks, self._loop.human_ticks

    def iterations(self, before_update: Callable[[], None]) -> Iterator[Iteration]:
        return self._overlapped() if overlaps(self._spec) else self._in_turn(before_update)

    def _in_turn(self, before_update: Callable[[], None]) -> Iterator[Iteration]:
        while steps := self._begin_rollout():
            learn = self._collect(steps)
            if pauses := not self._learner.beside_env:
                self._env.set_learning(True)
            before_update()
            yield learn()
            if pauses:
                self._env.set_learning(False)

    def _overlapped(self) -> Iterator[Iteration]:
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
        actions_left = -((self._loop.ticks - self.last_step) // self._ticks_a_step)
        if actions_left <= 0:
            return 0
        return self._learner.begin_rollout(actions_left, self._state.random(self._seed, _NOISE))

    def _collect(self, steps: int) -> Callable[[], Iteration]:
        """Collect a rollout, and return the work of learning from it."""
        loop, random = self._loop, self._state.random(self._seed, _MINIBATCHES)
        remaining = 1 - loop.ticks / self._spec.steps
        self._env.set_training_steps(loop.ticks)
        for _ in range(steps):
            if self._ended is not None:
                if self.between_episodes and self.at_rest:
                    self.between_episodes()
                    self._env.set_training_steps(loop.ticks)
                loop.start(self._ended, self._seeds)
                self._seeds = None
            self._ended = loop.step().ended
            if self._ended is not None and self._learner.ends_with_episodes and self._ended.any():
                break
        episodes, step = loop.sync(), loop.ticks
        stats = self._take_stats()
        data = [self._learner.end_rollout(loop.context)]
        self._state.rollouts += 1

        def learn() -> Iteration:
            insist = step >= self._spec.steps and not self._state.updates
            try:  # taken out of the list, so that its memory is free before the next rollout is collected
                return Iteration(
                    step, episodes, self._learner.update(data.pop(), remaining, random, insist), stats
                )
            except NumberError as fault:
                raise NumberError(f"in the update after step {step}: {fault}") from None

        return learn


class Updates:
    """Lets an offline learner make `total` updates, some at a time."""

    def __init__(
        self, learner: OfflineLearner, total: int, state: TrainState, seed: int, heartbeat: Callable[[], None]
    ) -> None:
        self._learner, self._total, self._state, self._seed = learner, total, state, seed
        self._heartbeat, self.last_step = heartbeat, state.last_step(total)

    def count_steps(self) -> None:
        return

    def iterations(self, before_update: Callable[[], None]) -> Iterator[Iteration]:
        state, most = self._state, min(-(-self._total // _LEAST_REPORTS), _MOST_UPDATES)
        while (count := min(most, self.last_step - state.steps)) > 0:
            self._heartbeat()
            before_update()
            result = self._learner.update(state.steps, count, state.random(self._seed, _MINIBATCHES))
            state.steps += count
            state.rollouts += 1
            yield Iteration(state.steps, [], result)

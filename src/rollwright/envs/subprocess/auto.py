"""`workers: auto`: envs that start in the run's own process, and move to workers if that is faster."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import psutil

from rollwright.data.layout import Layout
from rollwright.data.trees import Array, Tree
from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.interface import BatchedEnv, EnvWrapper, Step
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess.checksum import outcome
from rollwright.envs.subprocess.costs import best_workers, shares
from rollwright.envs.subprocess.memory import row_bytes
from rollwright.envs.subprocess.pool import Pool
from rollwright.envs.subprocess.understudy import COLD_STEPS, History, Understudy
from rollwright.envs.subprocess.waiting import shorten_torch_spins
from rollwright.envs.subprocess.workers import PooledEnvs
from rollwright.errors import RollwrightError

_log = logging.getLogger(__name__)
_TIMED_STEPS, _TIMED_S = 64, 0.1  # either is enough to choose by


def with_auto_workers(env: BatchedEnv, spec: EnvSpec, kwarg_seed: int, cores: int) -> BatchedEnv:
    """`env` was made from `spec` and `kwarg_seed`, as under `workers: 0`."""
    reasons = {
        "the env moves a real machine": env.hardware,
        "the env is batched already": type(env) is not LocalEnvs,
        "a teleop's input can't be repeated": spec.teleop,
        "there is one env": env.num_envs == 1,
        "the run has one core": cores == 1,
        "the envs differ, so a worker might make others": env.alike is False
        and not (spec.alike or spec.seed_kwarg),
    }
    if reason := next(filter(reasons.get, reasons), None):
        _tell_none(reason)
        return env
    assert isinstance(env, LocalEnvs)
    shorten_torch_spins()
    return AutoEnvs(env, spec, kwarg_seed, cores)


def _tell_none(reason: str) -> None:
    _log.info("workers: auto chose 0: %s", reason)


class AutoEnvs(EnvWrapper):
    """It times only the steps that the run takes anyway, and goes on stepping while workers start."""

    def __init__(self, env: LocalEnvs, spec: EnvSpec, kwarg_seed: int, cores: int) -> None:
        super().__init__(env)
        self._local, self._spec, self._kwarg_seed, self._cores = env, spec, kwarg_seed, cores
        self._observations = Layout(env.observation_space, "observation")
        self._actions = Layout(env.action_space, "action")
        are_same = spec.alike or len(set(env.traits("values"))) == 1
        self._history: History | None = History(None if are_same else env.traits("all"))
        self._understudy: Understudy | None = None
        self._was_reset = False
        self.workers = 0
        """Those that have taken envs over."""

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        observation = self.env.reset(slots, seeds)
        if self._history and not (self._was_reset or slots.all()):
            self._stay("there are fewer episodes than envs")
        elif self._history:
            self._was_reset = True
            self._history.requests.append(
                {"method": "reset", "slots": slots.copy(), "seeds": seeds and [*seeds]}
            )
            self._history.answers.append(self._observations.flatten(observation))
        return observation

    def send(self, actions: Tree) -> None:
        if self._history:
            leaves = [leaf.copy() for leaf in self._actions.flatten(actions)]
            self._history.requests.append({"method": "step", "actions": leaves})
        self.env.send(actions)

    def receive(self) -> Step:
        began = perf_counter()
        step = self.env.receive()
        if history := self._history:
            history.durations_s.append(perf_counter() - began)
            history.answers.append([*self._observations.flatten(step.observation), *outcome(step)])
            try:
                self._decide(history)
            except (RollwrightError, OSError) as reason:  # the envs here are unharmed
                self._stay(str(reason))
        return step

    def close(self) -> None:
        if self._history and self._was_reset:
            self._settle()
            _tell_none("the work was done before a worker could help")
        try:
            if understudy := self._understudy:
                self._understudy = None
                understudy.close()
        finally:
            self._local.close()

    def request_frames(self, camera: str, interval: int) -> None:
        self._tell("request_frames", camera, interval)

    def request_ticks(self) -> None:
        self._tell("request_ticks")

    def request_info(self, keys: Sequence[str]) -> None:
        self._tell("request_info", list(keys))

    def set_training_steps(self, steps: int) -> None:
        self._tell("set_training_steps", steps)

    def set_task(self, slot: int, task: str) -> None:
        self.tasks[slot] = task

    def _tell(self, name: str, *arguments: Any) -> None:
        getattr(self.env, name)(*arguments)
        if self._history:
            self._history.requests.append({"method": "tell", "name": name, "arguments": arguments})

    def _decide(self, history: History) -> None:
        if self._understudy:
            if self._understudy.has_caught_up():
                self._move(self._understudy, history.step_s())
        elif (warm_s := history.durations_s[COLD_STEPS:]) and (
            len(warm_s) >= _TIMED_STEPS or sum(warm_s) >= _TIMED_S
        ):
            self._start_workers(history)

    def _start_workers(self, history: History) -> None:
        size, step_s = row_bytes(self._observations.spaces), history.step_s()
        if not (workers := best_workers(step_s, self.num_envs, size, self._cores - 1)):
            self._stay(f"a step of all envs takes only {1e3 * step_s:.3g} ms")
        # No worker needs more than this process, which holds all the envs.
        elif not (room := psutil.virtual_memory().available // psutil.Process().memory_info().rss):
            self._stay("memory is short")
        else:
            edges = shares(self.num_envs, min(workers, room))
            self._understudy = Understudy(
                Pool(self._spec, edges, self._kwarg_seed, self._cores), history, size
            )

    def _move(self, understudy: Understudy, step_s: float) -> None:
        """The envs that are left behind stay open, since closing one may end a renderer that others use."""
        workers = understudy.pool.workers
        self._local.keep_first(workers[0].rows.start)
        self.env, self.workers = PooledEnvs(understudy.pool, self._local), len(workers)
        self._settle()
        _log.info(
            "workers: auto chose %d beside this process: a step took %.3g ms, and a share takes %.3g ms",
            *(len(workers), 1e3 * step_s, 1e3 * understudy.worker_s()),
        )

    def _stay(self, reason: str) -> None:
        if self._understudy:
            self._understudy.pool.hang_up()
        self._settle()
        _tell_none(reason)

    def _settle(self) -> None:
        """From now on a step doesn't pass through here."""
        self._history = None
        self.reset, self.send, self.receive = self.env.reset, self.env.send, self.env.receive  # type: ignore[method-assign]

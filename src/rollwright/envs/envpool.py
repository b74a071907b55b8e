"""An EnvPool task, whose envs step in C++ threads."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollwright.data.arrays import read_only
from rollwright.data.layout import Layout
from rollwright.data.trees import Array, Tree
from rollwright.envs.gpu.host import InfoColumns
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.envs.spec import EnvSpec
from rollwright.errors import UsageError, blamed_on, did_you_mean
from rollwright.imports import require
from rollwright.timing import Timer

_OWN_KWARGS = {
    "num_envs": "that is env.num_envs",
    "batch_size": "all envs step together",
    "max_episode_steps": "that is env.max_episode_steps",
    "seed": "the seeds follow from the run's",
    "env_seed": "the seeds follow from the run's",
}
_BOOKKEEPING = ("info:env_id", "info:players.env_id")


class EnvPoolEnvs(BatchedEnv):
    """Only slots with an episode are stepped, and each is reset by its number, so no autoreset ever runs.

    A pool takes its seed as it is made, so a seeded reset makes a new one. Steps go through `_send` and
    `_recv`, which carry plain lists of arrays: the Python around them costs as much as eight CartPoles.
    """

    seedable, alike = False, None

    def __init__(self, spec: EnvSpec) -> None:
        self._envpool, self._task = require("envpool", "envpool"), str(spec.id)
        self.num_envs, self.tasks, self._limit = spec.num_envs, [None] * spec.num_envs, spec.max_episode_steps
        self._keys = _pool_keys(spec)
        self.observation_space, self.action_space = self._spaces()
        self._observations = Layout(self.observation_space, "observation")
        self._actions = Layout(self.action_space, "action")
        self._pool: Any = None
        self._state: list[np.ndarray] = []  # the pool's latest columns, with a row for every slot
        self._all = self._live = np.arange(spec.num_envs, dtype=np.int32)
        self._idle = np.ones(spec.num_envs, bool)
        self._sent: list[np.ndarray] = []
        self._never = read_only(np.zeros(spec.num_envs, bool))
        self._one_tick = read_only(np.ones(spec.num_envs, np.int64))
        self._no_infos: Sequence[Mapping[str, Any]] = ({},) * spec.num_envs
        self._sim_step = Timer("sim_step")

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        if seeds is not None or self._pool is None:
            self._open(next((seed for seed in seeds or () if seed is not None), 0))
        elif len(chosen := self._all[slots]):
            self._pool._reset(chosen)
            self._state = self._with(self._pool._recv(), chosen)
        self._set_idle(self._idle & ~slots)
        return self._observation()

    def send(self, actions: Tree) -> None:
        live, leaves = self._live, (actions,) if self._actions.is_leaf else self._actions.flatten(actions)
        self._sent = [live, live]
        for leaf, shape, dtype in self._action_forms:  # the pool checks nothing, and would read past an end
            column = np.array(leaves[leaf], dtype, order="C").reshape(shape)
            self._sent.append(column if live is self._all else column[live])

    def receive(self) -> Step:
        if len(self._live):
            with self._sim_step:
                self._pool._send(self._sent)
                os.sched_yield()  # `_recv` spins before it sleeps, perhaps on the core that the pool needs
                rows = self._pool._recv()
            self._state = rows if self._live is self._all else self._with(rows, self._live)
        state, at, never, ticks = self._state, self._at, self._never, self._one_tick
        reward, ended, cut = state[at["reward"]].astype(float), state[at["done"]], state[at["trunc"]]
        if self._limit:  # some tasks ignore the pool's own
            late = (state[at["elapsed_step"]] >= self._limit) & ~ended
            ended, cut = ended | late, cut | late
        if self._live is not self._all:
            reward[self._idle], ended, ticks = 0.0, ended & ~self._idle, ticks - self._idle
        infos = self._no_infos
        if self._info_columns:
            infos = InfoColumns({key: state[index] for key, index in self._info_columns}, self.num_envs)
        if 1 not in ended.tobytes():  # a quarter of the time of `any`
            return Step(self._observation(), reward, never, never, ticks, infos, None)
        self._set_idle(self._idle | ended)
        return Step(self._observation(), reward, ended & ~cut, ended & cut, ticks, infos, ended)

    def close(self) -> None:
        pool, self._pool = self._pool, None  # its threads end with the last reference
        if pool is not None:
            pool.close()

    def render(self, slot: int) -> np.ndarray:
        if self._pool.render_mode != "rgb_array":
            raise UsageError("the env's render() gave no picture; set `env.kwargs.render_mode: rgb_array`")
        return self._pool.render(slot)[0]

    def _spaces(self) -> tuple[Any, Any]:
        """From the task's description, which needs no pool."""
        if self._task not in (tasks := self._envpool.list_all_envs()):
            with blamed_on("env", "id"):
                raise UsageError(f"EnvPool has no task {self._task!r}{did_you_mean(self._task, tasks)}")
        try:
            described = self._envpool.make_spec(self._task, **self._keys)
        except (TypeError, ValueError, AssertionError) as error:
            reason = (
                str(error).splitlines()[0] if "incompatible" not in str(error) else "one has a wrong type"
            )
            with blamed_on("env", "kwargs"):
                raise UsageError(f"the kwargs don't fit EnvPool's {self._task!r}: {reason}") from None
        if described.config.max_num_players > 1:
            with blamed_on("env", "id"):
                raise UsageError(f"{self._task!r} has several players, and a run has one policy for each env")
        with warnings.catch_warnings(action="ignore"):  # of bounds that it rounds to float32
            return described.gymnasium_observation_space, described.gymnasium_action_space

    def _open(self, seed: int) -> None:
        """Env i gets the seed plus i. All begin an episode, and are idle until they are asked for."""
        self.close()
        self._pool = pool = self._envpool.make_gymnasium(self._task, seed=seed, **self._keys)
        self._at = at = {key: index for index, key in enumerate(pool._state_keys)}
        seen = {_path(key): index for key, index in at.items() if key.partition(":")[0] == "obs"}
        layout = self._observations
        indices = seen.values() if layout.is_leaf else map(seen.__getitem__, layout.paths)
        self._observation_forms = [(i, leaf.dtype) for i, leaf in zip(indices, layout.spaces, strict=True)]
        self._info_columns = [
            (_path(key), index) for key, index in at.items() if key[:5] == "info:" and key not in _BOOKKEEPING
        ]
        self._action_forms = [
            (
                0 if self._actions.is_leaf else self._actions.paths.index(_path(key)),
                (self.num_envs, *(size for size in form.shape if size != -1)),
                form.dtype,
            )
            for key, form in list(pool.spec.action_array_spec.items())[2:]  # after the envs' numbers, twice
        ]
        pool._reset(self._all)
        self._state, self._idle = pool._recv(), ~self._never

    def _with(self, rows: list[np.ndarray], slots: np.ndarray) -> list[np.ndarray]:
        """A new state, with these slots' rows. The pool answers in the order in which it was asked."""
        state = [column.copy() for column in self._state]
        for column, part in zip(state, rows, strict=True):
            column[slots] = part
        return state

    def _set_idle(self, idle: np.ndarray) -> None:
        self._idle, self._live = idle, self._all[~idle] if np.count_nonzero(idle) else self._all

    def _observation(self) -> Tree:
        state, forms = self._state, self._observation_forms
        if self._observations.is_leaf:
            return state[forms[0][0]].astype(forms[0][1], copy=False)
        return self._observations.unflatten(
            [state[index].astype(dtype, copy=False) for index, dtype in forms]
        )


def _pool_keys(spec: EnvSpec) -> dict[str, Any]:
    for key in spec.kwargs.keys() & _OWN_KWARGS.keys():
        with blamed_on("env", "kwargs", key):
            raise UsageError(f"leave out {key} with `vector: envpool`: {_OWN_KWARGS[key]}")
    limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
    return {**spec.kwargs, "num_envs": spec.num_envs, **limit}


def _path(key: str) -> str:
    """The leaf `a/b`, from the pool's `obs:a.b`."""
    return key.split(":", 1)[-1].replace(".", "/")

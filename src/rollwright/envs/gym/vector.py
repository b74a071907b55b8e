"""An existing Gymnasium vector env, in any of its three autoreset modes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from rollwright.data.arrays import read_only, same_trees, to_host, where_trees
from rollwright.data.layout import Layout
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.envs.gym.curriculum import curricula
from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.gym.single import check_flags, is_hardware, look_alike, one_number, refuse_hardware_in
from rollwright.envs.gym.vector_repairs import Copied, Deadline, keep_fractions
from rollwright.envs.interface import BatchedEnv, Step, missing_rewards
from rollwright.envs.spec import TeleopSpec
from rollwright.errors import RollwrightError, UsageError
from rollwright.timing import Timer

_log = logging.getLogger(__name__)
HAS_WORKERS = "has_workers"  # in the metadata of an adapter whose envs reset in other processes
_CLOSE_S = 5.0
_MOST_FLUSHES = 100


def adapt_vector_env(
    env: VectorEnv, chunk: int | None, timeout_s: float, teleop: TeleopSpec | None = None
) -> BatchedEnv:
    """Only a `SyncVectorEnv` can take a `teleop`."""
    if type(env) is SyncVectorEnv:  # its envs are right here, and stepping them ourselves avoids every trap
        env.closed = True  # they are ours now; older Gymnasium would close them as it is collected
        local = LocalEnvs(iter(env.envs).__next__, env.num_envs, chunk, teleop)
        local.hardware |= is_hardware(env)
        return local
    if chunk is not None:
        env.close()
        raise UsageError(
            "env.chunk can't be used with a vector env, whose slots can't stop apart; give one env"
        )
    adapted = VectorEnvs(env, timeout_s)
    with ExitStack() as on_failure:
        on_failure.callback(adapted.close)
        if is_hardware(env) or _holds_hardware(env.unwrapped):
            refuse_hardware_in("a vector env")
        on_failure.pop_all()
    return adapted


def seems_alike(env: VectorEnv) -> bool:
    """Whether one function or id made every slot. Its maker may still have told them apart afterwards."""
    inner = env.unwrapped
    if not isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        return env.num_envs == 1 or type(inner).__module__.startswith("gymnasium.envs.")
    one_source = len(set(map(id, inner.env_fns))) == 1
    return one_source and (isinstance(inner, AsyncVectorEnv) or look_alike(inner.envs))


def _holds_hardware(env: Any) -> bool:
    if not isinstance(env, AsyncVectorEnv):
        return isinstance(env, SyncVectorEnv) and any(map(is_hardware, env.envs))
    try:
        declared = env.call("has_wrapper_attr", "hardware")
        if all(declared):  # asking for an attribute that an env lacks would end its worker
            return any(value is True for value in env.get_attr("hardware"))
        if not any(declared):
            return False
        doubt = "only some have the attribute `hardware`"
    except Exception as error:  # whatever the worker raised
        doubt = f"asking for the attribute `hardware` failed with {error!r}"
    raise UsageError(
        f"can't tell whether the envs of this async vector env move a real machine: {doubt}; "
        "give a target that makes one env, with `num_envs` and `workers`"
    )


class VectorEnvs(BatchedEnv):
    """Idle slots go on stepping inside the vector env, and what they do is hidden."""

    def __init__(self, env: VectorEnv, timeout_s: float = 300) -> None:
        self._env, self._deadline = env, Deadline(env.unwrapped, timeout_s)
        self.num_envs, self.tasks = env.num_envs, [None] * env.num_envs
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.fps = env.metadata.get("render_fps")
        self._layout = Layout(self.observation_space, "observation")
        inner = env.unwrapped
        # Vector envs of one class share their metadata, so the attribute comes first.
        mode = getattr(inner, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        next_step = self._mode is AutoresetMode.NEXT_STEP
        # Without shared memory, a worker that is reset still makes the autoreset that was due.
        self._autoresets_anyway = next_step and isinstance(inner, AsyncVectorEnv) and not inner.shared_memory
        self._resets_slots = self._mode is AutoresetMode.DISABLED or (
            type(env) is AsyncVectorEnv and not self._autoresets_anyway
        )
        self._seeds_each_slot = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        self.seedable = self._resets_slots and self._seeds_each_slot
        self.resets_in_step = self._mode is AutoresetMode.SAME_STEP
        self.late_starts = next_step and not self._resets_slots
        keep_fractions(inner)
        if isinstance(inner, SyncVectorEnv) and self._mode is AutoresetMode.SAME_STEP:
            inner.envs[:] = map(Copied, inner.envs)
        self._may_overwrite = isinstance(inner, AsyncVectorEnv) or bool(env.metadata.get(HAS_WORKERS))
        self._idle = np.ones(env.num_envs, bool)
        self._unreset = np.zeros(env.num_envs, bool)  # ended in the last step, and not reset by us since
        self._warming = np.zeros(env.num_envs, bool)  # in NEXT_STEP mode, about to make the fake transition
        self._latest: Tree = None  # the vector env's own observations, after any autoreset
        self._shown: Tree = None
        self._actions: Tree = None
        self._curricula: list[Callable[[int], object]] | None = None
        self._one_tick = read_only(np.ones(env.num_envs, np.int64))
        self._sim_step = Timer("sim_step")

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        if self._latest is None or (seeds is not None and not self.seedable):
            if self._autoresets_anyway:
                self._flush_autoresets(seeds)
            self._reset_inside(None, seeds)
            self._shown = self._latest
        elif self.late_starts:
            self._warming |= slots
        elif self._resets_slots and (seeds is not None or self._mode is not AutoresetMode.SAME_STEP):
            self._reset_inside(slots, seeds)
        if seeds is not None and not self.seedable:
            self._idle[:], self._warming[:] = True, False
        self._idle &= ~slots
        if not self._warming.any():
            self._shown = where_trees(slots, self._latest, self._shown)
        return self._shown

    def send(self, actions: Tree) -> None:
        # DISABLED asserts on stepping a finished env, or goes on silently.
        if self._mode is AutoresetMode.DISABLED and self._unreset.any():
            self._reset_inside(self._unreset, None)
        self._actions = map_tree(np.array, actions)

    def receive(self) -> Step:
        with self._sim_step, self._deadline.naming_workers():
            result: Any = self._env.step(self._actions)
        self._latest = observation = self._layout.conform(result[0], self.num_envs)
        reward, terminated, truncated = (
            self._column(result[1], "reward", float),
            self._column(result[2], "terminated", bool),
            self._column(result[3], "truncated", bool),
        )
        infos = _rows(result[4], self.num_envs)
        self._unreset = terminated | truncated
        hidden = self._idle | self._warming
        if not np.count_nonzero(hidden | self._unreset):  # as in most steps
            self._shown, missing = observation, missing_rewards(infos)
            return Step(observation, reward, terminated, truncated, self._one_tick, infos, None, missing)
        live = ~hidden
        terminated, truncated = terminated & live, truncated & live
        ended = terminated | truncated
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            observation = self._with_finals(ended, truncated, infos)
        if self._idle.any():
            observation = where_trees(self._idle, self._shown, observation)
        self._shown, self._idle, self._warming = observation, self._idle | ended, np.zeros_like(ended)
        if any(infos):
            infos = [info if is_live else {} for info, is_live in zip(infos, live.tolist(), strict=True)]
        return Step(
            observation,
            np.where(live, reward, 0.0),
            terminated,
            truncated,
            live.astype(np.int64),
            infos,
            ended if ended.any() else None,
            missing_rewards(infos),
        )

    def set_training_steps(self, steps: int) -> None:
        with self._deadline.naming_workers():
            if self._curricula is None:
                self._curricula = curricula([self._env])
            for tell in self._curricula:
                tell(steps)

    def close(self) -> None:
        self._deadline.seconds = _CLOSE_S  # after Ctrl+C, an answer that it waits for may never come
        with suppress(RollwrightError), self._deadline.naming_workers():
            self._env.close()

    def render(self, slot: int) -> np.ndarray:
        frames: Any = self._env.render()
        if not frames or not isinstance(frames[slot], np.ndarray):
            raise UsageError(
                "the vector env's render() gave no picture; make it with render_mode='rgb_array'"
            )
        return frames[slot]

    def _reset_inside(self, slots: np.ndarray | None, seeds: Sequence[int | None] | None) -> None:
        seed: Any = None
        if seeds is not None:
            seed = list(seeds) if self._seeds_each_slot else seeds[0]
        options = None if slots is None else {"reset_mask": slots.copy()}
        with self._deadline.naming_workers():
            result = self._env.reset(seed=seed, options=options)
        self._latest = self._layout.conform(result[0], self.num_envs)
        self._unreset = self._unreset & (False if slots is None else ~slots)

    def _flush_autoresets(self, seeds: Sequence[int | None] | None) -> None:
        """Take steps that nobody sees, until no autoreset is due that would replace a new episode."""
        for attempt in range(_MOST_FLUSHES):
            if not self._unreset.any():
                return
            self._reset_inside(None, None if attempt else seeds)
            with self._deadline.naming_workers():
                _, _, terminated, truncated, _ = self._env.step(self._actions)
            self._unreset = terminated | truncated
        raise UsageError("this vector env can't be reset; use shared_memory=True or another autoreset mode")

    def _column(self, values: Any, name: str, dtype: type) -> np.ndarray:
        column = values if type(values) is np.ndarray else to_host(values)
        if column.size != self.num_envs:
            raise ValueError(
                f"{name} has shape {column.shape}, expected one for each of {self.num_envs} envs"
            )
        if dtype is bool and column.dtype != bool:
            check_flags(name, column, self.num_envs)
        elif column.dtype.kind not in "biuf":
            column = np.array(list(map(one_number, column.flat)))
        return column.astype(dtype).reshape(-1)

    def _with_finals(self, ended: np.ndarray, truncated: np.ndarray, infos: list[dict[str, Any]]) -> Tree:
        rows = self._layout.split(self._latest)
        for slot in np.flatnonzero(ended).tolist():
            if (final := infos[slot].get("final_obs")) is None:
                raise UsageError("a vector env in SAME_STEP mode must give info['final_obs'] at an ending")
            if self._may_overwrite and truncated[slot] and same_trees(final, rows[slot]):
                self._may_overwrite = False
                _log.warning(
                    "a final observation equals the next episode's first. If the env reuses its buffer, "
                    "SAME_STEP has overwritten it and values are learned wrongly: use another autoreset mode"
                )
            statistics = {key: infos[slot][key] for key in infos[slot].keys() & {"episode"}}  # a wrapper's
            rows[slot], infos[slot] = final, infos[slot].get("final_info", infos[slot]) | statistics
        return self._layout.stack(rows)


def _rows(infos: Any, count: int) -> list[dict[str, Any]]:
    if not infos:
        return [{}] * count
    if isinstance(infos, Mapping):
        return [_row(infos, slot) for slot in range(count)]
    rows = list(infos) if isinstance(infos, list | tuple) else []  # as DictInfoToList gives them
    if len(rows) != count or not all(isinstance(row, Mapping) for row in rows):
        raise UsageError(f"the vector env's info is {infos!r:.100}; expected a dict, or one for each env")
    return rows


def _row(infos: Mapping[str, Any], slot: int) -> dict[str, Any]:
    """One slot's info from a vector info, in which `_key` says which slots have `key`."""
    row = {}
    for key, values in infos.items():
        is_mask = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        if is_mask or (f"_{key}" in infos and not infos[f"_{key}"][slot]):
            continue
        if isinstance(values, Mapping):
            row[key] = _row(values, slot)
        else:
            row[key] = values[slot] if isinstance(values, list | tuple) or np.ndim(values) else values
    return row

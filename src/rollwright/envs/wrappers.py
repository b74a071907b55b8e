"""`env.wrappers`: Gymnasium wrappers around each env."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from rollwright.envs.gym.single import is_hardware, warn_once
from rollwright.envs.sb3 import refuse_vec_wrapper
from rollwright.envs.spec import WrapperSpec
from rollwright.errors import UsageError, blamed_on
from rollwright.imports import call_target, import_target

_NORMALIZERS = {
    NormalizeObservation: "no checkpoint keeps its statistics; use train.normalize_observations",
    NormalizeReward: "the returns that are reported are scaled too; use train.normalize_rewards",
}


class SelectEntries(gymnasium.ObservationWrapper):
    """Shows only these entries of a vector observation, as to hide an env's velocities."""

    def __init__(self, env: gymnasium.Env, entries: Sequence[int]) -> None:
        super().__init__(env)
        space, self._entries = env.observation_space, np.asarray(entries)
        if not isinstance(space, spaces.Box) or len(space.shape) != 1:
            raise UsageError(f"SelectEntries needs a vector observation, and the env's is {space}")
        known = self._entries.dtype.kind == "i" and np.isin(self._entries, range(space.shape[0])).all()
        if self._entries.ndim != 1 or not known:
            raise UsageError(f"expected a list of entries from 0 to {space.shape[0] - 1}, got {entries!r}")
        low, high = space.low[self._entries], space.high[self._entries]
        self.observation_space = spaces.Box(low, high, dtype=low.dtype.type)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.asarray(observation)[self._entries]


def wrapped(env: Any, wrappers: Sequence[WrapperSpec]) -> Any:
    """The first is innermost. If one fails, the env is closed."""
    with ExitStack() as on_failure:
        on_failure.callback(getattr(env, "close", lambda: None))
        for index, wrapper in enumerate(wrappers):
            with blamed_on("env", "wrappers", index):
                env = _wrap(env, wrapper)
        on_failure.pop_all()
    return env


def _wrap(env: Any, wrapper: WrapperSpec) -> gymnasium.Env:
    wrap = import_target(wrapper.target)
    refuse_vec_wrapper(wrap)
    outer = call_target(partial(wrap, env), wrapper.target, wrapper.kwargs)
    if not isinstance(outer, gymnasium.Env):
        raise UsageError(f"{wrapper.target!r} gave a {type(outer).__name__}; expected a Gymnasium env")
    if is_hardware(env) and not is_hardware(outer):
        raise UsageError(
            f"{wrapper.target!r} hides that the env moves a real machine; subclass gymnasium.Wrapper"
        )
    if harm := _NORMALIZERS.get(type(outer)):
        warn_once(f"the env is wrapped in {type(outer).__name__}, but {harm}")
    return outer

"""Repairs to the innermost of a Gymnasium vector env, which work under any wrappers."""

from __future__ import annotations

import copy
import multiprocessing
import multiprocessing.connection
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv

from rollwright.data.trees import Tree
from rollwright.errors import RollwrightError


class Copied(gymnasium.ObservationWrapper):
    """SAME_STEP keeps the final observation uncopied, so an env that reuses its buffer would overwrite it."""

    def observation(self, observation: Tree) -> Tree:
        return copy.deepcopy(observation)


def keep_fractions(env: Any) -> None:
    """A vector info takes its dtype from the first env, so after an int, 0.7 would become 0."""
    add = env._add_info

    def widen_and_add(infos: dict[str, Any], info: dict[str, Any], slot: int) -> Any:
        for key, value in info.items():
            column = infos.get(key)
            if isinstance(value, float | np.floating) and isinstance(column, np.ndarray):
                infos[key] = column.astype(float) if column.dtype.kind in "biu" else column
        return add(infos, info, slot)

    env._add_info = widen_and_add


class Deadline:
    """Limits an async env's waits for its workers, which by default last for ever."""

    def __init__(self, env: Any, seconds: float) -> None:
        self.seconds = seconds
        self._env: Any = env if isinstance(env, AsyncVectorEnv) else None
        if self._env is not None:
            env.reset_wait, env.step_wait = self._limited(env.reset_wait), self._limited(env.step_wait)

    @contextmanager
    def naming_workers(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError, multiprocessing.TimeoutError) as error:
            if self._env is None:
                raise
            pipes, processes = self._env.parent_pipes, self._env.processes
            if raised := [slot for slot, pipe in enumerate(pipes) if pipe is None]:
                cause = f"the workers of envs {raised} raised {error!r}"
            elif isinstance(error, multiprocessing.TimeoutError):
                silent = [slot for slot, pipe in enumerate(pipes) if not pipe.poll()]
                cause = f"the workers of envs {silent} gave no answer in {self.seconds:g} s"
            else:
                multiprocessing.connection.wait([process.sentinel for process in processes], 1)
                for process in processes:
                    process.join(0.01)
                dead = [slot for slot, process in enumerate(processes) if not process.is_alive()]
                cause = f"the workers of envs {dead} died"
            for process in processes:
                process.kill()
            self._env.closed = True  # its own close would wait for the answers
            raise RollwrightError(f"in the vector env, {cause}") from error

    def _limited(self, wait: Callable[[float], Any]) -> Callable[..., Any]:
        return lambda timeout=None: wait(self.seconds if timeout is None else timeout)

"""A Stable-Baselines3 `VecEnv` as a batched env."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from rollwright.envs.gym.curriculum import curricula
from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.gym.single import is_hardware, look_alike, refuse_hardware_in
from rollwright.envs.gym.vector import HAS_WORKERS, adapt_vector_env
from rollwright.envs.gym.vector_repairs import Copied
from rollwright.envs.interface import BatchedEnv
from rollwright.envs.spec import EnvSpec
from rollwright.errors import RollwrightError, UsageError

_MODULE = "stable_baselines3.common.vec_env"  # loaded wherever there is a VecEnv, so never imported here


def is_vec_env(env: Any) -> bool:
    return _MODULE in sys.modules and isinstance(env, sys.modules[_MODULE].VecEnv)


def is_plain_vec_env(env: Any) -> bool:
    """Whether its envs are right here with nothing around them, so that we can step them ourselves."""
    return is_vec_env(env) and type(env) is sys.modules[_MODULE].DummyVecEnv


def refuse_vec_wrapper(wrapper: Any) -> None:
    """`env.wrappers` go around each single env, where one for a VecEnv would crash."""
    sb3 = sys.modules.get(_MODULE)
    if sb3 and isinstance(wrapper, type) and issubclass(wrapper, sb3.VecEnvWrapper):
        instead = {
            sb3.VecNormalize: "set train.normalize_observations and train.normalize_rewards",
            sb3.VecFrameStack: "list frame_stack under connectors.observation",
        }.get(wrapper, "return the wrapped VecEnv from env.target")
        raise UsageError(f"{wrapper.__name__} wraps a VecEnv, not one env; leave it out, and {instead}")


def adapt_vec_env(env: Any, spec: EnvSpec) -> BatchedEnv:
    sb3, inner = sys.modules[_MODULE], env.unwrapped
    is_local = isinstance(inner, sb3.DummyVecEnv)
    alike = env.num_envs == 1 or (is_local and look_alike(inner.envs))
    adapted: BatchedEnv
    if is_plain_vec_env(env):
        adapted = LocalEnvs(iter(env.envs).__next__, env.num_envs, spec.chunk, spec.teleop)
        adapted.hardware |= is_hardware(env)
    else:
        with ExitStack() as on_failure:
            on_failure.callback(env.close)
            _refuse_normalizer(sb3.unwrap_vec_normalize(env))
            if is_hardware(env) or _holds_hardware(inner, is_local):
                refuse_hardware_in("a VecEnv")
            on_failure.pop_all()
        if is_local:
            inner.envs[:] = map(Copied, inner.envs)
        adapted = adapt_vector_env(
            _AsVectorEnv(env, spec.worker_timeout_s), spec.chunk, spec.worker_timeout_s
        )
    adapted.alike = None if alike else False
    return adapted


def _refuse_normalizer(normalizer: Any) -> None:
    if normalizer is not None and (normalizer.training or normalizer.norm_reward):
        raise UsageError(
            "under VecNormalize the reported returns would be scaled, and no checkpoint would keep its "
            "statistics; leave it out, and set train.normalize_observations and train.normalize_rewards"
        )


def _holds_hardware(inner: Any, is_local: bool) -> bool:
    if is_local:
        return any(map(is_hardware, inner.envs))
    if not isinstance(inner, sys.modules[_MODULE].SubprocVecEnv):
        return False
    return any(value is True for value in inner.get_attr("hardware", _having(inner, "hardware")))


def _having(workers: Any, name: str) -> list[int]:
    """The slots whose env has this attribute. Asking another for it would end its worker."""
    return np.flatnonzero(workers.env_method("has_wrapper_attr", name)).tolist()


class _AsVectorEnv(VectorEnv):
    """A VecEnv resets within the step that ends an episode, as Gymnasium's SAME_STEP mode does."""

    def __init__(self, env: Any, timeout_s: float) -> None:
        self._env, self._timeout_s, self.num_envs = env, timeout_s, env.num_envs
        self._pipes = getattr(env.unwrapped, "remotes", ())
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        self.metadata = {
            **env.metadata,
            "autoreset_mode": AutoresetMode.SAME_STEP,
            HAS_WORKERS: bool(self._pipes),
        }

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._env.seed(seed)
        return self._env.reset(), {}

    def step(self, actions: Any) -> Any:
        try:
            self._env.step_async(actions)
            for slot, pipe in enumerate(self._pipes):
                if not pipe.poll(self._timeout_s):
                    raise TimeoutError(f"env {slot} gave no answer in {self._timeout_s:g} s")
            observation, reward, done, infos = self._env.step_wait()
        except (EOFError, ConnectionError, TimeoutError) as error:
            if not self._pipes:
                raise
            self._kill_workers()
            raise RollwrightError(f"a worker of the VecEnv raised, died or hangs: {error!r}") from error
        infos, done = [dict(info) for info in infos], np.asarray(done, bool)
        truncated = done & np.array([bool(info.pop("TimeLimit.truncated", False)) for info in infos])
        for slot in np.flatnonzero(done).tolist():
            if "terminal_observation" not in infos[slot]:
                raise UsageError("a VecEnv must give info['terminal_observation'] at an ending")
            infos[slot]["final_obs"] = infos[slot].pop("terminal_observation")
        return observation, reward, done & ~truncated, truncated, infos

    def set_training_steps(self, steps: int) -> None:
        for tell in self._curricula:
            tell(steps)

    @cached_property
    def _curricula(self) -> list[Callable[[int], object]]:
        inner, method = self._env.unwrapped, "set_training_steps"
        if self._pipes:
            return [
                *curricula([self._env]),
                partial(inner.env_method, method, indices=_having(inner, method)),
            ]
        return curricula([self._env, *getattr(inner, "envs", ())])

    def render(self) -> Any:
        return self._env.get_images()

    def close_extras(self, **kwargs: Any) -> None:
        if self._pipes and self._env.unwrapped.waiting:  # its own close would wait for that step
            self._kill_workers()
        self._env.close()

    def _kill_workers(self) -> None:
        inner = self._env.unwrapped
        for process in inner.processes:
            process.kill()
        inner.closed = True

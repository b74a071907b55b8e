"""From the `env` key to envs in this process."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rollwright.envs.envpool import EnvPoolEnvs
from rollwright.envs.gpu.simulators import is_simulator, make_task
from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.gym.native import make_native
from rollwright.envs.gym.single import is_hardware, refuse_hardware_in
from rollwright.envs.gym.vector import adapt_vector_env, seems_alike
from rollwright.envs.interface import BatchedEnv
from rollwright.envs.sb3 import adapt_vec_env, is_plain_vec_env, is_vec_env
from rollwright.envs.spec import EnvSpec
from rollwright.envs.wrappers import wrapped
from rollwright.errors import UsageError, blamed_on
from rollwright.imports import call_target, import_target, require


def make_envs(spec: EnvSpec, seed: int | None = None, kwarg_seed: int = 0) -> BatchedEnv:
    """The envs of an `id` or a `target`, stepped here whatever `workers` says.

    Under `seed_kwarg` the first is made with `kwarg_seed`, and each further one with the next number.
    """
    if spec.setup:
        with blamed_on("env", "setup"):
            _set_up(import_target(spec.setup))
    if spec.vector:
        return EnvPoolEnvs(spec) if spec.vector == "envpool" else make_native(_seeded(spec, kwarg_seed))
    first = _make_first(_seeded(spec, kwarg_seed), seed)
    if not (isinstance(first, BatchedEnv) or is_vec_env(first)) and is_simulator(first):
        first = _adapt_simulator(first, spec)
    if not (isinstance(first, VectorEnv | BatchedEnv) or is_vec_env(first)):
        envs = itertools.chain(
            [first], (_make_one(_seeded(spec, n)) for n in itertools.count(kwarg_seed + 1))
        )
        return LocalEnvs(
            lambda: wrapped(_limited(next(envs), spec), spec.wrappers), spec.num_envs, spec.chunk, spec.teleop
        )
    if spec.num_envs not in (1, first.num_envs) or spec.fixed_workers or spec.max_episode_steps:
        first.close()
        raise UsageError(
            f"the target gives a batched env of {first.num_envs}; "
            "leave out num_envs, workers and max_episode_steps"
        )
    if spec.wrappers:
        first.close()
        with blamed_on("env", "wrappers"):
            raise UsageError("wrappers go around single envs, and this env is batched; wrap it in a target")
    if spec.teleop and type(first) is not SyncVectorEnv and not is_plain_vec_env(first):
        first.close()
        with blamed_on("env", "teleop"):
            raise UsageError(
                "a teleop is read beside one env before each of its ticks, which a batched env doesn't "
                "allow; give a target that makes one Gymnasium env, with `num_envs` and `workers`"
            )
    if isinstance(first, VectorEnv):
        alike = None if seems_alike(first) else False
        first = adapt_vector_env(first, spec.chunk, spec.worker_timeout_s, spec.teleop)
        first.alike = alike
    return adapt_vec_env(first, spec) if is_vec_env(first) else first


def _seeded(spec: EnvSpec, seed: int) -> EnvSpec:
    if not spec.seed_kwarg:
        return spec
    return spec.model_copy(update={"kwargs": {**spec.kwargs, spec.seed_kwarg: seed}})


@functools.cache
def _set_up(hook: Callable[[], object]) -> object:
    """Once a process, as an app can start only once. The cache also keeps what it returns alive."""
    return hook()


def _make_first(spec: EnvSpec, seed: int | None) -> Any:
    if spec.target is None:
        with blamed_on("env", "id"):
            return make_task(spec, seed) or _make_one(spec)
    with blamed_on("env", "target"):
        import_target(spec.target)
    if seed is not None and (torch := sys.modules.get("torch")):  # a simulator randomises as it is built
        torch.manual_seed(seed)
    return _make_one(spec)


def _adapt_simulator(env: Any, spec: EnvSpec) -> BatchedEnv:
    with ExitStack() as on_failure:
        on_failure.callback(getattr(env, "close", lambda: None))
        if is_hardware(env):
            refuse_hardware_in("a batched simulator's interface")
        for key in ("chunk", "max_episode_steps"):
            if getattr(spec, key):
                with blamed_on("env", key):
                    raise UsageError(f"{key} can't be used with a GPU simulator, which ends episodes itself")
        require("torch", "train")
        from rollwright.envs.gpu.tensors import TensorEnvs

        adapted = TensorEnvs(env)
        on_failure.pop_all()
    return adapted


def _make_one(spec: EnvSpec) -> Any:
    if spec.target is not None:
        with blamed_on("env", "kwargs" if spec.kwargs else "target"):
            return call_target(import_target(spec.target), spec.target, spec.kwargs)
    with blamed_on("env", "id"):
        limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
        try:
            return gymnasium.make(str(spec.id), **{**spec.kwargs, **limit})
        except (gymnasium.error.Error, ModuleNotFoundError) as error:
            raise UsageError(f"can't make {spec.id!r}: {error}") from None
        except TypeError as error:
            if "keyword argument" not in str(error):
                raise
            with blamed_on("env", "kwargs"):
                raise UsageError(
                    f"the kwargs don't fit {spec.id!r}: {str(error).split(' was raised from')[0]}"
                ) from None


def _limited(env: Any, spec: EnvSpec) -> Any:
    if spec.target and spec.max_episode_steps:
        if not isinstance(env, gymnasium.Env):
            raise UsageError(f"max_episode_steps needs a gymnasium.Env, and a {type(env).__name__} is none")
        return gymnasium.wrappers.TimeLimit(env, spec.max_episode_steps)
    return env

"""The vector env that an id has registered beside its single env, which steps all its copies as arrays."""

from __future__ import annotations

import gymnasium

from rollwright.envs.gym.vector import adapt_vector_env
from rollwright.envs.interface import BatchedEnv
from rollwright.envs.spec import EnvSpec
from rollwright.errors import UsageError, blamed_on


def make_native(spec: EnvSpec) -> BatchedEnv:
    if "num_envs" in spec.kwargs:
        with blamed_on("env", "kwargs", "num_envs"):
            raise UsageError("leave out num_envs with `vector: native`: that is env.num_envs")
    limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
    try:
        env = gymnasium.make_vec(
            str(spec.id), spec.num_envs, "vector_entry_point", **{**spec.kwargs, **limit}
        )
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        if "have a vector entry point" in str(error):
            with blamed_on("env", "vector"):
                raise UsageError(f"{spec.id!r} has no native vector env; leave out `vector`") from None
        with blamed_on("env", "id"):
            raise UsageError(f"can't make {spec.id!r}: {error}") from None
    except TypeError as error:
        if "keyword argument" not in str(error):
            raise
        key = "max_episode_steps" if limit and "max_episode_steps" in str(error) else "kwargs"
        with blamed_on("env", key):
            raise UsageError(f"the keys don't fit the vector env of {spec.id!r}: {error}") from None
    adapted = adapt_vector_env(env, None, spec.worker_timeout_s)
    adapted.alike = None  # one id made them all
    return adapted

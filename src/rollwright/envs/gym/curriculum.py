"""Telling an env how far the training has come, if it or a wrapper of it has `set_training_steps`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rollwright.envs.gym.single import innermost, layers
from rollwright.errors import UsageError

_METHOD = "set_training_steps"


def curricula(envs: Iterable[Any]) -> list[Callable[[int], object]]:
    """Each such method of these envs, which may be vector envs or simulators."""
    found: list[Callable[[int], object]] = []
    for env in envs:
        # Equal methods count once: the last layer comes twice, and some wrappers pass attributes on.
        found += filter(callable, dict.fromkeys(getattr(layer, _METHOD, None) for layer in layers(env)))
        inner = innermost(env)
        if isinstance(inner, SyncVectorEnv):
            found += curricula(inner.envs)
        elif isinstance(inner, AsyncVectorEnv) and any(have := inner.call("has_wrapper_attr", _METHOD)):
            if not all(have):  # calling it would end the workers of the others
                raise UsageError(f"only some envs of this async vector env have {_METHOD}; give it to all")
            found.append(partial(inner.call, _METHOD))
    return found

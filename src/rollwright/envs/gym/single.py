"""What is asked of one Gymnasium env, and what it may say about itself."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NoReturn

import gymnasium
import numpy as np

from rollwright.errors import UsageError

_MOST_WRAPPERS = 200  # ends a cycle


def innermost(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def is_hardware(env: Any) -> bool:
    """Whether the env, or any wrapper around it, says that it moves a real machine."""
    layers = [env]
    while len(layers) < _MOST_WRAPPERS and (inner := getattr(layers[-1], "env", None)) is not None:
        layers.append(inner)
    return any(getattr(layer, "hardware", False) is True for layer in (*layers, innermost(env)))


def refuse_hardware_in(kind: str) -> NoReturn:
    raise UsageError(
        f"a real machine can't be stepped in {kind}, which resets and moves its envs unasked; "
        "give the target that makes one Gymnasium env"
    )


def read_signature(env: Any) -> dict[str, Any]:
    """An attribute of another kind means something else, as a game's `units` do, and is left out."""
    inner, signature = innermost(env), dict[str, Any]()
    for key in ("joint_names", "units"):
        names = getattr(inner, key, None)
        if isinstance(names, np.ndarray | tuple):
            names = names.tolist() if isinstance(names, np.ndarray) else list(names)
        if isinstance(names, str | list) and names and all(isinstance(name, str) for name in names):
            signature[key] = names
    rate = getattr(inner, "control_hz", None)
    if isinstance(rate, Real) and 0 < float(rate) < math.inf:
        signature["control_hz"] = np.asarray(rate).item()
    return signature


def require_equal_spaces(envs: Sequence[Any]) -> None:
    for name in ("observation_space", "action_space"):
        first = getattr(envs[0], name, None)
        if not isinstance(first, gymnasium.Space):
            raise UsageError(f"expected a Gymnasium env, but the {type(envs[0]).__name__} has no {name}")
        for slot, env in enumerate(envs):
            if getattr(env, name) != first:
                raise UsageError(f"env {slot}'s {name} is {getattr(env, name)}, and env 0's is {first}")


def checked_reset(env: Any, seed: int | None) -> Any:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "reset() got an unexpected keyword argument" not in str(error):
            raise
        raise UsageError(
            f"{error}; expected reset(self, *, seed=None, options=None), as in Gymnasium 1.x"
        ) from None
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise UsageError("the env's reset must return (observation, info), as in Gymnasium 1.x")
    return result


def checked_step(result: Any) -> Any:
    if not (isinstance(result, tuple | list) and len(result) == 5 and isinstance(result[4], Mapping)):
        raise UsageError(
            "the env's step must return (observation, reward, terminated, truncated, info), "
            "with a dict as info, as in Gymnasium 1.x"
        )
    return result


def one_number(reward: Any) -> float:
    try:
        return float(np.asarray(reward, np.float64).item())
    except (TypeError, ValueError):
        raise ValueError(f"a reward must be one number, got {reward!r:.200}") from None

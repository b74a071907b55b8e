"""What is asked of one Gymnasium env, and what it may say about itself."""

from __future__ import annotations

import functools
import gc
import logging
import math
import sys
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal, NoReturn

import gymnasium
import numpy as np

from rollwright.data.arrays import is_tensor, to_host
from rollwright.errors import UsageError

_log = logging.getLogger(__name__)
_MOST_WRAPPERS = 200  # ends a cycle
_MOST_COMPARED = 1024
View = Literal["values", "public", "all"]


def innermost(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def layers(env: Any) -> list[Any]:
    found = [env]
    while len(found) < _MOST_WRAPPERS and (inner := getattr(found[-1], "env", None)) is not None:
        found.append(inner)
    return [*found, innermost(env)]


def is_hardware(env: Any) -> bool:
    """Whether the env, or any wrapper around it, says that it moves a real machine."""
    return any(getattr(layer, "hardware", False) is True for layer in layers(env))


def reports_rows(env: Any) -> bool:
    """Whether it tells in `info["executed"]` what really ran, as a `RemoteEnv` does."""
    return hasattr(innermost(env), "step_chunk")


def limits_actions(env: Any) -> bool:
    """Whether its `executed_action()` tells what its limits made of the last action, in the same terms."""
    inner = innermost(env)
    return callable(getattr(inner, "executed_action", None)) and env.action_space == inner.action_space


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
            f"with a dict as info, as in Gymnasium 1.x; it gave {_outline(result)}"
        )
    if type(result[2]) is not bool or type(result[3]) is not bool:
        check_flags("terminated", result[2], 1)
        check_flags("truncated", result[3], 1)
    return result


def check_flags(name: str, flags: Any, count: int) -> None:
    """Python would take the text "False", the list [False], 0.3 and NaN all for true."""
    if flags is None and count == 1:  # as from `info.get(...)`, and false in any reading
        warn_once(f"the env's {name} is None, which is taken for False")
        return
    array = to_host(flags)
    whole = array.dtype.kind in "biu" or (array.dtype.kind == "f" and np.isin(array, (0, 1)).all())
    if (
        not whole
        or array.size != count
        or (count == 1 and isinstance(flags, list | tuple) and not array.any())
    ):
        expected = "True or False" if count == 1 else f"True or False for each of {count} envs"
        raise UsageError(f"the env's {name} is {flags!r:.100}; expected {expected}")


@functools.cache
def warn_once(message: str) -> None:
    _log.warning(message)


def _outline(result: Any) -> str:
    parts = result if isinstance(result, tuple | list) else [result]
    return ", ".join(type(part).__name__ for part in parts[:8])


def look_alike(envs: Sequence[Any]) -> bool:
    """Whether new envs have the same classes, time limits and public attributes. Others can be handles."""
    return any(len({traits(env, view) for env in envs}) == 1 for view in ("values", "public"))


def traits(env: Any, view: View) -> str:
    """Its layers' classes, with the plain data of their attributes.

    Reading `__dict__` makes an env's steps slower for good. `values` avoids that, but has another form
    for an env whose `__dict__` has been read.
    """
    by_name = _attributes if view == "all" else _public_attributes
    attributes = gc.get_referents if view == "values" else by_name
    compared = [layer for layer in layers(env) if not _is_monitor(layer)]
    return repr([(type(layer), _plain_data(attributes(layer))) for layer in compared])


def _is_monitor(layer: Any) -> bool:
    """Stable-Baselines3's Monitor holds the time when it was made, in which equal envs differ."""
    module = sys.modules.get("stable_baselines3.common.monitor")
    return module is not None and isinstance(layer, module.Monitor)


def _attributes(layer: Any) -> dict[str, Any]:
    return getattr(layer, "__dict__", {})


def _public_attributes(layer: Any) -> dict[str, Any]:
    named = _attributes(layer)
    return {key: named[key] for key in named if key[:1] != "_" or key == "_max_episode_steps"}


def _plain_data(value: Any, depth: int = 4) -> Any:
    """None for any other object, and for what is too deep or too large to be a task's settings."""
    if isinstance(value, np.ndarray) and value.dtype != object and value.size <= _MOST_COMPARED:
        return value.tobytes()
    if isinstance(value, Mapping | list | tuple) and depth and len(value) <= _MOST_COMPARED:
        parts = [*value, *value.values()] if isinstance(value, Mapping) else value
        return [_plain_data(part, depth - 1) for part in parts]
    return value if isinstance(value, str | Real) else None


def one_number(reward: Any) -> float:
    if isinstance(reward, float):
        return reward
    array = np.asarray(to_host(reward) if is_tensor(reward) else reward, object).reshape(-1)
    if array.size != 1 or not isinstance(array[0], Real | np.bool_):
        raise ValueError(f"a reward must be one number, got {reward!r:.200}")
    return float(array[0])

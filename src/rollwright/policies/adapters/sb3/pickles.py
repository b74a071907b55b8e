"""Unpickles what any version of Stable-Baselines3 stored. Spaces of `gym` come back as Gymnasium's."""

from __future__ import annotations

import io
import pickle
from typing import Any

from gymnasium import spaces

_ARGUMENTS = {
    "Box": ("low", "high", "dtype"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec",),
    "MultiBinary": ("n",),
    "Dict": ("spaces",),
}


def unpickle(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


class _Unpickler(pickle.Unpickler):
    """Needs no `gym`, which doesn't support NumPy 2, and whose versions store spaces differently."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("gym.spaces.") and name in _ARGUMENTS:
            return _stand_in(name)
        if module == "gym.utils.seeding":
            return _Generator
        return super().find_class(module, name)


def _stand_in(name: str) -> type:
    kind = getattr(spaces, name)

    def become(space: Any, state: dict[str, Any]) -> None:
        arguments = {key: state[key] for key in _ARGUMENTS[name] if key in state}
        if name == "Dict":  # as pairs, or the keys would be sorted: the network joins them in this order
            arguments["spaces"] = list(state["spaces"].items())
        space.__class__ = kind
        kind.__init__(space, **arguments)

    return type(name, (kind,), {"__setstate__": become})


class _Generator:
    """Takes the place of a space's random generator, which gym 0.22 to 0.25 had their own class for."""

    def __init__(self, *_: Any) -> None:
        return

    def __setstate__(self, _: Any) -> None:
        return

    @classmethod
    def _generator_ctor(cls, *_: Any) -> _Generator:
        return cls()

"""Reading the numbers that `env.info_keys` names from an info."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rollwright.data.arrays import to_host
from rollwright.errors import UsageError, blamed_on

EARLIER_TICKS = "info_earlier"
"""The key under which a chunk lists those numbers for each of its ticks before the last."""


def numbers_in(info: Mapping[str, Any], keys: Sequence[str]) -> dict[str, float]:
    """Those that it has. `a/b` is a key of that name, or else `info["a"]["b"]`."""
    found = ((key, _at(info, key)) for key in keys)
    return {key: _number(key, value) for key, value in found if value is not None}


def _at(info: Any, key: str) -> Any:
    if not isinstance(info, Mapping):
        return None
    if key in info or "/" not in key:
        return info.get(key)
    outer, _, inner = key.partition("/")
    return _at(info.get(outer), inner)


def _number(key: str, value: Any) -> float:
    if isinstance(value, int | float):
        return float(value)
    array = None if isinstance(value, Mapping | list | tuple) else to_host(value)
    if array is None or array.size != 1 or array.dtype.kind not in "biuf":
        hint = f"; name a part of it as '{key}/<name>'" if isinstance(value, Mapping) else ""
        with blamed_on("env", "info_keys"):
            raise UsageError(f"info[{key!r}] is {value!r:.100}, and only one number or flag has a mean{hint}")
    return float(array.item())

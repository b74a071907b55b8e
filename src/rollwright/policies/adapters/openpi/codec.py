"""openpi's messages: msgpack, with numpy arrays as maps whose keys are binary."""

from __future__ import annotations

from typing import Any

import numpy as np

from rollwright.errors import RollwrightError
from rollwright.imports import require


def encode(message: dict[str, Any]) -> bytes:
    return require("msgpack", "openpi").packb(message, default=_from_numpy)


def decode(data: bytes) -> dict[str, Any]:
    """Read one message. Its arrays are read-only views of the data."""
    unpack = require("msgpack", "openpi").unpackb
    try:
        message = unpack(data, object_hook=_to_numpy, strict_map_key=False)
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise RollwrightError(f"the reply is not an openpi message: {error!r}") from None
    if not isinstance(message, dict):
        raise RollwrightError(f"the reply is a {type(message).__name__}, expected a map")
    return message


def _from_numpy(value: Any) -> dict[bytes, Any]:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"openpi can't carry a {type(value).__name__}")
    dtype = _plain_dtype(value.dtype).str
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": dtype}
    return {b"__ndarray__": True, b"data": value.tobytes(), b"dtype": dtype, b"shape": value.shape}


def _to_numpy(fields: dict[Any, Any]) -> Any:
    if b"__ndarray__" in fields:
        return np.frombuffer(fields[b"data"], _plain_dtype(fields[b"dtype"])).reshape(fields[b"shape"])
    if b"__npgeneric__" in fields:
        return _plain_dtype(fields[b"dtype"]).type(fields[b"data"])
    return fields


def _plain_dtype(name: Any) -> np.dtype:
    dtype = np.dtype(name)
    if dtype.kind in "OVc":  # an object array's bytes are pointers
        raise ValueError(f"openpi can't carry dtype {dtype}")
    return dtype

"""Arrays, spaces and info dicts, to and from their form on the link."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.robot.errors import RobotError
from rollwright.robot.protocol.v1 import pb

_NAMES = "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_DTYPES = {name: np.dtype(name).newbyteorder("<") for name in _NAMES.split()}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_KINDS = {
    spaces.Box: pb.Space.BOX,
    spaces.Discrete: pb.Space.DISCRETE,
    spaces.MultiDiscrete: pb.Space.MULTI_DISCRETE,
    spaces.MultiBinary: pb.Space.MULTI_BINARY,
    spaces.Dict: pb.Space.DICT,
    spaces.Tuple: pb.Space.TUPLE,
}
_MAX_DEPTH = 16
_ARRAY = "__array__"


def write_array(message: Any, array: np.ndarray) -> None:
    if (name := _DTYPE_NAMES.get(array.dtype)) is None:
        raise RobotError(f"expected an array of numbers, got one of dtype {array.dtype}", "invalid")
    message.dtype = name
    message.shape.extend(array.shape)
    message.data = array.tobytes()


def read_array(message: Any) -> np.ndarray:
    return _array(message.dtype, tuple(message.shape), message.data)


def _array(name: str, shape: tuple[int, ...], data: bytes) -> np.ndarray:
    dtype = _DTYPES.get(name)
    if dtype is None or len(shape) > _MAX_DEPTH or math.prod(shape) * dtype.itemsize != len(data):
        raise RobotError(f"{len(data)} bytes are no array of {name!r:.20} and shape {shape[:16]}", "invalid")
    return np.ndarray(shape, dtype, bytearray(data))


def write_space(message: Any, space: Any) -> None:
    message.kind = next(kind for type_, kind in _KINDS.items() if isinstance(space, type_))
    if isinstance(space, spaces.Dict):
        message.keys.extend(space.spaces)
        space = spaces.Tuple(space.spaces.values())
    if isinstance(space, spaces.Tuple):
        for part in space.spaces:
            write_space(message.parts.add(), part)
        return
    message.shape.extend(space.shape)
    for field, bound in zip((message.low, message.high), bounds(space), strict=True):
        uniform = bound.size and (bound == bound.flat[0]).all()
        write_array(field, np.asarray(bound.flat[0]) if uniform else bound)


def bounds(leaf: Any) -> tuple[np.ndarray, np.ndarray]:
    """A leaf space's least and greatest values."""
    if isinstance(leaf, spaces.Box):
        return leaf.low, leaf.high
    if isinstance(leaf, spaces.MultiBinary):
        return np.zeros(leaf.shape, leaf.dtype), np.ones(leaf.shape, leaf.dtype)
    count = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
    return np.asarray(leaf.start, leaf.dtype), np.asarray(leaf.start + count - 1, leaf.dtype)


def read_space(message: Any) -> spaces.Space:
    kind, shape = message.kind, tuple(message.shape)
    if kind == pb.Space.DICT:
        return spaces.Dict(list(zip(message.keys, map(read_space, message.parts), strict=True)))
    if kind == pb.Space.TUPLE:
        return spaces.Tuple([read_space(part) for part in message.parts])
    if kind == pb.Space.MULTI_BINARY:
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    low, high = (np.broadcast_to(read_array(bound), shape).copy() for bound in (message.low, message.high))
    if kind == pb.Space.BOX:
        return spaces.Box(low, high, shape, low.dtype.type)
    if kind == pb.Space.MULTI_DISCRETE:
        return spaces.MultiDiscrete(high - low + 1, low.dtype.type, start=low)
    if kind == pb.Space.DISCRETE:
        typed: dict[str, Any] = {} if low.dtype == np.int64 else {"dtype": low.dtype.type}
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low), **typed)
    raise RobotError("the server has a kind of space that this client does not know; upgrade Rollwright")


def write_mapping(values: Mapping[Any, Any] | None) -> str:
    """JSON that keeps numpy values and NaN exactly. What is neither plain nor numeric becomes its repr."""
    return json.dumps(_plain(values, 0), allow_nan=False) if values else ""


def read_mapping(text: str) -> dict[str, Any]:
    try:
        values = json.loads(text, object_hook=_restore) if text else {}
    except (ValueError, TypeError, RecursionError) as error:
        raise RobotError(f"expected a JSON object: {error}", "invalid") from None
    if not isinstance(values, dict):
        raise RobotError(f"expected a JSON object, got a {type(values).__name__}", "invalid")
    return values


def _plain(value: Any, depth: int) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype in _DTYPE_NAMES:
        return {_ARRAY: [value.dtype.name, value.shape, base64.b64encode(value.tobytes()).decode()]}
    if isinstance(value, float) and not math.isfinite(value):
        return _plain(np.float64(value), depth)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping) and depth < _MAX_DEPTH:
        return {str(key): _plain(part, depth + 1) for key, part in value.items()}
    if isinstance(value, list | tuple) and depth < _MAX_DEPTH:
        return [_plain(part, depth + 1) for part in value]
    return f"{value!r:.200}"


def _restore(value: dict[str, Any]) -> Any:
    if _ARRAY not in value:
        return value
    name, shape, data = value[_ARRAY]
    return _array(name, tuple(shape), base64.b64decode(data))[()]

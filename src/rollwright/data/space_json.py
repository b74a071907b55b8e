"""Gymnasium spaces as strict JSON, for checkpoints and for other processes."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces


def space_to_json(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[key, space_to_json(part)] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [space_to_json(part) for part in space.spaces]}
    dtype = str(space.dtype)
    if isinstance(space, spaces.Box):
        low, high = _bound_to_json(space.low), _bound_to_json(space.high)
        return {"type": "Box", "dtype": dtype, "shape": list(space.shape), "low": low, "high": high}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "dtype": dtype, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        sizes, start = space.nvec.tolist(), space.start.tolist()
        return {"type": "MultiDiscrete", "dtype": dtype, "n": sizes, "start": start}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    raise ValueError(f"a {type(space).__name__} space can't be stored")


def space_from_json(stored: dict[str, Any]) -> spaces.Space:
    match stored["type"]:
        case "Dict":
            return spaces.Dict([(key, space_from_json(part)) for key, part in stored["parts"]])
        case "Tuple":
            return spaces.Tuple([space_from_json(part) for part in stored["parts"]])
        case "Box":
            shape, dtype = tuple(stored["shape"]), np.dtype(stored["dtype"])
            low, high = (_bound_from_json(stored[side], shape, dtype) for side in ("low", "high"))
            return spaces.Box(low, high, shape, dtype.type)
        case "Discrete":
            space: spaces.Space = spaces.Discrete(stored["n"], start=stored["start"])
            space.dtype = np.dtype(stored["dtype"])  # older Gymnasium takes no dtype argument
            return space
        case "MultiDiscrete":
            return spaces.MultiDiscrete(stored["n"], stored["dtype"], start=stored["start"])
        case "MultiBinary":
            return spaces.MultiBinary(stored["n"])
    raise ValueError(f"unknown type of space {stored['type']!r}")


def _bound_to_json(bound: np.ndarray) -> list[Any]:
    """One number when all are equal, as a camera's are. Infinities are the strings "inf" and "-inf"."""
    flat = bound.ravel()
    values = (flat[:1] if (flat == flat[:1]).all() else flat).tolist()
    return [str(value) if abs(value) == float("inf") else value for value in values]


def _bound_from_json(values: list[Any], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    flat = np.array([float(value) if isinstance(value, str) else value for value in values], dtype)
    return np.full(shape, flat[0]) if flat.size == 1 else flat.reshape(shape)

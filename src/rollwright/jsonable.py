"""Any value as strict JSON."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any


def jsonable(value: Any, *, nan_as_text: bool = False) -> Any:
    """NaN and infinity become None, or with `nan_as_text` their names. An unknown object becomes text.

    Users' values pass through here, so it refuses none and changes none. `json.dumps` refuses a numpy key,
    and pydantic's `to_jsonable_python` drains any iterator or open file.
    """
    if isinstance(value, type):
        return str(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif hasattr(value, "model_dump"):
        value = value.model_dump()
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): jsonable(item, nan_as_text=nan_as_text) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item, nan_as_text=nan_as_text) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value) if nan_as_text else None
    return value if value is None or isinstance(value, str | int | float) else str(value)

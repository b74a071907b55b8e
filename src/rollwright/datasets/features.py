"""What each column of a dataset holds."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

MAX_FEATURES, MAX_AXES, MAX_SIDE = 1000, 5, 8192
NUMBERS = frozenset(
    {"bool", "float16", "float32", "float64"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


@dataclass(frozen=True, slots=True)
class Feature:
    """A camera's `shape` is (H, W, C), whichever way its dataset has it. `names` are of a vector's parts."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("video", "image")

    @property
    def is_number(self) -> bool:
        return self.dtype in NUMBERS

    @property
    def is_named_as_camera(self) -> bool:
        """LeRobot's tools go by the name, and then take no statistics but those of a camera's shape."""
        return "image" in self.name

    @property
    def is_raw_picture(self) -> bool:
        """A depth map or a stack among the cameras. It has one statistic for all its values.

        LeRobot 0.7.1 loads such a column, but its `delete_episodes` fails on it.
        """
        return self.is_number and self.is_named_as_camera and len(self.shape) > 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """LeRobot stores shape [1] as a scalar. A policy's inputs and outputs get their axis back."""
        is_vector = self.is_number and self.name.startswith(("action", "observation"))
        return () if self.shape == (1,) and not is_vector else self.shape

    def description(self) -> dict[str, Any]:
        """As info.json has it."""
        names = ("height", "width", "channels") if self.is_camera else self.names
        return {"dtype": self.dtype, "shape": list(self.shape), "names": list(names) if names else None}


BOOKKEEPING = {
    name: Feature(name, "float32" if name == "timestamp" else "int64", (1,))
    for name in ("timestamp", "frame_index", "episode_index", "index", "task_index")
}


def parse_features(descriptions: Any) -> dict[str, Feature]:
    """From the form of info.json. Raises ValueError."""
    if not isinstance(descriptions, Mapping) or len(descriptions) > MAX_FEATURES:
        raise ValueError(f"features must map up to {MAX_FEATURES} names to a dtype and a shape each")
    return {name: _feature(name, description) for name, description in descriptions.items()}


def _feature(name: Any, description: Any) -> Feature:
    if not (isinstance(name, str) and isinstance(description, Mapping)):
        raise ValueError(f"feature {name!r} needs a name, and a mapping with its dtype and shape")
    dtype, shape = description.get("dtype"), description.get("shape")
    if not isinstance(dtype, str):
        raise ValueError(f"feature {name!r} needs a dtype as text, such as 'float32' or 'video'")
    if not isinstance(shape, list | tuple) or len(shape) > MAX_AXES or not all(map(_is_size, shape)):
        raise ValueError(f"feature {name!r} needs a shape of up to {MAX_AXES} positive whole numbers")
    shape = tuple(map(int, shape)) or (1,)
    names = _names(description.get("names"))
    if dtype not in ("video", "image"):
        return Feature(name, dtype, shape, names if names and (len(names),) == shape else None)
    shape = (*shape, 1) if len(shape) == 2 else shape
    if len(shape) != 3 or max(shape) > MAX_SIDE:
        raise ValueError(f"camera {name!r} needs a shape [height, width, 3], with sides up to {MAX_SIDE}")
    # The numbers tell which axis is the channels' more surely than the names, which are often copied.
    channels_first = shape[0] <= 4 and (shape[2] > 4 or bool(names and names[0].startswith("channel")))
    return Feature(name, dtype, (*shape[1:], shape[0]) if channels_first else shape)


def _is_size(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and value > 0


def _names(names: Any) -> tuple[str, ...] | None:
    """Datasets have a list, a list in a list, {"motors": list}, or a map from name to position."""
    if isinstance(names, Mapping):
        by_position = all(isinstance(position, int) for position in names.values())
        names = sorted(names, key=names.__getitem__) if by_position else list(names.values())
    if not isinstance(names, list | tuple):
        return None
    flat = tuple(name for part in names for name in (part if isinstance(part, list | tuple) else [part]))
    return flat if all(isinstance(name, str) for name in flat) else None

"""From the entries of a file to connectors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rollwright.connectors.actions import Clip, DeltaToAbsolute, Rescale
from rollwright.connectors.connector import Connector
from rollwright.connectors.history import FrameStack, Previous
from rollwright.connectors.normalize import Normalize
from rollwright.connectors.resize import Resize
from rollwright.connectors.smooth import Smooth
from rollwright.connectors.structure import Flatten, Select
from rollwright.connectors.training import ClipReward, ScaleReward
from rollwright.errors import UsageError
from rollwright.imports import call_target, import_target


def _custom(target: str, kwargs: Mapping[str, Any]) -> Connector:
    found = import_target(target)
    # A checkpoint names its connectors, so this is also what keeps one from calling any function it likes.
    if not (isinstance(found, type) and issubclass(found, Connector)):
        raise UsageError(f"target {target!r} is not a subclass of rollwright.connectors.Connector")
    return call_target(found, target, kwargs)


_BY_TYPE: dict[str, Callable[..., Connector]] = {
    "flatten": Flatten,
    "select": Select,
    "normalize": Normalize,
    "frame_stack": FrameStack,
    "previous": Previous,
    "resize": Resize,
    "clip": Clip,
    "rescale": Rescale,
    "delta_to_absolute": DeltaToAbsolute,
    "smooth": Smooth,
    "scale_reward": ScaleReward,
    "clip_reward": ClipReward,
    "custom": _custom,
}


def make_connectors(entries: Sequence[Any], **more: Callable[..., Connector]) -> list[Connector]:
    """One new connector for each entry of a ConnectorsSpec list. `more` has the makers of further types."""
    makers = {**_BY_TYPE, **more}
    return [makers[entry.type](**entry.model_dump(exclude={"type"})) for entry in entries]

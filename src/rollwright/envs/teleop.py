"""A person's hand, or a script that stands in for one."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, Protocol

from rollwright.data.trees import Tree
from rollwright.errors import UsageError
from rollwright.imports import call_target, import_target


class Teleop(Protocol):
    """It may also have any of these:

    - `reset()`, called as each episode starts;
    - `close()`, called once at the end;
    - `engage(engaged: bool)`, for a device that latches. A robot's take-over key calls it.
    """

    def read(self, observation: Tree, proposed: Tree | None) -> Tree | None:
        """Called for each tick. Returns a target in the action's coordinates, or None for hands off.

        `observation` is the env's latest, and `proposed` the policy's row for this tick, if it has one.
        """


def make_teleop(target: str, kwargs: Mapping[str, Any], **offered: Any) -> Teleop:
    """Call `target` with the file's `kwargs`, and with those of `offered` for which it has a parameter."""
    found = import_target(target)
    wanted = offered.keys() & inspect.signature(found).parameters.keys() - kwargs.keys()
    teleop = call_target(found, target, {**kwargs, **{name: offered[name] for name in wanted}})
    try:
        inspect.signature(teleop.read).bind(None, None)
    except (AttributeError, TypeError):
        getattr(teleop, "close", lambda: None)()
        raise UsageError(f"target {target!r} makes an object with no read(observation, proposed)") from None
    return teleop

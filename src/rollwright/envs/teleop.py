"""A person's hand, or a script that stands in for one."""

from __future__ import annotations

from typing import Protocol

from rollwright.data.trees import Tree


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

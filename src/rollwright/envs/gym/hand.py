"""A teleop on one local env: reading it, and checking what it gives."""

from __future__ import annotations

import copy
import logging
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import Layout
from rollwright.data.trees import Tree
from rollwright.envs.teleop import Teleop
from rollwright.errors import RollwrightError

_log = logging.getLogger(__name__)
_POLL_S = 0.01
_WARN_AFTER_S, _GIVE_UP_AFTER_S = 5.0, 60.0


class TeleopError(RollwrightError):
    """A teleop raised, or gave no usable target."""


class Hand:
    """`used` turns it off and on. With `alone` it gets no rows, and the env waits for its targets."""

    def __init__(self, teleop: Teleop, action_space: spaces.Space) -> None:
        self.teleop, self.used, self.alone = teleop, True, False
        self._actions = Layout(action_space, "its target")
        self._name = f"the teleop {type(teleop).__name__}"

    def reset(self) -> None:
        if self.used and hasattr(self.teleop, "reset"):
            self._call(self.teleop.reset)

    def read(self, observation: Tree, proposed: Tree) -> Tree | None:
        """A row of the action space, or None for hands off."""
        if self.alone:
            target = self._await_target(observation)
        else:
            target = self._call(self.teleop.read, observation, copy.deepcopy(proposed))
        if target is None:
            return None
        try:
            return self._within_space(target)
        except ValueError as fault:
            raise TeleopError(f"{self._name} can't be followed: {fault}") from None

    def _await_target(self, observation: Tree) -> Tree:
        """No action means "stay" in every env, so its time stands still instead."""
        began, warned = time.monotonic(), False
        while (target := self._call(self.teleop.read, observation, None)) is None:
            waited_s = time.monotonic() - began
            if waited_s > _GIVE_UP_AFTER_S:
                raise TeleopError(
                    f"{self._name} gave no target for {_GIVE_UP_AFTER_S:g} s; under "
                    "`policy: {type: operator}` it acts alone, and must give one when `proposed` is None"
                )
            if waited_s > _WARN_AFTER_S and not warned:
                warned = True
                _log.warning(f"the env waits: {self._name} acts alone, and gives no target")
            time.sleep(_POLL_S)
        return target

    def _within_space(self, target: Tree) -> Tree:
        layout = self._actions
        leaves = layout.flatten(layout.stack([target]))
        for name, space, leaf in zip(layout.names, layout.spaces, leaves, strict=True):
            if not np.isfinite(leaf).all():
                raise ValueError(f"{name} is {'NaN' if np.isnan(leaf).any() else 'infinite'}: {leaf[0]}")
            if isinstance(space, spaces.Box):
                np.clip(leaf, space.low, space.high, out=leaf)
            elif not space.contains(leaf[0]):
                raise ValueError(f"{name} is {leaf[0]}, outside the env's {space}")
        return layout.split(layout.unflatten(leaves))[0]

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except Exception as error:  # the user's code
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise TeleopError(
                f"{self._name} raised {type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
            ) from error

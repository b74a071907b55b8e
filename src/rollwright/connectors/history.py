"""Observation connectors that remember earlier steps of the episode."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Connector, EnvSpaces
from rollwright.connectors.structure import Flatten
from rollwright.data.arrays import cast, namespace, to_device, where_rows
from rollwright.data.context import Context
from rollwright.data.layout import repeat_space
from rollwright.data.trees import Array, Tree, map_tree, named_leaves
from rollwright.errors import UsageError


class FrameStack(Connector):
    """Each leaf gains a first axis of its last `frames` values, oldest first.

    An episode starts with its first observation repeated.
    """

    def __init__(self, frames: int) -> None:
        self.frames = frames
        self._stack: Tree = None

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        return repeat_space(space, self.frames)

    def __call__(self, data: Tree, context: Context) -> Tree:
        def repeated(newest: Array) -> Array:
            return namespace(newest).concatenate([newest[:, None]] * self.frames, 1)

        def pushed(newest: Array, earlier: Array) -> Array:
            stack = namespace(newest).concatenate([earlier[:, 1:], newest[:, None]], 1)
            return stack if context.starts is None else where_rows(context.starts, newest[:, None], stack)

        stack = map_tree(repeated, data) if self._stack is None else map_tree(pushed, data, self._stack)
        if not context.peek:
            self._stack = stack
        return stack


class Previous(Connector):
    """Adds the last action, flattened, and the last reward. Both are zeros at an episode's start.

    An observation that is no dict moves under the key `observation`.
    """

    keeps_cameras = True

    def __init__(self, action: bool = True, reward: bool = True) -> None:
        self.action, self.reward = action, reward
        self._flatten = Flatten()

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        self._is_dict = isinstance(space, spaces.Dict)
        parts = dict(space.spaces) if isinstance(space, spaces.Dict) else {"observation": space}
        self.added: dict[str, spaces.Space] = {}
        if self.action:
            self.added["previous_action"] = self._flatten.connect(env.action, env)
        if self.reward:
            self.added["previous_reward"] = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        if taken := parts.keys() & self.added.keys():
            raise UsageError(f"previous: the observation already has the key {min(taken)!r}")
        return spaces.Dict(list({**parts, **self.added}.items()))

    def __call__(self, data: Tree, context: Context) -> Tree:
        parts = dict(data) if self._is_dict else {"observation": data}
        any_leaf = next(named_leaves(data))[1]
        for key, space in self.added.items():
            if context.last_action is None:
                value = to_device(np.zeros((len(any_leaf), *(space.shape or ())), np.float32), any_leaf)
            elif key == "previous_action":
                value = self._flatten(context.last_action, context)
            elif context.last_reward is None:
                raise UsageError("previous: the last reward is late or missing; set `reward: false`")
            else:
                value = cast(context.last_reward[:, None], "float32")
            if context.starts is not None:
                value = where_rows(context.starts, namespace(value).zeros_like(value), value)
            parts[key] = value
        return parts

"""Action connectors. They change float Box leaves, and pass the others on."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Connector, EnvSpaces
from rollwright.data.arrays import cast, clamp, namespace, to_device
from rollwright.data.context import Context
from rollwright.data.layout import Layout, describe, tree_space
from rollwright.data.trees import Array, Tree, leaf_at
from rollwright.errors import UsageError

NO_BOUND = 1e30  # some envs write the largest float32 for infinity


class BoxConnector(Connector):
    """Applies `change` to each float leaf, whose bounds on the env's side are in `bounds`."""

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        self.layout = Layout(space, "action")
        self.chunked = env.chunk is not None
        leaves = list(self.layout.spaces)
        self.bounds = {i: (leaf.low, leaf.high) for i, leaf in enumerate(leaves) if leaf.dtype.kind == "f"}
        if not self.bounds:
            raise UsageError(
                f"this action connector needs a float Box, and the actions are {describe(space)}"
            )
        for index in self.bounds:
            leaves[index] = self.policy_space(leaves[index], env)
        return tree_space(self.layout.unflatten(leaves))

    def policy_space(self, leaf: spaces.Box, env: EnvSpaces) -> spaces.Box:
        return leaf

    @abstractmethod
    def change(self, index: int, actions: Array, low: Array, high: Array, context: Context) -> Array: ...

    def __call__(self, data: Tree, context: Context) -> Tree:
        leaves = self.layout.flatten(data)
        for index, (low, high) in self.bounds.items():
            actions = leaves[index]
            if type(low) is not type(actions):
                low, high = self.bounds[index] = to_device(low, actions), to_device(high, actions)
            leaves[index] = cast(
                self.change(index, actions, low, high, context), self.layout.spaces[index].dtype.name
            )
        return self.layout.unflatten(leaves)


def _unless_infinite(actions: Array, bounded: Array) -> Array:
    """An infinity stays one, so that it is caught as a fault and doesn't become a move to the limit."""
    xp = namespace(actions)
    return xp.where(xp.isinf(actions), actions, bounded)


class Clip(BoxConnector):
    """Clips to the space's bounds, and to `low` and `high`.

    The space that it passes on is unchanged, so a piece nearer the policy keeps its meaning.
    """

    def __init__(
        self, low: float | Sequence[float] | None = None, high: float | Sequence[float] | None = None
    ) -> None:
        self._low = np.asarray(-np.inf if low is None else low, np.float64)
        self._high = np.asarray(np.inf if high is None else high, np.float64)

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        space = super().connect(space, env)
        for index, (low, high) in self.bounds.items():
            name = self.layout.names[index]
            if {self._low.shape, self._high.shape} - {(), low.shape[-1:]}:
                raise UsageError(
                    f"clip: low and high need one number, or one for each joint of {name} {low.shape}"
                )
            low, high = (
                bound.astype(low.dtype)
                for bound in (np.maximum(low, self._low), np.minimum(high, self._high))
            )
            if (low > high).any():
                raise UsageError(f"clip: nothing lies between low and high within the bounds of {name}")
            self.bounds[index] = low, high
        return space

    def is_idle(self) -> bool:
        return all(
            (np.abs(bound, dtype=np.float64) > NO_BOUND).all()
            for bounds in self.bounds.values()
            for bound in bounds
        )

    def change(self, index: int, actions: Array, low: Array, high: Array, context: Context) -> Array:
        return _unless_infinite(actions, clamp(actions, low, high))


class Rescale(BoxConnector):
    """The policy acts from -1 to 1, which stand for the space's bounds."""

    def policy_space(self, leaf: spaces.Box, env: EnvSpaces) -> spaces.Box:
        if (np.abs([leaf.low, leaf.high], dtype=np.float64) > NO_BOUND).any():
            raise UsageError("rescale: the action space has an infinite bound")
        return spaces.Box(-1, 1, leaf.shape, np.float32)

    def change(self, index: int, actions: Array, low: Array, high: Array, context: Context) -> Array:
        return _unless_infinite(actions, clamp(low + (actions + 1) * 0.5 * (high - low), low, high))


class DeltaToAbsolute(BoxConnector):
    """The policy acts from -1 to 1. That times `scale` is a move from the observed `position`."""

    def __init__(self, position: str, scale: float | Sequence[float] = 1.0, cumulative: bool = True) -> None:
        self.position, self.cumulative = position, cumulative
        self.scale: Array = np.asarray(scale, np.float32)

    def policy_space(self, leaf: spaces.Box, env: EnvSpaces) -> spaces.Box:
        joints = leaf.shape[1:] if self.chunked else leaf.shape
        measured = leaf_at(env.observation, self.position).shape
        if len(self.bounds) > 1 or measured != joints or self.scale.shape not in ((), joints[-1:]):
            raise UsageError(
                f"delta_to_absolute needs one float action leaf (there are {len(self.bounds)}) of shape "
                f"{joints}, like its position {self.position!r} {measured} and its scale {self.scale.shape}"
            )
        return spaces.Box(-1, 1, leaf.shape, np.float32)

    def change(self, index: int, actions: Array, low: Array, high: Array, context: Context) -> Array:
        self.scale = to_device(self.scale, actions)
        position, moves = leaf_at(context.observation, self.position), clamp(actions, -1, 1) * self.scale
        if self.chunked:
            position, moves = position[:, None], moves.cumsum(1) if self.cumulative else moves
        return _unless_infinite(actions, clamp(position + moves, low, high))

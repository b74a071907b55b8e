"""The running observation normaliser."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Connector, EnvSpaces, State, join_states, state_under
from rollwright.connectors.moments import Moments
from rollwright.data.arrays import cast, clamp, namespace, to_device
from rollwright.data.context import Context
from rollwright.data.layout import Layout, tree_space
from rollwright.data.trees import Array, Tree

_MOST_WAITING_ROWS = 512


class RunningScale:
    """One leaf's statistics. Rows wait and join them in groups, which costs far less than at each step."""

    shift: Array
    factor: Array

    def __init__(self, moments: Moments) -> None:
        self._waiting: list[Array] = []
        self._waiting_rows = 0
        self._adopt(moments)

    def moments(self) -> Moments:
        if not self._waiting:
            return self._moments
        return self._moments + Moments.of(namespace(self._waiting[0]).concatenate(self._waiting))

    def learn(self, rows: Array) -> None:
        if len(rows):  # none when every slot is idle
            self._waiting.append(rows)
        self._waiting_rows += len(rows)
        if self._waiting_rows > min(self._moments.count // 16, _MOST_WAITING_ROWS):
            self._adopt(self.moments())
            self._waiting, self._waiting_rows = [], 0

    def scale(self, rows: Array) -> Array:
        if type(rows) is not type(self.shift):
            self.shift, self.factor = to_device(self.shift, rows), to_device(self.factor, rows)
        return (cast(rows, "float32") - self.shift) * self.factor

    def _adopt(self, moments: Moments) -> None:
        self._moments = moments
        # Adding an axis keeps a scalar leaf's statistics arrays.
        self.shift = cast(moments.mean[None], "float32")
        self.factor = cast(moments.inverse_deviation()[None], "float32")


class Normalize(Connector):
    """Float leaves as deviations from their running mean, clipped at `limit`. Only training learns."""

    keeps_cameras = True

    def __init__(self, limit: float = 10.0) -> None:
        self.limit = limit

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        self.layout = Layout(space, "observation")
        leaves = list(self.layout.spaces)
        self.scales = {
            index: RunningScale(Moments.empty(leaf.shape))
            for index, leaf in enumerate(leaves)
            if leaf.dtype.kind == "f"
        }
        for index in self.scales:
            leaves[index] = spaces.Box(-self.limit, self.limit, leaves[index].shape, np.float32)
        return tree_space(self.layout.unflatten(leaves))

    def __call__(self, data: Tree, context: Context) -> Tree:
        leaves = self.layout.flatten(data)
        for index, running in self.scales.items():
            rows = leaves[index]
            if context.training and not context.peek:
                running.learn(rows if context.idle is None else rows[~context.idle])
            leaves[index] = clamp(running.scale(rows), -self.limit, self.limit)
        return self.layout.unflatten(leaves)

    def is_empty(self) -> bool:
        return not any(running.moments().count for running in self.scales.values())

    def get_state(self) -> State:
        return join_states(**{str(i): running.moments().to_state() for i, running in self.scales.items()})

    def set_state(self, state: State) -> None:
        self.merge_states([state])

    def merge_states(self, states: Sequence[State]) -> None:
        for index in self.scales:
            first, *others = [Moments.from_state(state_under(str(index), state)) for state in states]
            self.scales[index] = RunningScale(sum(others, first))

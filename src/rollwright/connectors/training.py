"""Training connectors. Their data is a dict of a rollout's columns, each of shape (T, N, ...).

The columns: `observation`, `action`, `log_prob`, `reward`, `terminated`, `truncated`, `value`,
`next_value` (of the observation that followed, the final one where an episode was cut) and `valid`.
A step that never ran, or whose reward is missing, is not `valid`; its other numbers mean nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rollwright.connectors.connector import Connector, State
from rollwright.connectors.moments import Moments
from rollwright.data.arrays import cast, clamp, discounted_sums, episode_sums, namespace
from rollwright.data.context import Context
from rollwright.data.trees import Tree


class ScaleReward(Connector):
    def __init__(self, factor: float) -> None:
        self.factor = factor

    def __call__(self, data: Tree, context: Context) -> Tree:
        return {**data, "reward": data["reward"] * self.factor}


class ClipReward(Connector):
    def __init__(self, limit: float) -> None:
        self.limit = limit

    def __call__(self, data: Tree, context: Context) -> Tree:
        return {**data, "reward": clamp(data["reward"], -self.limit, self.limit)}


class NormalizeReward(Connector):
    """Rewards over the running deviation of the discounted return, clipped at 10."""

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma
        self._moments = Moments.empty()
        self._carried: Any = 0.0

    def __call__(self, data: Tree, context: Context) -> Tree:
        rewards = _known(data["reward"], data["valid"])
        ended = data["terminated"] | data["truncated"]
        returns, self._carried = episode_sums(rewards, ended, self._carried, self.gamma)
        if len(known := returns[data["valid"]]):
            self._moments += Moments.of(known)
        return {**data, "reward": clamp(rewards * self._moments.inverse_deviation(), -10.0, 10.0)}

    def get_state(self) -> State:
        return self._moments.to_state()

    def set_state(self, state: State) -> None:
        self.merge_states([state])

    def merge_states(self, states: Sequence[State]) -> None:
        self._moments = sum(map(Moments.from_state, states), Moments.empty())


class Gae(Connector):
    """Adds `advantage` and `return`, by generalised advantage estimation.

    A termination is worth nothing further. A truncation, the rollout's end and a step that is not valid
    each cut the recursion and leave the critic's value in its place.
    """

    def __init__(self, gamma: float, gae_lambda: float) -> None:
        self.gamma, self.gae_lambda = gamma, gae_lambda

    def __call__(self, data: Tree, context: Context) -> Tree:
        following = _known(data["next_value"], ~data["terminated"])
        errors = _known(data["reward"] + self.gamma * following - data["value"], data["valid"])
        goes_on = data["valid"] & ~(data["terminated"] | data["truncated"])
        decay = cast(goes_on, "float64") * (self.gamma * self.gae_lambda)
        advantage = discounted_sums(cast(errors, "float64"), decay, backward=True)
        return {**data, "advantage": advantage, "return": advantage + data["value"]}


def _known(values: Tree, mask: Tree) -> Tree:
    return namespace(values).where(mask, values, 0.0)

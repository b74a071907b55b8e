"""Which inputs the actor uses. A few episodes fit many that are needless, and those fail in a new scene."""

from __future__ import annotations

import numpy as np

from rollwright.connectors.connector import State, join_states, state_under
from rollwright.learn.sac.parameters import Parameters
from rollwright.learn.sac.points import Offsets, find_offsets

SPARSITY = 2e-3
REPEAT_COST = 5.0  # beside other entries: an earlier frame shows the last action, which is too easy to copy


class Selection:
    """The first layer's weight as a sum over the inputs and their offsets. A lasso drives most to zero.

    So what is stored and played is an ordinary layer.
    """

    def __init__(self, offsets: Offsets, costs: np.ndarray, weight: np.ndarray, learning_rate: float) -> None:
        self._offsets, self._costs = offsets, costs
        first = {"inputs": weight, "offsets": np.zeros((len(offsets.scale), weight.shape[1]), np.float32)}
        self._parameters = Parameters(first, learning_rate)
        self._matrix = np.zeros((len(weight), len(offsets.scale)), np.float32)

    @classmethod
    def of_inputs(
        cls, inputs: np.ndarray, actions: int, repeated: np.ndarray, weight: np.ndarray, learning_rate: float
    ) -> Selection:
        """The arguments are those of `find_offsets`, and the layer's first weight."""
        costs = np.where(repeated, REPEAT_COST, 1).astype(np.float32)
        costs[len(costs) - actions :] = 1
        return cls(find_offsets(inputs, actions, repeated), costs, weight, learning_rate)

    @classmethod
    def from_state(cls, state: State, weight: np.ndarray, learning_rate: float) -> Selection:
        selection = cls(Offsets(**state_under("offsets", state)), state["costs"], weight, learning_rate)
        selection._parameters.set_state(state_under("parameters", state))
        return selection

    def get_state(self) -> State:
        parts = join_states(offsets=vars(self._offsets), parameters=self._parameters.get_state())
        return {"costs": self._costs, **parts}

    def widen(self, inputs: np.ndarray) -> None:
        """An offset that has come to vary more, as when a thing topples, would outweigh all the others."""
        self._offsets = self._offsets.widened(inputs)

    def rescale(self, deviation: np.ndarray) -> None:
        """The inputs now reach the layer divided by this."""
        self._matrix = self._offsets.matrix(deviation)

    def descend(self, gradient: np.ndarray, follow: float) -> None:
        """`gradient` is the layer's."""
        weights, gradients = self._parameters.weights, self._parameters.gradients
        np.matmul(self._matrix.T, gradient, out=gradients["offsets"])
        gradients["offsets"] += _lasso(weights["offsets"], self._offsets.group)
        lasso = _lasso(weights["inputs"], np.arange(len(gradient)))
        gradients["inputs"][:] = gradient + self._costs[:, None] * lasso
        self._parameters.descend(follow)

    def weight(self, averaged: bool) -> np.ndarray:
        parts = self._parameters.averages if averaged else self._parameters.weights
        return parts["inputs"] + self._matrix @ parts["offsets"]


def _lasso(weight: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The slopes of SPARSITY * log(1 + norm), summed over the rows' groups. What is in use is spared."""
    norms = np.sqrt(np.bincount(groups, np.einsum("ij,ij->i", weight, weight)), dtype=np.float32) + 1e-8
    return weight * (SPARSITY / (norms * (1 + norms)))[groups, None]

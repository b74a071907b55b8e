"""The weights that SAC's networks learn, with their optimiser and their moving average."""

from __future__ import annotations

import functools

import numpy as np

from rollwright.connectors.connector import State, join_states, state_under
from rollwright.kernels import compiler, optimizer
from rollwright.kernels.program import Program, zeros
from rollwright.learn.adam import BETAS, EPSILON, Adam
from rollwright.policies.networks.mlp_actor_critic import views

WEIGHT_DECAY = 0.03
_GRADIENT_SCALE = 1000.0  # makes Adam's epsilon as small beside the gradient as is usual outside PPO
_LEAST_GRADIENT = 1e-18  # keeps an unused weight's moments from the subnormal numbers, which are slow


class Parameters:
    """Weights by name, their gradients, and their moving averages. Each kind is views of one array."""

    def __init__(self, first: State, learning_rate: float, decay: float = WEIGHT_DECAY) -> None:
        size = sum(array.size for array in first.values())
        self._weights, self._gradient, self._average = flats = zeros(size), zeros(size), zeros(size)
        self.weights, self.gradients, self.averages = (views(flat, first) for flat in flats)
        for name, array in first.items():
            self.weights[name][...] = self.averages[name][...] = array
        self._adam, self._rate, self._decay = Adam(size), learning_rate, decay

    @property
    def steps(self) -> int:
        return int(self._adam.steps[0])

    def descend(self, follow: float) -> None:
        """A step of AdamW. The averages go `follow` of the way to the weights."""
        if self._compiled:
            self._adam.steps += 1
            self._compiled()
        else:
            self._gradient += _LEAST_GRADIENT
            self._weights *= 1 - self._rate * self._decay
            self._adam.step(self._weights, self._gradient, self._rate, _GRADIENT_SCALE)
        self._average -= self._weights
        self._average *= 1 - follow
        self._average += self._weights

    def get_state(self) -> State:
        own = {"weights": self._weights.copy(), "average": self._average.copy()}
        return own | join_states(adam=self._adam.get_state())

    def set_state(self, state: State) -> None:
        self._weights[:], self._average[:] = state["weights"], state["average"]
        self._adam.set_state(state_under("adam", state))

    @functools.cached_property
    def _compiled(self) -> Program | None:
        if compiler.obstacle():
            return None
        adam, factors = self._adam, np.array([[self._rate], [_GRADIENT_SCALE]], np.float32)
        arrays = self._weights, self._gradient, adam.mean, adam.square, adam.steps, factors[0], factors[1]
        return Program(optimizer.adam(*arrays, BETAS, EPSILON, self._decay))

"""How widely SAC explores in each entry of the action."""

from __future__ import annotations

import math

import numpy as np

from rollwright.connectors.connector import State
from rollwright.learn.sac.parameters import Parameters

TARGET_STD = 0.22  # the entropy that is kept is that of this noise in every entry
_FALL = 2e-3  # of the mean log deviation in one update, on its way to the target


class Noise:
    """A Gaussian whose deviations the critics share out, at a set entropy. None passes its first value.

    They are the same in every state, so the temperature that holds the entropy is simply their mean slope.
    """

    def __init__(self, most_log_std: np.ndarray, learning_rate: float) -> None:
        self._parameters = Parameters({"log_std": most_log_std}, learning_rate, decay=0.0)
        self.log_std, self._most = self._parameters.weights["log_std"], most_log_std

    def draw(self, rows: int, random: np.random.Generator) -> np.ndarray:
        return np.exp(self.log_std) * random.standard_normal((rows, len(self.log_std)), np.float32)

    def descend(self, drawn: np.ndarray, slopes: np.ndarray) -> None:
        """`slopes` are a loss's in the noise that was `drawn`."""
        gradient = (drawn * slopes).sum(0)
        self._parameters.gradients["log_std"][:] = gradient - gradient.mean()
        self._parameters.descend(1.0)
        target = np.minimum(self._most, math.log(TARGET_STD)).mean()
        self.log_std -= min(self.log_std.mean() - target, _FALL)
        np.minimum(self.log_std, self._most, out=self.log_std)

    def get_state(self) -> State:
        return {**self._parameters.get_state(), "most": self._most}

    def set_state(self, state: State) -> None:
        self._parameters.set_state(state)
        self._most = state["most"]

"""Adam on one flat array."""

from __future__ import annotations

import math

import numpy as np

from rollwright.connectors.connector import State

BETAS, EPSILON = (0.9, 0.999), 1e-5


class Adam:
    def __init__(self, size: int) -> None:
        self.mean, self.square, self._scratch = (np.zeros(size, np.float32) for _ in range(3))
        self.steps = np.zeros(1, np.int64)  # an array, so that a kernel can count in it

    def step(
        self, parameters: np.ndarray, gradient: np.ndarray, learning_rate: float | np.ndarray, scale: float
    ) -> None:
        """Move `parameters` in place, by the gradient times `scale`."""
        mean, square, scratch = self.mean, self.square, self._scratch
        self.steps[0] = steps = int(self.steps[0]) + 1
        mean *= BETAS[0]
        mean += np.multiply(gradient, scale * (1 - BETAS[0]), out=scratch)
        square *= BETAS[1]
        np.multiply(gradient, scale * math.sqrt(1 - BETAS[1]), out=scratch)
        square += np.square(scratch, out=scratch)
        unbias = math.sqrt(1 - BETAS[1] ** steps)
        np.sqrt(square, out=scratch)
        scratch += EPSILON * unbias
        np.divide(mean, scratch, out=scratch)
        scratch *= learning_rate * unbias / (1 - BETAS[0] ** steps)
        parameters -= scratch

    def get_state(self) -> State:
        return {"mean": self.mean.copy(), "square": self.square.copy(), "steps": np.array(self.steps[0])}

    def set_state(self, state: State) -> None:
        self.mean[:], self.square[:], self.steps[0] = state["mean"], state["square"], state["steps"]

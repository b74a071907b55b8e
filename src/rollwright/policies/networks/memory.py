"""The built-in network's LSTM or GRU, played in numpy. Its weights have torch's names and layout."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

GATES = {"lstm": 4, "gru": 3}
STATE_PARTS = {"lstm": 2, "gru": 1}
"""A slot's state is one row: the cell's output h, and for an LSTM its c behind that."""


def memory_shapes(kind: str, inputs: int, size: int) -> dict[str, tuple[int, ...]]:
    """By the weight's name, which follows `actor.memory.` or `critic.memory.`."""
    rows = GATES[kind] * size
    weights = {"weight_ih_l0": (rows, inputs), "weight_hh_l0": (rows, size)}
    return {**weights, "bias_ih_l0": (rows,), "bias_hh_l0": (rows,)}


class Memory:
    """The actor's cell, and each slot's state. A row's result is the same to the bit in any batch."""

    def __init__(self, kind: str, weights: Mapping[str, np.ndarray]) -> None:
        self.kind = kind
        self.of_inputs, self.of_state = (
            (weights[f"actor.memory.weight_{part}_l0"].T.copy(), weights[f"actor.memory.bias_{part}_l0"])
            for part in ("ih", "hh")
        )
        self.size = len(self.of_state[0])
        self._state: np.ndarray | None = None

    def step(self, inputs: np.ndarray, starts: np.ndarray | None) -> np.ndarray:
        """(N, 1, size) for inputs (N, 1, F). The slots of `starts` forget first."""
        size, state = self.size, self._state
        if state is None:
            state = np.zeros((len(inputs), 1, STATE_PARTS[self.kind] * size), np.float32)
        elif starts is not None:
            state = np.where(starts[:, None, None], np.float32(0), state)
        new = inputs @ self.of_inputs[0] + self.of_inputs[1]
        old = state[..., :size] @ self.of_state[0] + self.of_state[1]
        if self.kind == "lstm":
            admit, forget, candidate, emit = np.split(new + old, 4, -1)
            cell = _sigmoid(forget) * state[..., size:] + _sigmoid(admit) * np.tanh(candidate)
            self._state = np.concatenate([_sigmoid(emit) * np.tanh(cell), cell], -1)
        else:
            reset, keep = np.split(_sigmoid(new[..., : 2 * size] + old[..., : 2 * size]), 2, -1)
            candidate = np.tanh(new[..., 2 * size :] + reset * old[..., 2 * size :])
            self._state = candidate + keep * (state - candidate)
        return self._state[..., :size].copy()


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 * np.tanh(0.5 * x) + 0.5  # which can't overflow

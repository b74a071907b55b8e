"""The offsets between points in a state, such as a hand and what it picks up.

A task's actions mostly follow from such offsets, wherever the points are. A network needs hundreds of scenes
to find that out, so it is offered them as inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

MOST_PAIRS = 64
MOST_ENTRIES = 128  # a longer state is an encoder's features
_NEAREST = 0.1  # the share of the rows in which two points should be close
_SAME = 1e-3  # of its deviation, within which an entry only repeats another
_LEAST_SCALE, _LEAST_MOVE = 0.5, 0.2  # an offset's, of the median deviation; and a move's, of that


@dataclass(frozen=True)
class Offsets:
    """Each is `(inputs[first] - inputs[second]) / scale`. A `group` is used or dropped as one."""

    first: np.ndarray
    second: np.ndarray
    scale: np.ndarray
    group: np.ndarray

    def widened(self, inputs: np.ndarray) -> Offsets:
        """With no scale below its offset's deviation in these rows."""
        deviation = (inputs[:, self.first] - inputs[:, self.second]).std(0)
        return replace(self, scale=np.maximum(self.scale, deviation))

    def matrix(self, deviation: np.ndarray) -> np.ndarray:
        """(entries, offsets), for inputs that were divided by `deviation`."""
        matrix, offsets = np.zeros((len(deviation), len(self.scale)), np.float32), np.arange(len(self.scale))
        matrix[self.first, offsets] = deviation[self.first] / self.scale
        matrix[self.second, offsets] = -deviation[self.second] / self.scale
        return matrix


def repeated_entries(inputs: np.ndarray, earlier: Sequence[np.ndarray]) -> np.ndarray:
    """Bools for the entries of (rows, entries) that copy another, of the same row or of an `earlier` tick's.

    Being close is not enough: a thing that is carried stays close to the hand.
    """
    if inputs.shape[1] > MOST_ENTRIES:
        return np.zeros(inputs.shape[1], bool)
    spread = inputs.std(0)

    def equals(others: np.ndarray) -> np.ndarray:
        apart = np.array([np.abs(others - entry[:, None]).mean(0) for entry in inputs.T])
        return apart < (_SAME * spread + 1e-7)[:, None]

    now = equals(inputs)
    copies = [np.tril(now, -1), *(equals(before) & ~now for before in earlier)]
    return np.any(copies, axis=(0, 2)) & (spread > 1e-6)


def find_offsets(inputs: np.ndarray, actions: int, repeated: np.ndarray) -> Offsets:
    """Of (rows, entries) in their own units: a state, then so many entries of a frozen policy's action."""
    inputs = inputs.astype(np.float64)
    states, spread = inputs[:, : inputs.shape[1] - actions], inputs.std(0)
    points, moves = _point_pairs(states, repeated), _moves(states, inputs[:, states.shape[1] :])
    first, second = np.array([*points, *moves], np.int64).reshape(-1, 2).T
    least = _LEAST_SCALE * np.median(spread[spread > 1e-6]) if len(first) else 0.0
    least *= np.repeat([1, _LEAST_MOVE], [len(points), len(moves)])
    group = np.minimum(np.arange(len(first)), len(points)) // 3
    return Offsets(first, second, np.maximum((inputs[:, first] - inputs[:, second]).std(0), least), group)


def _moves(states: np.ndarray, actions: np.ndarray) -> list[tuple[int, int]]:
    """A target stays close to its joint's position. What tells is how far it leads."""
    moves = []
    for number, target in enumerate(actions.T, states.shape[1]):
        apart = np.sqrt(((states - target[:, None]) ** 2).mean(0))
        if apart.min(initial=np.inf) < target.std():
            moves.append((number, int(apart.argmin())))
    return moves


def _point_pairs(states: np.ndarray, repeated: np.ndarray) -> list[tuple[int, int]]:
    """Any three entries in a row may be a point. Of too many pairs, those that come closest are kept."""
    variance = states.var(0)
    moves = variance > 1e-12
    starts = range(states.shape[1] - 2 if states.shape[1] <= MOST_ENTRIES else 0)
    points = [
        point for n in starts if moves[point := np.arange(n, n + 3)].sum() > 1 and not repeated[point].any()
    ]

    def nearness(pair: tuple[np.ndarray, np.ndarray]) -> float:
        distances = ((states[:, pair[0]] - states[:, pair[1]]) ** 2).sum(1)
        return float(np.quantile(distances, _NEAREST) / (variance[pair[0]] + variance[pair[1]]).sum())

    pairs = sorted(((a, b) for a in points for b in points if a[-1] < b[0]), key=nearness)[:MOST_PAIRS]
    return [entries for a, b in pairs for entries in zip(a.tolist(), b.tolist(), strict=True)]

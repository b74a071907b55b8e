"""The seed of each chunk's noise."""

from __future__ import annotations

import numpy as np

_STREAM = 7  # of random numbers, as for our own flows


class ChunkSeeds:
    """They follow from the episode's seed. Without one, as on a robot, the slot's stream goes on."""

    def __init__(self) -> None:
        self._streams: dict[int, np.random.Generator] = {}

    def start(self, slot: int, seed: int | None) -> None:
        if seed is not None:
            self._streams[slot] = np.random.default_rng([_STREAM, 1, seed])

    def draw(self, slot: int) -> int:
        if slot not in self._streams:
            self._streams[slot] = np.random.default_rng([_STREAM, 0, slot])
        return int(self._streams[slot].integers(2**63))

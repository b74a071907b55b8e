"""The noise that a flow or diffusion policy starts from."""

from __future__ import annotations

import numpy as np

from rollwright.data.context import Context

_STREAM = 7  # of random numbers; an env draws from the episode's bare seed


class EpisodeStreams:
    """Each slot's random numbers follow from its episode's seed, whatever the other slots do.

    Where an episode has no seed of its own, as on a robot or in training, its slot's stream goes on.
    """

    def __init__(self) -> None:
        self._streams: dict[int, np.random.Generator] = {}

    def start(self, slot: int, seed: int | None) -> None:
        if seed is not None:
            self._streams[slot] = np.random.default_rng([_STREAM, 1, seed])

    def of(self, slot: int) -> np.random.Generator:
        if slot not in self._streams:
            self._streams[slot] = np.random.default_rng([_STREAM, 0, slot])
        return self._streams[slot]

    def next_seed(self, slot: int) -> int:
        """For a library that draws a chunk's noise itself."""
        return int(self.of(slot).integers(2**63))


class EpisodeNoise:
    def __init__(self, size: int) -> None:
        self.size, self._streams = size, EpisodeStreams()

    def draw(self, context: Context) -> np.ndarray:
        """(N, size), standard normal."""
        for slot, starts in enumerate(() if context.starts is None else context.starts.tolist()):
            if starts:
                self._streams.start(slot, context.seeds[slot])
        noise = np.empty((len(context.seeds), self.size), np.float32)
        for slot, row in enumerate(noise):
            self._streams.of(slot).standard_normal(dtype=np.float32, out=row)
        return noise

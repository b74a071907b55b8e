"""The noise that a flow policy starts from."""

from __future__ import annotations

import numpy as np

from rollwright.data.context import Context

_STREAM = 7  # of random numbers; an env draws from the episode's bare seed


class EpisodeNoise:
    """Follows from the episode's seed and the step, whichever slot plays it and whatever the others do.

    Where an episode has no seed of its own, as on a robot or in training, its slot's stream goes on.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._streams: dict[int, np.random.Generator] = {}

    def draw(self, context: Context) -> np.ndarray:
        """(N, size), standard normal."""
        noise = np.empty((len(context.seeds), self.size), np.float32)
        starts = (
            [False] * len(noise) if context.starts is None or context.training else context.starts.tolist()
        )
        for slot, seed in enumerate(context.seeds):
            if slot not in self._streams or (starts[slot] and seed is not None):
                entropy = [_STREAM, 0, slot] if seed is None else [_STREAM, 1, seed]
                self._streams[slot] = np.random.default_rng(entropy)
            self._streams[slot].standard_normal(dtype=np.float32, out=noise[slot])
        return noise

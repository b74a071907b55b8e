"""meta/stats.json: the statistics of all stored rows, kept up as episodes come.

Its quantiles are those of all rows, where LeRobot's writer combines each episode's.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from rollwright.datasets.features import Feature
from rollwright.datasets.statistics import (
    Columns,
    Moments,
    Sample,
    camera_stats,
    column_stats,
    fits_true_quantiles,
    in_blocks,
    quantiles,
    true_quantiles,
)

StoredColumns = Callable[[list[str]], Iterable[Columns]]
"""Reads these columns again, a data file at a time."""


class StatsFile:
    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.pixel_counts = {
            name: np.zeros((3, 256), np.int64) for name, f in features.items() if f.is_camera
        }
        self._pictures = {name for name, feature in features.items() if feature.is_raw_picture}
        self._features = {
            name: replace(feature, shape=(feature.size, 1)) if feature.is_raw_picture else feature
            for name, feature in features.items()
            if feature.is_number
        }
        self._moments: dict[str, Moments] = {}
        self._samples: dict[str, Sample] = {}
        self.forget(self._features)

    @property
    def is_sampled(self) -> bool:
        """Whether some quantiles need the stored rows to be true ones."""
        return any(sample.share < 1 for sample in self._samples.values())

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            width = self._features[name].shape[-1]
            self._moments[name], self._samples[name] = Moments(width), Sample(width)

    def add(self, columns: Columns) -> None:
        for name in filter(columns.__contains__, self._features):
            for matrix in in_blocks(columns[name], self._features[name]):
                self._moments[name].add(matrix)
                self._samples[name].add(matrix)

    def text(self, ticks: int, stored: StoredColumns | None = None) -> str:
        """Without `stored`, the quantiles of a large column come from its sample."""
        stats = {camera: camera_stats(counts, ticks) for camera, counts in self.pixel_counts.items()}
        exact = self._true_quantiles(stored) if stored else {}
        for name, moments in self._moments.items():
            levels = exact[name] if name in exact else quantiles(self._samples[name].matrix)
            stats[name] = column_stats(moments, levels, ticks)
        for name in self._pictures:
            stats[name] |= {key: one.reshape(1, 1, 1) for key, one in stats[name].items() if key != "count"}
        # Not strict JSON: a part that was never a number has NaN, which LeRobot reads, and null it does not.
        return json.dumps(stats, default=np.ndarray.tolist) + "\n"

    def _true_quantiles(self, stored: StoredColumns) -> dict[str, np.ndarray]:
        """Of the columns that have outgrown their sample. Vectors lie side by side, to share the reading."""
        groups: dict[int, list[str]] = {}
        for name, moments in self._moments.items():
            if self._samples[name].share < 1 and fits_true_quantiles(moments.rows, len(moments.min)):
                groups.setdefault(moments.rows, []).append(name)
        found: dict[str, np.ndarray] = {}
        for rows, names in groups.items():

            def matrices(names: list[str] = names) -> Iterator[np.ndarray]:
                for columns in stored(names):
                    parts = [columns[name].reshape(-1, self._features[name].shape[-1]) for name in names]
                    yield np.hstack(parts) if len(parts) > 1 else parts[0]

            edges = np.cumsum([self._features[name].shape[-1] for name in names])
            found |= zip(names, np.hsplit(true_quantiles(matrices, rows, edges[-1]), edges[:-1]), strict=True)
        return found

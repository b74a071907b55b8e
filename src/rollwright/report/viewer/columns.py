"""The numbers of one episode, by column."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rollwright.datasets.columns import ACTION, PROPOSED, REWARD
from rollwright.datasets.features import Feature


@dataclass(frozen=True)
class Columns:
    features: Mapping[str, Feature]
    """LeRobot's, without our extras."""
    values: Mapping[str, np.ndarray]
    """(ticks, parts) of each column of numbers that could be read, extras too."""
    faults: list[str]
    """Why others could not."""
    too_large: list[str]
    """The columns that were not tried."""

    def scalar(self, name: str) -> np.ndarray | None:
        """(ticks,), if there is such a column with one number a tick."""
        rows = self.values.get(name)
        return rows[:, 0] if rows is not None and rows.shape[1] == 1 else None

    def flags(self, name: str) -> np.ndarray | None:
        values = self.scalar(name)
        return None if values is None else values > 0

    def broken(self, name: str) -> np.ndarray:
        """(ticks, parts) bools: NaN or infinity. In a recording, a NaN reward says that none was given."""
        rows = self.values[name]
        return np.isinf(rows) if name == REWARD and self.proposed is not None else ~np.isfinite(rows)

    @property
    def proposed(self) -> np.ndarray | None:
        rows, executed = self.values.get(PROPOSED), self.values.get(ACTION)
        return rows if rows is not None and executed is not None and rows.shape == executed.shape else None

    @property
    def cameras(self) -> dict[str, Feature]:
        """By the name that the page shows."""
        cameras = [feature for feature in self.features.values() if feature.is_camera]
        short = {camera.name.removeprefix("observation.images."): camera for camera in cameras}
        return short if len(short) == len(cameras) else {camera.name: camera for camera in cameras}

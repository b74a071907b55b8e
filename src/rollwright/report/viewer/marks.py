"""The ticks of an episode that deserve a look."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rollwright.datasets.columns import ACTION, FRAME_LATE, INTERVENTION, LATE
from rollwright.report.viewer.columns import Columns


@dataclass(frozen=True)
class Mark:
    kind: str
    """`nan`, `hand`, `clamp` or `late`, which the page has a colour for."""
    word: str
    flags: np.ndarray
    """(ticks,) bools."""
    camera: str | None = None

    @property
    def label(self) -> str:
        return f"{self.word}: {self.camera}" if self.camera else self.word


def find_marks(columns: Columns) -> list[Mark]:
    """Those that the episode has."""
    own = [name for name in columns.values if name in columns.features]
    broken = np.array([columns.broken(name).any(axis=1) for name in own]).any(axis=0)
    clamps = clamped(columns)
    found: list[tuple[str, str, Any, str | None]] = [
        ("nan", "NaN", broken, None),
        ("hand", "take-over", columns.flags(INTERVENTION), None),
        ("clamp", "clamped", None if clamps is None else clamps.any(axis=1), None),
        ("late", "late tick", columns.flags(LATE), None),
        *(
            ("late", "late frame", columns.flags(FRAME_LATE + camera.name), name)
            for name, camera in columns.cameras.items()
        ),
    ]
    return [Mark(kind, word, at, camera) for kind, word, at, camera in found if at is not None and at.any()]


def clamped(columns: Columns) -> np.ndarray | None:
    """(ticks, joints) bools: where something other than a hand changed the policy's row."""
    if (proposed := columns.proposed) is None:
        return None
    executed = columns.values[ACTION].astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        # As the robot's server counts: it allows a thousandth of a step, and float32's rounding.
        step = np.fmax.reduce(np.abs(np.diff(executed, axis=0)), initial=0)
        changed = np.abs(executed - proposed) > 1e-3 * step + 1e-6 * np.abs(executed)
    by_hand = columns.flags(INTERVENTION)
    return changed if by_hand is None else changed & ~by_hand[:, None]

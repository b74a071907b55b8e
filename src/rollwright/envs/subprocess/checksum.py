"""Telling whether two copies of some envs have given the same steps."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

import numpy as np

from rollwright.envs.interface import Step


def outcome(step: Step) -> list[np.ndarray]:
    """What is compared beside the observations. Infos are not, as they may hold a clock's times."""
    return [step.reward, step.terminated, step.truncated, step.ticks]


def add_to_checksum(checksum: int, arrays: Iterable[np.ndarray]) -> int:
    for array in arrays:
        checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum

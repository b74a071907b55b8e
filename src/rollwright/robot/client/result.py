"""What a request to the robot brought about."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rollwright.data.trees import Tree


@dataclass(slots=True)
class Result:
    observation: Tree
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    ticks: int

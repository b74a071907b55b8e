"""What a tracker is given. No secret is left in any of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

Summary = Mapping[str, float | str]


@dataclass(frozen=True)
class TrackedRun:
    """One run with one seed; or, without a seed, the experiment as a whole."""

    experiment: str
    name: str
    seed: int | None
    config: Mapping[str, Any]
    folder: Path

    @property
    def key(self) -> str:
        return self.name if self.seed is None else f"{self.name}:seed-{self.seed}"


@dataclass(frozen=True)
class Report:
    step: int
    wall_time: float
    values: dict[str, float]


class Connection(Protocol):
    """To one run in the tracker."""

    id: str
    reports_at_once: int

    def log(self, reports: Sequence[Report]) -> None: ...

    def end(self, summary: Summary) -> None:
        """`summary["status"]` is that of result.json."""


class Tracker(Protocol):
    def connect(self, run: TrackedRun, known_id: str | None, last_step: int) -> Connection:
        """Go on with `known_id`, which has the reports up to `last_step`, or begin a run with another id."""

"""A folder's runs in one form, whether we wrote it or another trainer did."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_high
from typing import Any, TypeVar

from rollwright.results.experiment import RunResults
from rollwright.timing.summary import TimerStats

METRICS = ("reward", "success_rate")
"""Those that a training curve has too."""
EVALUATED = (*METRICS, "score")
OURS = "rollwright"
ENV_STEPS = "env steps"
Item = TypeVar("Item")


@dataclass(frozen=True)
class Seed:
    """What one seed of a run left."""

    label: str
    path: Path
    failure: str | None = None
    """Why it did not complete."""
    episodes: list[dict[str, Any]] = field(default_factory=list)
    """The evaluation, in index order, without the episodes that are copies."""
    finals: Mapping[str, float] = field(default_factory=dict)
    """Each metric at the end of training, where there was no evaluation."""
    timers: Mapping[str, TimerStats] = field(default_factory=dict)
    steps: float = 0
    """The ticks that the timers cover."""
    speed: float | None = None
    """Steps a second, from logs that have no timers."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Versions, commit and hardware."""
    stopped_early: bool = False
    train_steps: float = 0
    warnings: Sequence[str] = ()
    """What looks wrong in another trainer's log, short of a failure."""
    stored: RunResults | None = None
    """Our own record of it."""
    training_seed: int | None = None
    """Of the checkpoint that it played, where another run trained that."""
    pace_us: float = 0
    """How long its machine took for a fixed piece of work; 0 where that is unknown."""
    train_episodes: float = 0
    """About how many ended in training, going by its curve of lengths; 0 where that is unknown."""
    last_returns: Sequence[float] = ()
    """The end of its training curve, by which a copy is told."""
    axis: str = ENV_STEPS
    """What the steps of its curves count."""
    copied_episodes: int = 0
    """How many more were played. They took time, and are no evidence."""
    timed_steps: float = 0
    """Those that another trainer's saved timers cover. Its `steps` are where its log ends."""

    @property
    def result(self) -> Mapping[str, Any]:
        """Empty for another trainer's log."""
        return (self.stored and self.stored.result) or {}

    def metric(self, name: str) -> float | None:
        return usable_number(self.result.get("metrics", {}).get(name))

    def records(self, key: str) -> list[dict[str, Any]]:
        """A list in result.json, which older folders lack."""
        entries = self.result.get(key)
        return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


@dataclass(frozen=True)
class Run:
    name: str
    seeds: list[Seed]
    trained: bool = False
    """Whether each seed stands for a policy that was trained anew."""
    on_hardware: bool = False
    spec: Mapping[str, Any] = field(default_factory=dict)
    copies: Sequence[Sequence[str]] = ()
    """Groups of seeds that are copies of each other, by label."""
    horizon: float | None = None
    """The env step at which its `finals` were read, where that is not the end of training."""
    aliases: Sequence[str] = ()
    """The names that these logs would have if their folder held another algorithm or task too."""

    @property
    def completed(self) -> list[Seed]:
        return [seed for seed in self.seeds if seed.failure is None]

    @property
    def repeats(self) -> set[str]:
        """The labels of the copies that don't count."""
        return {label for group in self.copies for label in group[1:]}

    @property
    def counted(self) -> list[Seed]:
        """The seeds that are evidence: the completed ones, with copies once."""
        repeats = self.repeats
        return [seed for seed in self.completed if seed.label not in repeats]

    @property
    def ours(self) -> bool:
        return any(seed.stored for seed in self.seeds)

    @property
    def trainers(self) -> set[str]:
        """The names of those that made its seeds, as far as they are known."""
        return {OURS} if self.ours else {name for seed in self.seeds if (name := seed.facts.get("trainer"))}

    @property
    def episodes(self) -> list[dict[str, Any]]:
        return [episode for seed in self.counted for episode in seed.episodes]

    @property
    def policies(self) -> list[list[Seed]]:
        """The counted seeds, with those that played the same checkpoint together."""
        shared = grouped(self.counted, lambda seed: seed.training_seed)
        return [[seed] for seed in shared.pop(None, [])] + list(shared.values())

    @property
    def usual_steps(self) -> float:
        return median_high([seed.steps for seed in self.completed] or [0])

    def key(self, section: str, name: str) -> Any:
        """A value of the spec; None where it is not set."""
        keys = self.spec.get(section)
        return keys.get(name) if isinstance(keys, Mapping) else None


@dataclass(frozen=True)
class Folder:
    name: str
    path: Path
    runs: dict[str, Run]
    ours: bool
    lone: bool = False
    """Whether the path is that of one run or task, which is then named after it."""


def usable_number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and abs(value) < 1e150 else None


def grouped(items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    groups: dict[Any, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups

"""What a run tells of itself: its progress, and its numbers so far."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Tally:
    """What a run has done so far, so that one that fails still reports it."""

    steps: int = 0
    """Ticks of training; in a run that doesn't train, of the evaluation's episodes."""
    episodes: int = 0
    train_duration_s: float | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, Any] = field(default_factory=dict)
    slots: list[dict[str, Any]] = field(default_factory=list)
    """A score for each, where they may hold different tasks."""
    copied_episodes: list[int] = field(default_factory=list)
    interruptions: list[dict[str, Any]] = field(default_factory=list)
    earlier_s: float = 0.0
    """The least time that earlier attempts took."""
    moved: bool = False
    on_hardware: bool = False
    control_hz: float | None = None
    stopped_early: bool = False
    pace_us: float | None = None
    update_path: str | None = None
    workers: int | None = None
    """The processes beside its own that stepped its first env."""
    correction: str | None = None
    """In words, if the training leaves the policy frozen."""
    training_stopped: bool = False
    """Whether a report's answer ended the training early."""


@dataclass(frozen=True)
class Progress:
    phase: str
    """built, training, evaluating or closing."""
    done: int = 0
    total: int = 0
    """Of ticks in training, and of episodes in evaluation."""
    steps: int = 0
    reward: float | None = None

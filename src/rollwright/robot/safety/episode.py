"""One episode's clock, rows and accounts. Pure: the time is passed in."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from rollwright.robot.errors import RobotError
from rollwright.robot.safety.messages import Chunk, Order, Outcome, Report, Rules

DEFAULT_DURATION_S = 120.0
HARDWARE_COOLDOWN_S = 60.0


class Timing:
    """Episode length and cooldown: what the client asked for, within the robot file's caps."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self.duration_s = rules.max_duration_s
        """None where only the env itself ends an episode."""
        self.cooldown_s = 0.0
        self.set(DEFAULT_DURATION_S if rules.limits else None, HARDWARE_COOLDOWN_S if rules.hardware else 0.0)

    def set(self, duration_s: float | None, cooldown_s: float | None) -> None:
        """None keeps a value as it is."""
        if duration_s is not None:
            self.duration_s = min(duration_s, self._rules.max_duration_s or duration_s)
        if cooldown_s is not None:
            self.cooldown_s = max(cooldown_s, self._rules.min_cooldown_s)


@dataclass(slots=True)
class Episode:
    number: int
    report: Report
    used_s: float = 0.0
    chunks: int = 0
    ticks: int = 0
    started: bool = False
    over: bool = False
    closed: bool = False
    """Whether the client has been told that it is over."""
    rows: deque[Any] = field(default_factory=deque)
    """What is left of the running chunk."""
    lead: int = 0
    observation: int = 0
    observed_at: float = 0.0

    def check_fresh(self, now: float, chunk: Chunk, max_age_s: float) -> None:
        if chunk.observation != self.observation:
            raise RobotError("chunk refused: it is stale, as a newer observation has been sent", "stale")
        if (age := now - self.observed_at) > max_age_s:
            raise RobotError(
                f"chunk refused: it is stale, made from an observation {age:.1f} s old, and max_chunk_age_s "
                f"is {max_age_s:g}; call observe() for a new one, or reset()",
                "stale",
            )

    def load(self, chunk: Chunk, under_way: Order | None) -> None:
        """Replace the running chunk, without the rows whose ticks have begun since the observation."""
        begun = len(self.report.executed) + bool(under_way and under_way.is_row)
        past = min(begun, len(chunk.rows) - 1)
        self.rows = deque(chunk.rows[past:])
        self.lead = min(chunk.lead, len(self.rows) - 1)

    def count(self, order: Order, outcome: Outcome) -> None:
        report = self.report
        self.ticks += 1
        report.executed.append(order.target)
        report.clamped += order.clamped
        known = report.reward is not None and outcome.reward is not None
        report.reward = report.reward + outcome.reward if known else None  # type: ignore[operator]
        report.success = outcome.success
        report.terminated |= outcome.terminated
        report.truncated |= outcome.truncated

    def take_report(self, now: float) -> Report:
        report = self.report
        self.observation += 1
        self.observed_at = now
        self.closed = self.over
        self.report = Report(self.number, success=report.success)
        report.observation = self.observation
        if report.end_reason not in ("", "success", "time_limit"):
            report.success = False
        return report

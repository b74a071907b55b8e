"""When a run's process is asked to stop and when it is killed. Decisions only; times are in seconds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from rollwright.experiment.file.spec import RunSpec

ANSWER_S = 5.0  # a process that has not run its signal handler by now is stuck in native code
SAVE_S = 30.0  # to write a checkpoint
PARK_S = 180.0  # for a robot to finish its chunk and go home

Cause = Literal["interrupt", "timeout", "startup"]


@dataclass
class Timeouts:
    spec: RunSpec
    started_at: float
    robot: bool
    built: bool = False
    cause: Cause | None = None
    """Why it was asked to stop."""
    asked_at: float = math.inf
    answered: bool = False
    closing_at: float = math.inf
    """When its work ended, well or badly, and only closing the env and exiting remained."""
    hurried: bool = False
    """Whether the user has pressed Ctrl+C again."""

    def overdue(self, now: float) -> Cause | None:
        """The limit for which to ask the process to stop now, if any."""
        if self.cause or self.closing_at < math.inf:
            return None
        age = now - self.started_at
        if self.spec.timeout_s is not None and age >= self.spec.timeout_s:
            return "timeout"
        # A robot's run may be waiting for its operator, and each of its calls has a deadline.
        if not self.built and not self.robot and age >= self.spec.startup_timeout_s:
            return "startup"
        return None

    def must_kill(self, now: float) -> bool:
        if self.robot:
            return now >= min(self.asked_at, self.closing_at) + max(PARK_S, self.spec.exit_timeout_s)
        if self.hurried:
            return True
        if self.closing_at < math.inf:
            return now >= self.closing_at + self.spec.exit_timeout_s
        return now >= self.asked_at + (SAVE_S if self.answered else ANSWER_S)

"""What the gate found, as plain values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollwright.gate.reducers import Side

CURVE_POINTS = 20


@dataclass(frozen=True)
class Check:
    """One bound, applied."""

    name: str
    side: Side
    bound: float
    value: float | None
    """None where it was not measured."""
    failure: str | None
    how: str = ""
    """Where the value comes from."""
    curve: Sequence[float] = ()
    """At most CURVE_POINTS means along the curve; NaN where it is not finite."""
    confidence: float | None = None
    """Where it is set, `value` is the limit that the episodes show at this confidence, not their mean."""
    cause: str = ""
    """Why it was not measured."""

    @property
    def passed(self) -> bool:
        return self.failure is None

    @property
    def margin(self) -> float | None:
        """How far the value lies on the passing side of the bound."""
        if self.value is None:
            return None
        return self.value - self.bound if self.side == "lower" else self.bound - self.value


@dataclass(frozen=True)
class JobVerdict:
    workflow: str
    task: str
    checks: Sequence[Check] = ()
    faults: Sequence[str] = ()
    """What fails the job whatever its bounds."""
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Values that are reported even without a bound."""
    source: str = ""
    has_data: bool = True
    finished: bool = True
    skipped: bool = False
    """Nothing is wrong with it, but no threshold applies."""
    max_iterations: int | None = None
    not_judged: Sequence[str] = ()
    """The task's other runs."""
    interruptions: Sequence[Mapping[str, Any]] = ()
    """A robot's faults, stops and rejections, each with its `cause`, `text` and `count`."""
    run_warnings: Sequence[str] = ()
    """What the run itself warned of. Unlike `warnings`, these never fail it."""
    members: Sequence[str] = ()
    """For a mean over seeds or tasks, the jobs that it is taken over."""
    in_a_mean: bool = False
    """Whether a bound applies to a mean that it is part of."""

    @property
    def name(self) -> str:
        return f"{self.workflow}:{self.task}"

    @property
    def reasons(self) -> list[str]:
        """Why it failed."""
        return list(dict.fromkeys([*self.faults, *(check.failure for check in self.checks if check.failure)]))

    @property
    def passed(self) -> bool:
        return not self.reasons


@dataclass(frozen=True)
class Verdict:
    jobs: Sequence[JobVerdict]
    passed_over: Sequence[str] = ()
    """Folders of tables that belong to no job."""

    @property
    def passed(self) -> bool:
        return bool(self.jobs) and all(job.passed for job in self.jobs)

    def __bool__(self) -> bool:
        return self.passed  # or `assert gate_logs(...)` would always hold


def without_data(workflow: str, task: str, cause: str, source: str = "") -> JobVerdict:
    return JobVerdict(workflow, task, faults=[cause], source=source, has_data=False, finished=False)


def compared(
    name: str, side: Side, bound: float, value: float, how: str = "", curve: Sequence[float] = ()
) -> Check:
    met = value >= bound if side == "lower" else value <= bound
    shown, limit = shown_apart(value, bound)
    words = (
        f"below threshold: {shown} < {limit}" if side == "lower" else f"above threshold: {shown} > {limit}"
    )
    return Check(name, side, bound, value, None if met else f"{name} {words}", how, curve)


def unmeasured(name: str, side: Side, bound: float, cause: str) -> Check:
    limit = f"{'>=' if side == 'lower' else '<='} {bound:.15g}"
    failure = f"{name} was not measured (its bound is {limit}): {cause}"
    return Check(name, side, bound, None, failure, cause=cause)


def shown_apart(value: float, bound: float) -> tuple[str, str]:
    """Both numbers as text, with as many digits as it takes to tell them apart."""
    digits = 7
    while digits < 17 and value != bound and f"{value:.{digits}g}" == f"{bound:.{digits}g}":
        digits += 1
    return f"{value:.{digits}g}", f"{bound:.{digits}g}"


def downsample(values: np.ndarray) -> tuple[float, ...]:
    with np.errstate(all="ignore"):
        return tuple(float(part.mean()) for part in np.array_split(values, min(len(values), CURVE_POINTS)))

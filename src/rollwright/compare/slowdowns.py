"""Which timers slowed down, by self time per step, so that a parent is not blamed for its child.

A timer is slower when all of these hold:

- It takes 2% of the candidate's run or more.
- Its median over the seeds rose by over 10%, and by 10 ms in the whole run.
- The rise exceeds the two sides' standard deviations between seeds, added up.
- A busy machine does not explain it. Either its quick calls (p10) slowed by 10% too, and with one seed by 10%
  more than the other timers' did; or its total rose by three standard errors, and by 10% more than the
  others' totals.

Where the machine's own speed is known to have changed (`drift.py`), times are first scaled to one speed. A
timer must then rise by 5%, by 10% more than the others, by the spread, and by 2% of the run.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median, stdev

from rollwright.compare.costs import Cost, Costs, hides_its_endings, lined_up
from rollwright.compare.drift import at_usual_pace, drifting_paces
from rollwright.compare.runs import Run
from rollwright.compare.workload import Workload, episodes

SLOWDOWN = 1.10
KEPT_PACE = 1.05
LEAST_SHARE = 0.02
MAJOR_SHARE = 0.10
LEAST_RISE_MS = 10  # in a whole run: less is one or two of the scheduler's time slices
BEYOND_NOISE = 3  # standard errors

Times = Mapping[str, tuple[float, float]]  # a timer's path -> its cost before and after


@dataclass(frozen=True)
class TimerChange:
    """Self times are in ms per step: the median over the seeds."""

    path: str
    baseline_ms: float
    candidate_ms: float
    share: float
    """Of the candidate's run."""
    slower: bool = False

    @property
    def extra_ms(self) -> float:
        return self.candidate_ms - self.baseline_ms

    @property
    def ratio(self) -> float:
        return self.candidate_ms / self.baseline_ms if self.baseline_ms > 0 else math.inf


@dataclass(frozen=True)
class TimeComparison:
    timers: list[TimerChange] = field(default_factory=list)
    """Those with 2% of either run, the largest increase first."""
    warnings: list[str] = field(default_factory=list)


def compare_time(baseline: Run, candidate: Run) -> TimeComparison:
    load = Workload(baseline, candidate)
    old_seeds, new_seeds = load.baseline, load.candidate
    if not old_seeds or not new_seeds:
        lacking = "candidate" if old_seeds else "baseline"
        return TimeComparison([], [f"the {lacking} has no timings"] if old_seeds or new_seeds else [])
    before, after = lined_up(load)
    if paces := drifting_paces(old_seeds, new_seeds):
        before, after = at_usual_pace(before, paces[0]), at_usual_pace(after, paces[1])
    means = _medians(before, after, "mean")
    old_total, new_total = (sum(side) for side in zip(*means.values(), strict=True))
    if not old_total > 0 < new_total:
        return TimeComparison()
    changes = [
        TimerChange(path, old, new, new / new_total)
        for path, (old, new) in means.items()
        if max(old / old_total, new / new_total) >= LEAST_SHARE
    ]
    least_ms = 0.0 if new_seeds[0].speed else LEAST_RISE_MS / median(seed.steps for seed in new_seeds)
    drift = 1 / median(paces[0]) if paces else None
    one_seed = min(len(old_seeds), len(new_seeds)) == 1
    if unlike := _unlike_work(baseline, candidate):
        warnings = [f"time is not judged, because only one side {unlike}"]
    elif drift:
        changes, warnings = _judge_at_one_pace(changes, before, after, least_ms, one_seed, drift)
    else:
        changes, warnings = _judge(changes, before, after, least_ms, one_seed)
    excuses = {change.path: why for change in changes if change.slower and (why := _excuse(change, load))}
    changes = [replace(change, slower=False) if change.path in excuses else change for change in changes]
    warnings += excuses.values()
    if drift:
        warnings.append(
            f"the machine's speed varied (fixed work took {drift - 1:+.0%} in the candidate), "
            "so times are scaled to the candidate's usual speed"
        )
    return TimeComparison(sorted(changes, key=lambda change: (-change.extra_ms, change.path)), warnings)


def _judge(
    changes: list[TimerChange], before: Costs, after: Costs, least_ms: float, one_seed: bool
) -> tuple[list[TimerChange], list[str]]:
    """A busy machine stretches all calls alike, and pauses some at random. Two views can show more than
    that: the quick calls, and a total that rose by more than such pauses would explain."""
    means = _medians(before, after, "mean")
    steady = {path: pair for path, pair in _medians(before, after, "steady").items() if min(pair) > 0}
    warnings = []
    if one_seed and _baseline_was_paused(changes, steady):
        warnings.append(
            "the baseline ran on a busier machine, so the quick calls (p10) stand in for the totals"
        )
        changes = [TimerChange(c.path, *steady[c.path], c.share) if c.path in steady else c for c in changes]
    suspects = [
        change.path
        for change in changes
        if change.share >= LEAST_SHARE
        and change.ratio > SLOWDOWN
        and change.extra_ms > max(least_ms, _spread(before[change.path]) + _spread(after[change.path]))
    ]
    typical = [
        path
        for path, (old, new) in steady.items()
        if path in suspects and new > max(SLOWDOWN * old, old + least_ms)
    ]
    middle = _medians(before, after, "median")
    noise = {
        path: max(
            BEYOND_NOISE * _noise(before[path], after[path]), means[path][0] * _paused(path, means, middle)
        )
        for path in suspects
    }
    clear = [path for path in suspects if means[path][1] - means[path][0] > noise[path]]
    blamed = _beyond_the_others(clear, means, noise)
    blamed += _beyond_the_others(typical, steady, {}, _machine_at_most(steady)) if one_seed else typical

    old_total, new_total = (sum(side) for side in zip(*means.values(), strict=True))
    if not blamed and (typical or clear or (len(suspects) > 1 and new_total > SLOWDOWN * old_total)):
        advice = "; run two seeds or more to tell" if one_seed else ""
        warnings.append(f"the timers slowed alike, as on a busy machine{advice}")
    elif not blamed and suspects and new_total > SLOWDOWN * old_total:
        warnings.append(f"{suspects[0]} lost time in a few long calls, which may be chance")
    return [replace(change, slower=change.path in blamed) for change in changes], warnings


def _judge_at_one_pace(
    changes: list[TimerChange], before: Costs, after: Costs, least_ms: float, one_seed: bool, drift: float
) -> tuple[list[TimerChange], list[str]]:
    """Nothing paused these runs, so totals hold. The other timers show what the scaling left of the `drift`,
    which is the candidate's pace over the baseline's."""
    means = _medians(before, after, "mean")
    # A timer of a few microseconds feels a busy machine most, through its caches.
    least_ms = max(least_ms, LEAST_SHARE * sum(new for _, new in means.values()))
    noise = {
        path: max(least_ms, _spread(old) + _spread(after[path]), BEYOND_NOISE * _noise(old, after[path]))
        for path, old in before.items()
    }
    major = [change.ratio for change in changes if change.share >= MAJOR_SHARE]
    # Real work follows the fixed work only roughly: to about a third of the drift, on a log scale.
    error = max(KEPT_PACE, drift ** (1 / 3), drift ** (-1 / 3))
    at_most = math.inf if one_seed and min(major, default=0) > error else error
    blamed = _beyond_the_others([change.path for change in changes], means, noise, at_most, 1 / KEPT_PACE)
    alike = not blamed and min(major, default=0) > SLOWDOWN
    warnings = ["the timers slowed alike, as on a busy machine"] if alike else []
    return [replace(change, slower=change.path in blamed) for change in changes], warnings


def _baseline_was_paused(changes: list[TimerChange], steady: Times) -> bool:
    """Whether long calls weighed more on every major timer then than now, which would hide a slowdown."""
    major = [change for change in changes if change.share >= MAJOR_SHARE and change.path in steady]
    return len(major) > 1 and all(c.ratio * KEPT_PACE < steady[c.path][1] / steady[c.path][0] for c in major)


def _excuse(change: TimerChange, load: Workload) -> str | None:
    """Why a timer that slowed down need not be the program's fault."""
    if change.path.endswith(("sim_step/approval", "reset/approval")):
        return "the operator took longer to approve and to label, which is not judged"
    more = load.growth(episodes)
    if change.ratio <= more and hides_its_endings(change.path, load):
        return (
            f"{change.path} takes {change.ratio - 1:.0%} longer, which is not judged: episodes end "
            f"{more:.1f} times as often, and its work for them can't be told from that for the steps"
        )
    return None


def _unlike_work(baseline: Run, candidate: Run) -> str | None:
    if baseline.on_hardware != candidate.on_hardware:
        return "ran on hardware"
    if baseline.ours != candidate.ours:  # logs have no keys, and both sides are their training alone
        return None
    if bool(baseline.key("env", "remote")) != bool(candidate.key("env", "remote")):
        return "used a remote env"
    return "trained" if bool(baseline.spec.get("train")) != bool(candidate.spec.get("train")) else None


def _medians(before: Costs, after: Costs, view: str) -> Times:
    def over_seeds(costs: Sequence[Cost]) -> float:
        return median(getattr(cost, view) for cost in costs)

    return {path: (over_seeds(before[path]), over_seeds(after[path])) for path in before}


def _spread(seeds: Sequence[Cost]) -> float:
    return stdev(cost.mean for cost in seeds) if len(seeds) > 1 else 0.0


def _noise(before: Sequence[Cost], after: Sequence[Cost]) -> float:
    """The error that single calls suggest, unless the seeds agree more closely than that."""
    noise = math.hypot(*(median(cost.error for cost in side) for side in (before, after)))
    return min(noise, _spread(before) + _spread(after)) if min(len(before), len(after)) > 2 else noise


def _paused(suspect: str, means: Times, middle: Times) -> float:
    """How much long calls add to the candidate's other timers. Pauses don't fall evenly, so on a machine that
    has many, totals say little."""
    others = [
        (means[path][1] / new - 1, math.sqrt(new))
        for path, (_, new) in middle.items()
        if path != suspect and new
    ]
    return _weighted_median(others) if others else 0.0


def _machine_at_most(times: Times) -> float:
    """A busy machine slows all the work, so one major timer that kept its pace clears the machine."""
    major = MAJOR_SHARE * sum(old for old, _ in times.values())
    kept = any(old >= major and 1 / KEPT_PACE < new / old < KEPT_PACE for old, new in times.values())
    return KEPT_PACE if kept else math.inf


def _beyond_the_others(
    suspects: list[str],
    times: Times,
    noise: Mapping[str, float],
    machine_at_most: float = math.inf,
    machine_at_least: float = 0.0,
) -> list[str]:
    """The suspects that slowed by 10% more than the machine did, going by the timers that are not blamed."""
    ratios = {path: new / old if old else math.inf for path, (old, new) in times.items()}
    blamed: list[str] = []
    for suspect in sorted(suspects, key=lambda path: -ratios[path]):
        # Long timers are steadier, but by the square root no single one has the say.
        others = [
            (ratio, math.sqrt(times[path][0]))
            for path, ratio in ratios.items()
            if path != suspect and path not in blamed and 0 < ratio < math.inf
        ]
        machine = max(machine_at_least, min(_weighted_median(others), machine_at_most))
        old, new = times[suspect]
        if new > max(SLOWDOWN * machine * old, machine * old + noise.get(suspect, 0.0)):
            blamed.append(suspect)
    return blamed


def _weighted_median(weighted: list[tuple[float, float]]) -> float:
    remaining = sum(weight for _, weight in weighted) / 2
    for value, weight in sorted(weighted):
        remaining -= weight
        if remaining <= 1e-12:
            return value
    return math.inf

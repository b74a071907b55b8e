"""Which timers slowed down, by self time per step, so that a parent is not blamed for its child."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rollwright.compare.runs import Run, Trial

LEAST_SLOWDOWN = 0.10
LEAST_SHARE = 0.02
MAJOR_SHARE = 0.10
# With fewer calls, the longest is no outlier but part of the work.
LEAST_CALLS_FOR_A_STALL = 20
WHOLE_STEP = "step"
TRAINING_TIMERS = ("learn", "bootstrap")

Profile = Mapping[str, float]  # a timer's path -> its self time in ms per step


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
class Time:
    timers: list[TimerChange] = field(default_factory=list)
    """Those with 2% of either run, the largest increase first."""
    warnings: list[str] = field(default_factory=list)


def compare_time(baseline: Run, candidate: Run) -> Time:
    old_trials, new_trials = _timed(baseline), _timed(candidate)
    if not old_trials or not new_trials:
        lacking = "candidate" if old_trials else "baseline"
        return Time([], [f"the {lacking} has no timings"] if old_trials or new_trials else [])
    before, after = (
        [_profile(trial, old_trials[0]) for trial in trials] for trials in (old_trials, new_trials)
    )
    names = _line_up(before, after)
    before, after = ([_renamed(profile, names) for profile in side] for side in (before, after))
    old, new = _medians(before), _medians(after)
    old_total, new_total = sum(old.values()), sum(new.values())
    if not old_total > 0 < new_total:
        return Time()
    changes = [TimerChange(path, old[path], new[path], new[path] / new_total) for path in old]
    changes.sort(key=lambda change: (-change.extra_ms, change.path))

    suspects = [
        change
        for change in changes
        if change.share >= LEAST_SHARE
        and change.ratio > 1 + LEAST_SLOWDOWN
        and change.extra_ms > _spread(before, change.path) + _spread(after, change.path)
    ]
    warnings = []
    if unlike := _unlike_work(baseline, candidate):
        suspects, warnings = [], [f"time is not judged, because only one side {unlike}"]
    elif min(len(before), len(after)) == 1 and suspects:
        stalled = [change for change in suspects if _one_stall(change, old_trials, new_trials)]
        warnings = [f"{change.path} lost its time in a single long call" for change in stalled]
        steady = [change for change in suspects if change not in stalled]
        suspects = _beyond_the_others(steady, changes)
        if steady and not suspects:
            warnings.append(
                f"the timers slowed alike ({new_total / old_total - 1:+.0%} in all), as on a busy machine; "
                "run two seeds or more to tell"
            )
    shown = [c for c in changes if max(c.share, c.baseline_ms / old_total) >= LEAST_SHARE]
    return Time([replace(change, slower=change in suspects) for change in shown], warnings)


def _timed(run: Run) -> list[Trial]:
    return [trial for trial in run.completed if trial.speed or (trial.timers and trial.steps > 0)]


def _profile(trial: Trial, usual: Trial) -> Profile:
    """Self time per step, had the trial done the same mix of work as `usual`. Or a policy whose episodes
    got shorter would seem to have slowed down its resets, its start-up and its learner."""
    if trial.speed:
        return {WHOLE_STEP: 1000 / trial.speed}
    profile = {}
    for path, timer in trial.timers.items():
        root = path.partition("/")[0]
        own, usually = _work(trial, root), _work(usual, root)
        profile[path] = (
            timer.self_ms / own * usually / usual.steps if own and usually else timer.self_ms / trial.steps
        )
    return profile


def _work(trial: Trial, root: str) -> float:
    """What the time under a top-level timer grows with; 0 for the steps."""
    timer = trial.timers.get(root)
    if root in TRAINING_TIMERS:
        return trial.train_steps
    if timer is None or root == WHOLE_STEP or (root != "reset" and timer.count > 1):
        return 0
    return timer.count


def _line_up(before: Sequence[Profile], after: Sequence[Profile]) -> dict[str, str]:
    """Where each timer's time is counted. On the side that lacks a timer, its work may be in the parent's
    self time, so it goes to the nearest parent that both have."""
    old, new = ({path for profile in side for path in profile} for side in (before, after))
    shared, names = old & new, {}
    for path in old | new:
        parent = path
        while parent and parent not in shared:
            parent = parent.rpartition("/")[0]
        names[path] = parent or path
    # A new timer whose parent kept its self time is new work, and answers for itself.
    was, now = _medians(before), _medians(after)
    lost = {names[path] for path in old - new}
    for path in new - old:
        parent = names[path]
        if parent in shared and parent not in lost and was[parent] - now[parent] < LEAST_SLOWDOWN * now[path]:
            names[path] = path
    return names


def _renamed(profile: Profile, names: Mapping[str, str]) -> Profile:
    summed = dict.fromkeys(names.values(), 0.0)
    for path, ms in profile.items():
        summed[names[path]] += ms
    return summed


def _medians(side: Sequence[Profile]) -> dict[str, float]:
    paths = {path for profile in side for path in profile}
    return {path: statistics.median(profile.get(path, 0.0) for profile in side) for path in paths}


def _spread(side: Sequence[Profile], path: str) -> float:
    return statistics.stdev(profile[path] for profile in side) if len(side) > 1 else 0.0


def _unlike_work(baseline: Run, candidate: Run) -> str | None:
    if baseline.on_hardware != candidate.on_hardware:
        return "ran on hardware"
    if bool(baseline.key("env", "remote")) != bool(candidate.key("env", "remote")):
        return "used a remote env"
    return "trained" if bool(baseline.spec.get("train")) != bool(candidate.spec.get("train")) else None


def _one_stall(change: TimerChange, before: Sequence[Trial], after: Sequence[Trial]) -> bool:
    """Whether the slowdown is gone without the longest call, as when the system paused the process."""

    def longest_ms(trial: Trial) -> float:
        timer = trial.timers.get(change.path)
        if timer is None or timer.count < LEAST_CALLS_FOR_A_STALL:
            return 0.0
        return min(timer.max_ms - timer.p90_ms, timer.self_ms) / trial.steps

    old, new = (statistics.median(map(longest_ms, side)) for side in (before, after))
    return change.candidate_ms - new <= (1 + LEAST_SLOWDOWN) * (change.baseline_ms - old)


def _beyond_the_others(suspects: list[TimerChange], changes: list[TimerChange]) -> list[TimerChange]:
    """The suspects that slowed by 10% more than the machine did, going by the timers that are not blamed."""
    # A busy machine slows all the work, so one major timer that kept its pace clears the machine.
    whole_ms = sum(change.baseline_ms for change in changes)
    kept_pace = any(
        c.baseline_ms >= MAJOR_SHARE * whole_ms and abs(c.ratio - 1) < LEAST_SLOWDOWN / 2 for c in changes
    )
    blamed: list[TimerChange] = []
    for suspect in sorted(suspects, key=lambda change: -change.ratio):
        others = [c for c in changes if c is not suspect and c not in blamed and 0 < c.ratio < math.inf]
        machine = min(_typical_ratio(others), 1 + LEAST_SLOWDOWN / 2 if kept_pace else math.inf)
        if suspect.ratio > (1 + LEAST_SLOWDOWN) * machine:
            blamed.append(suspect)
    return blamed


def _typical_ratio(changes: list[TimerChange]) -> float:
    """A weighted median. Long timers are steadier, but by the square root no single one has the say."""
    remaining = sum(math.sqrt(change.baseline_ms) for change in changes) / 2
    for change in sorted(changes, key=lambda change: change.ratio):
        remaining -= math.sqrt(change.baseline_ms)
        if remaining <= 1e-12:
            return change.ratio
    return math.inf

"""What each timer costs a step, in a form that lines up between two runs."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rollwright.compare.runs import Seed
from rollwright.timing.summary import TimerStats, bucket_middle_ms

WHOLE_STEP = "step"
TRAINING_TIMERS = ("learn", "bootstrap")
# So few calls show nothing of their own spread, so one is assumed.
FEW_CALLS = 5
FEW_CALLS_ERROR = 0.1


@dataclass(frozen=True)
class Cost:
    """A timer's self time in ms per step."""

    mean: float = 0.0
    steady: float = 0.0
    """Had every call been a quick one (p10), which the system's pauses don't reach. 0 where it is unknown."""
    median: float = 0.0
    """The same with the median call."""
    error: float = 0.0
    """The standard error of `mean`, from the spread of single calls."""

    def __add__(self, other: Cost) -> Cost:
        error = math.hypot(self.error, other.error)
        return Cost(self.mean + other.mean, self.steady + other.steady, self.median + other.median, error)

    def __truediv__(self, pace: float) -> Cost:
        return Cost(self.mean / pace, self.steady / pace, self.median / pace, self.error / pace)


Costs = dict[str, list[Cost]]  # by path, one for each seed


def lined_up(baseline: Sequence[Seed], candidate: Sequence[Seed]) -> tuple[Costs, Costs]:
    """Both sides' costs under the same paths."""
    before, after = ([_costs(seed, baseline[0]) for seed in side] for side in (baseline, candidate))
    names = _names(before, after)

    def renamed(seeds: list[dict[str, Cost]]) -> Costs:
        costs = {name: [Cost()] * len(seeds) for name in names.values()}
        for k, seed in enumerate(seeds):
            for path, cost in seed.items():
                costs[names[path]][k] += cost
        return costs

    return renamed(before), renamed(after)


def _costs(seed: Seed, usual: Seed) -> dict[str, Cost]:
    """As if the seed had done the same mix of work as `usual`. Or a policy whose episodes got shorter would
    seem to have slowed down its resets, its start-up and its learner."""
    if seed.speed:
        return {WHOLE_STEP: Cost(*[1000 / seed.speed] * 3)}
    timers = seed.timers
    variance = {path: _variance_of_total(timer) for path, timer in timers.items()}
    own_variance, steady, median = _less_children(variance), _self_ms_at(timers, 10), _self_ms_at(timers, 50)
    costs = {}
    for path, timer in timers.items():
        root = path.partition("/")[0]
        work, usual_work = _work(seed, root), _work(usual, root)
        per_step = usual_work / usual.steps / work if work and usual_work else 1 / seed.steps
        # Pauses fall on a parent's own time as they do on its children's.
        error = math.sqrt(max(own_variance[path], variance[path] * timer.self_ms / (timer.total_ms or 1)))
        if timer.count < FEW_CALLS:
            error = max(error, FEW_CALLS_ERROR * timer.self_ms)
        costs[path] = Cost(*(ms * per_step for ms in (timer.self_ms, steady[path], median[path], error)))
    return costs


def _self_ms_at(timers: Mapping[str, TimerStats], percent: float) -> dict[str, float]:
    """Each self time, had every call taken that percentile. Percentiles are exact to 1%, so it is unknown,
    and 0, where the children take most of the time."""
    own = _less_children({path: timer.percentile_ms(percent) * timer.count for path, timer in timers.items()})
    return {
        path: max(own[path], 0.0) if timer.count >= FEW_CALLS and timer.self_ms >= timer.total_ms / 2 else 0.0
        for path, timer in timers.items()
    }


def _less_children(totals: Mapping[str, float]) -> dict[str, float]:
    own = dict(totals)
    for path, total in totals.items():
        if (parent := path.rpartition("/")[0]) in own:
            own[parent] -= total
    return own


def _work(seed: Seed, root: str) -> float:
    """What the time under a top-level timer grows with; 0 for the steps."""
    if root in TRAINING_TIMERS:
        return seed.train_steps
    timer = seed.timers.get(root)
    return timer.count if timer and root != WHOLE_STEP and (root == "reset" or timer.count == 1) else 0


def _variance_of_total(timer: TimerStats) -> float:
    calls = [(bucket_middle_ms(bucket), n) for bucket, n in timer.histogram.items()]
    mean = sum(ms * n for ms, n in calls) / timer.count
    return sum((ms - mean) ** 2 * n for ms, n in calls)


def _names(before: Sequence[Mapping[str, Cost]], after: Sequence[Mapping[str, Cost]]) -> dict[str, str]:
    """Where each timer's time is counted. On the side that lacks a timer, its work may be in the parent's
    self time, so it goes to the nearest parent that both have."""
    old, new = ({path for seed in side for path in seed} for side in (before, after))
    shared, names = old & new, {}
    for path in old | new:
        parent = path
        while parent and parent not in shared:
            parent = parent.rpartition("/")[0]
        names[path] = parent or path

    def median(side: Sequence[Mapping[str, Cost]], path: str) -> float:
        return statistics.median(seed.get(path, Cost()).mean for seed in side)

    # A new timer whose parent kept its self time is new work, and answers for itself.
    kept = shared - {names[path] for path in old - new}
    for path in new - old:
        parent = names[path]
        if parent in kept and median(before, parent) - median(after, parent) < 0.1 * median(after, path):
            names[path] = path
    return names

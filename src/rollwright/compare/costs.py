"""What each timer costs a step, in a form that lines up between two runs."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rollwright.compare.runs import Seed
from rollwright.compare.workload import ENV_STEP, WHOLE_STEP, Work, Workload, calls, episodes
from rollwright.timing.summary import TimerStats, bucket_middle_ms

# So few calls show nothing of their own spread, so one is assumed.
FEW_CALLS = 5
FEW_CALLS_ERROR = 0.1
# With more endings than this in a step, hardly a call is without one, and their cost can't be told apart.
MOST_ENDINGS = 2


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


def lined_up(load: Workload) -> tuple[Costs, Costs]:
    """Both sides' costs under the same paths."""
    work = {
        path: load.work(path) for path in {p for seed in load.baseline + load.candidate for p in seed.timers}
    }
    before = [_costs(seed, load.baseline[0], work, {}) for seed in load.baseline]
    after = [
        _costs(seed, load.baseline[0], work, _in_extra_endings(seed, load, work)) for seed in load.candidate
    ]
    names = _names(before, after)

    def renamed(seeds: list[dict[str, Cost]]) -> Costs:
        costs = {name: [Cost()] * len(seeds) for name in names.values()}
        for k, seed in enumerate(seeds):
            for path, cost in seed.items():
                costs[names[path]][k] += cost
        return costs

    return renamed(before), renamed(after)


def _costs(
    seed: Seed, usual: Seed, grows_with: Mapping[str, Work], excused_ms: Mapping[str, float]
) -> dict[str, Cost]:
    """As if the seed had done the same mix of work as `usual`. Or a policy whose episodes got shorter would
    seem to have slowed down its resets, its start-up and its learner."""
    if seed.speed:
        return {WHOLE_STEP: Cost(*[1000 / seed.speed] * 3)}
    timers = seed.timers
    variance = {path: _variance_of_total(timer) for path, timer in timers.items()}
    own_variance, steady, median = _less_children(variance), _self_ms_at(timers, 10), _self_ms_at(timers, 50)
    costs = {}
    for path, timer in timers.items():
        work, usual_work = grows_with[path](seed), grows_with[path](usual)
        per_step = usual_work / usual.steps / work if work and usual_work else 1 / seed.steps
        # Pauses fall on a parent's own time as they do on its children's.
        error = math.sqrt(max(own_variance[path], variance[path] * timer.self_ms / (timer.total_ms or 1)))
        if timer.count < FEW_CALLS:
            error = max(error, FEW_CALLS_ERROR * timer.self_ms)
        own_ms = timer.self_ms - excused_ms.get(path, 0.0)
        costs[path] = Cost(*(ms * per_step for ms in (own_ms, steady[path], median[path], error)))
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


def hides_its_endings(path: str, load: Workload) -> bool:
    """Whether the timer may work for an episode without a long call that shows it."""
    if load.candidate[0].speed:
        return True
    if (
        path.startswith(ENV_STEP)
        and statistics.median(map(_endings_in_a_step, load.candidate)) > MOST_ENDINGS
    ):
        return True
    timers = [seed.timers[path] for seed in load.candidate if path in seed.timers]
    # The length of a parent's call is mostly its children's.
    return path in (WHOLE_STEP, ENV_STEP) and all(timer.self_ms < timer.total_ms / 2 for timer in timers)


def _endings_in_a_step(seed: Seed) -> float:
    """Infinite where the steps were not timed."""
    steps = calls(WHOLE_STEP)(seed)
    return episodes(seed) / steps if steps else math.inf


def _in_extra_endings(seed: Seed, load: Workload, work: Mapping[str, Work]) -> dict[str, float]:
    """The self time that comes of having more episodes than the baseline. Work for an episode may have no
    timer of its own, as when an env resets within a step. It then shows as a long first or last call."""
    if (endings := _endings_in_a_step(seed)) > MOST_ENDINGS:
        return {}
    inside = {path: timer for path, timer in seed.timers.items() if path.partition("/")[0] == WHOLE_STEP}
    usual = 50 * math.exp(-endings)  # the percentile of the median call in which no episode ended
    always = [path for path in inside if load.is_in_every_step(path)]
    excess = {path: timer.total_ms for path, timer in inside.items()}
    excess |= {
        path: _longest_ms(inside[path], 2 * episodes(seed), inside[path].percentile_ms(usual))
        for path in always
    }
    own = _less_children(excess)
    return {
        path: min(max(own[path], 0), inside[path].self_ms)
        * max(0, 1 - load.growth(work[path]) / load.growth(episodes))
        for path in always
    }


def _longest_ms(timer: TimerStats, how_many: float, usual_ms: float) -> float:
    """What its longest calls took beyond a usual one."""
    total = 0.0
    for bucket in sorted(timer.histogram, reverse=True):
        taken = min(timer.histogram[bucket], how_many)
        total, how_many = total + taken * max(bucket_middle_ms(bucket) - usual_ms, 0), how_many - taken
    return total


def _variance_of_total(timer: TimerStats) -> float:
    lengths = [(bucket_middle_ms(bucket), n) for bucket, n in timer.histogram.items()]
    mean = sum(ms * n for ms, n in lengths) / timer.count
    return sum((ms - mean) ** 2 * n for ms, n in lengths)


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

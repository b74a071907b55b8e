"""Bounds on a mean over seeds or tasks. Each mean is a job of its own, beside those of its runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from rollwright.errors import UsageError
from rollwright.evidence.intervals import Interval
from rollwright.evidence.sequential import mean_lower_bound
from rollwright.evidence.stratified import independent_values
from rollwright.gate.confidence import DECLARE_RANGE, LEAST_FOR_A_MEAN
from rollwright.gate.looks import read_looks, read_seed_looks
from rollwright.gate.own import OwnRun, stored_gate
from rollwright.gate.reducers import Side, split_mean
from rollwright.gate.scores import (
    METRICS,
    Missing,
    Sample,
    Scoreboard,
    Tasks,
    estimate,
    is_over_seeds,
    is_rate,
    lack_of_tasks,
)
from rollwright.gate.spec import SHARES, Bound, Thresholds
from rollwright.gate.verdict import Check, JobVerdict, compared, unmeasured
from rollwright.results.experiment import RunResults
from rollwright.text import count

Extra = Callable[[RunResults], Thresholds]


def judge_means(
    runs: Sequence[RunResults],
    extra: Extra = lambda run: Thresholds(),
    due: Callable[[set[str]], bool] = lambda keys: True,
) -> list[JobVerdict]:
    """`runs` are all those of an experiment. `extra` bounds replace a run's own of the same name and side.

    `due` is given the keys of a mean's runs, and says whether to judge it.
    """
    board, jobs = Scoreboard(runs), []
    for name, over, tasks in _groups(board):
        members = [run for own in tasks.values() if own for run in board.runs[own]]
        if not due({run.key for run in members}):
            continue
        bounds = dict.fromkeys(bound for run in members for bound in _bounds(run, extra(run), over))
        if over == "tasks" and len(tasks) == 1:
            cause = "the run is in no sweep over tasks that plan.json records"
            checks = [unmeasured(key, side, bound.value, cause) for key, side, bound in bounds]
        else:
            checks = [_check(board, tasks, *bound) for bound in bounds]
        if checks:
            finished, keys = all(run.completed for run in members), [run.key for run in members]
            jobs.append(JobVerdict(name, f"mean-over-{over}", checks, finished=finished, members=keys))
    return jobs


def _groups(board: Scoreboard) -> Iterator[tuple[str, str, Tasks]]:
    settings = [setting for suite in board.suites for setting in suite.settings]
    in_suites = {name for setting in settings for name in setting.runs.values()}
    yield from ((name, "seeds", {name: name}) for name in board.runs)
    yield from ((setting.name, "tasks", setting.runs) for setting in settings)
    yield from ((name, "tasks", {name: name}) for name in board.runs if name not in in_suites)


def _bounds(run: RunResults, extra: Thresholds, over: str) -> list[tuple[str, Side, Bound]]:
    try:
        own = list(stored_gate(run).bounds())
    except ValueError:  # the run's own verdict fails for it
        own = []
    bounds = {(name, side): bound for name, side, bound in (*own, *extra.bounds())}
    return [(name, side, bound) for (name, side), bound in bounds.items() if split_mean(name)[1] == over]


def _check(board: Scoreboard, tasks: Tasks, name: str, side: Side, bound: Bound) -> Check:
    metric = split_mean(name)[0]
    try:
        if metric in METRICS and not bound.consecutive_samples:
            samples = board.samples(tasks, metric)
            value, how = estimate(samples, metric).value or 0.0, _extent(samples)
            if bound.confidence:
                if _limits(samples, metric, bound) is None:
                    _require_one_look(
                        [board.completed(own) for own in tasks.values()], samples, name, side, bound
                    )
                return _check_confident(samples, name, side, bound, value)
        elif bound.confidence:
            raise Missing(f"confidence applies to {', '.join(METRICS)}")
        else:
            value, how = _mean_of_runs(board, tasks, metric, side, bound)
    except (Missing, UsageError) as cause:
        return unmeasured(name, side, bound.value, str(cause))
    # The mean of 0.7, 0.8 and 0.9 meets a bound of 0.8, however it rounds.
    value = bound.value if math.isclose(value, bound.value, rel_tol=1e-12) else value
    return compared(name, side, bound.value, value, how)


def _extent(samples: Sequence[Sample]) -> str:
    counts = {
        "task": len(samples),
        "seed": min(len(sample.seeds) for sample in samples),
        "episode": sum(len(sample.episodes) for sample in samples),
    }
    return ", ".join(count(n, noun) for noun, n in counts.items() if n > 1) or "1 episode"


def _mean_of_runs(board: Scoreboard, tasks: Tasks, name: str, side: Side, bound: Bound) -> tuple[float, str]:
    """Of whatever a bound on one run can name: a timer, a tag or a duration."""
    means, causes, runs = [], {}, 0
    for task, run_name in tasks.items():
        try:
            values = [_value(run, name, side, bound) for run in board.completed(run_name)]
        except Missing as cause:
            causes[task] = str(cause)
        else:
            means.append(math.fsum(value / len(values) for value in values))
            runs += len(values)
    if causes:
        raise Missing(lack_of_tasks(causes, len(tasks)))
    return math.fsum(mean / len(means) for mean in means), f"mean of {count(runs, 'run')}"


def _value(run: RunResults, name: str, side: Side, bound: Bound) -> float:
    check = OwnRun(run).measure(name, side, bound)
    if check.value is None:
        raise Missing(f"seed-{run.seed}: {check.cause}")
    return check.value


def _require_one_look(
    runs: Sequence[Sequence[RunResults]], samples: Sequence[Sample], name: str, side: Side, bound: Bound
) -> None:
    """Student's bound would in the end pass anything, if data could be added after it failed."""
    if any(read_looks(run.folder) for seeds in runs for run in seeds):
        raise Missing(
            f"episodes were added after a verdict, and Student's bound allows one look; {DECLARE_RANGE}"
        )
    looks = [
        sorted({look for run in seeds for look in read_seed_looks(run.folder)}, key=len) for seeds in runs
    ]
    for seeds_then in itertools.zip_longest(*looks):
        then = [
            sample.of_seeds(seeds) if seeds else sample
            for sample, seeds in zip(samples, seeds_then, strict=True)
        ]
        if is_over_seeds(then) != is_over_seeds(samples):
            continue
        try:
            shown = _shown(then, split_mean(name)[0], side, bound)
        except Missing:  # too few for a verdict
            continue
        if compared(name, side, bound.value, shown).passed:
            return
        raise Missing(
            f"seeds were added after {_extent(then)} had shown only {shown:.4g}, "
            f"and Student's bound allows one look; {DECLARE_RANGE}"
        )


def _check_confident(samples: Sequence[Sample], name: str, side: Side, bound: Bound, mean: float) -> Check:
    metric, confidence, value = split_mean(name)[0], bound.confidence or 0, bound.value
    shown, over = _shown(samples, metric, side, bound), "seeds" if is_over_seeds(samples) else "episodes"
    at = f"at {confidence * 100:g}% confidence over {over}"
    check = replace(compared(name, side, value, shown, f"shown {at}"), confidence=confidence)
    if check.passed:
        return check
    within = "at least" if side == "lower" else "at most"
    when = "" if _limits(samples, metric, bound) else ", if they are planned from the start"
    advice = f"; more {over} may settle it{when}" * compared(name, side, value, mean).passed
    data = f"{_extent(samples)} with a mean of {mean:.6g} show only {within} {shown:.4g}"
    return replace(check, failure=f"{name} is not shown to be {within} {value:g} {at}: {data}{advice}")


def _limits(samples: Sequence[Sample], metric: str, bound: Bound) -> Interval | None:
    """Three seeds would show next to nothing by betting, so over seeds only a declared range counts."""
    is_share = not is_over_seeds(samples) and (metric in SHARES or is_rate(samples, metric))
    return bound.range or ((0, 1) if is_share else None)


def _shown(samples: Sequence[Sample], metric: str, side: Side, bound: Bound) -> float:
    """The one-sided limit: a betting bound where the values have a range, else Student's."""
    over_seeds, confidence = is_over_seeds(samples), bound.confidence or 0
    if (limits := _limits(samples, metric, bound)) is None:
        least = min(len(sample.seeds if over_seeds else sample.episodes) for sample in samples)
        if least < (needed := 2 if over_seeds else LEAST_FOR_A_MEAN):
            units = "seeds" if over_seeds else "episodes"
            raise Missing(f"confidence needs {needed} {units} of each task, not {least}")
        if (interval := estimate(samples, metric, 2 * confidence - 1).interval) is None:
            raise Missing(f"it never varied, which does not show how rare another value is; {DECLARE_RANGE}")
        return interval[side == "upper"]
    low, high = limits
    for value in (value for sample in samples for value in sample.episodes.values()):
        if not low <= value <= high:
            raise Missing(
                f"an episode has {value:.15g}, outside the declared range [{low:.15g}, {high:.15g}]"
            )
    values = independent_values([sample.seeds if over_seeds else sample.episodes for sample in samples])
    if values is None:
        raise Missing(
            "confidence needs equally many episodes of each task, with the same seeds or none alike"
        )
    if side == "lower":
        return mean_lower_bound(values, low, high, confidence)
    return -mean_lower_bound([-value for value in values], -high, -low, confidence)

"""The verdict on one run of another trainer."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from rollwright.gate.freshness import clock_jumped
from rollwright.gate.health import health_warnings
from rollwright.gate.iterations import iterations
from rollwright.gate.logged import LoggedRun
from rollwright.gate.newest import NamedRun
from rollwright.gate.reducers import Side, split_mean, split_reducer
from rollwright.gate.spec import METRICS, Bound
from rollwright.gate.thresholds import TaskThresholds
from rollwright.gate.trainers import common_tag, looks_like_score
from rollwright.gate.verdict import Check, JobVerdict, compared, unmeasured, without_data


def judge_logged(named: NamedRun, thresholds: TaskThresholds, duration: float | None = None) -> JobVerdict:
    run = named.run
    source = shown_path(run.path)
    if not run.readable:
        return JobVerdict(named.workflow, named.task, faults=run.faults, source=source, finished=False)
    if not (run.log.tags or run.has_only_timers) or run.log.silent:
        return without_data(named.workflow, named.task, run.faults[0], source)
    checks = [_check(run, name, side, bound, duration) for name, side, bound in thresholds.bounds()]
    warnings, notes = (
        health_warnings(run.log, run.trainer, _scores(run, thresholds)),
        [*named.notes, *run.log.notes],
    )
    is_reward_expected = run.trainer and run.trainer.metrics["reward"] and run.curve("reward") is None
    bounded = [split_reducer(check.name)[0] for check in checks]
    if is_reward_expected and all(name in METRICS and name != "reward" for name in bounded):
        warnings.append("no reward was logged: no episode seems to have ended")
    # The best points are the documented rule, so a healthy run that needs them must not fail --strict.
    notes += (own_luck := _lucky_passes(run, thresholds))
    for other, relation in named.siblings:
        if reasons := judge_logged(NamedRun(named.workflow, named.task, other), thresholds).reasons:
            warnings.append(f"{shown_path(other.path)} {relation}, and would fail: {reasons[0]}")
        elif not own_luck and (lucky := _lucky_passes(other, thresholds)):
            warnings.append(f"{shown_path(other.path)} {relation}, and its {lucky[0]}")
    if planned := thresholds.max_iterations:
        made = iterations(run.log, run.trainer, run.path if run.path.is_dir() else run.path.parent)
        if made is None:
            notes.append("max_iterations was not checked: this log does not count iterations")
        elif made < planned:
            warnings.append(f"the run stopped short of max_iterations: {made} of {planned} iterations")
    reported = [
        _check(run, name, "lower", Bound(value=0), duration)
        for name in ("reward", "episode_length", "duration")
    ]
    return JobVerdict(
        named.workflow,
        named.task,
        checks,
        run.faults,
        warnings,
        notes,
        metrics={check.name: check.value for check in reported if check.value is not None},
        source=source,
        max_iterations=thresholds.max_iterations,
    )


def shown_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _lucky_passes(run: LoggedRun, thresholds: TaskThresholds) -> list[str]:
    return [
        warning
        for name, side, bound in thresholds.bounds()
        if (warning := run.lucky_pass(name, side, bound)) and run.check(name, side, bound).passed
    ]


def _scores(run: LoggedRun, thresholds: TaskThresholds) -> dict[str, str]:
    """The tags that should rise, by name. One with a lower bound stands in for the trainer's reward if it
    is named like a score, or judged at its best."""
    found = {}
    for name, bound in thresholds.lower_thresholds.items():
        metric, reducer = split_reducer(name)
        is_score = reducer in ("best8", "max") or bound.consecutive_samples or looks_like_score(metric)
        if (
            is_score
            and (metric == "reward" or metric not in METRICS or not run.tag("reward"))
            and (tag := run.tag(metric))
        ):
            found["the reward" if metric == "reward" else metric] = tag
    is_a_cost = any(split_reducer(name)[0] == "reward" for name in thresholds.upper_thresholds)
    reward = run.tag("reward")
    return found or ({"the reward": reward} if reward and not is_a_cost else {})


def _check(run: LoggedRun, name: str, side: Side, bound: Bound, duration: float | None) -> Check:
    if split_mean(name)[1]:
        return unmeasured(name, side, bound.value, "a mean over seeds or tasks needs Rollwright's own runs")
    if bound.confidence:
        return unmeasured(name, side, bound.value, "confidence needs the episodes of a Rollwright evaluation")
    if name == "steps" and run.log.tags and name not in run.log.tags:
        tag = run.tag("reward") or max(run.log.tags, key=run.log.tags.__getitem__)
        return compared(name, side, bound.value, run.log.tags[tag], f"last step of {tag}")
    if name not in ("duration", "training_time"):
        return run.check(name, side, bound)
    log = run.log
    if name == "duration" and duration is not None:
        return compared(name, side, bound.value, duration, "given with --duration")
    if name == "training_time" and "rewards/time" in log.scalars and len(log.files) == 1:
        seconds = float(log.scalars["rewards/time"].steps[-1])
        return compared(name, side, bound.value, seconds, "last step of rewards/time")
    if log.started is None or log.ended is None or log.active_s is None:
        if (clock := common_tag("duration", log.scalars)) and np.isfinite(
            times := log.scalars[clock].values
        ).all():
            rises = np.diff(times, prepend=0)  # it starts again at a resume
            return compared(name, side, bound.value, float(np.where(rises < 0, times, rises).sum()), clock)
        return unmeasured(name, side, bound.value, "the log has no Unix or ISO times; see --duration")
    if clock_jumped(log):
        return unmeasured(
            name, side, bound.value, "the clock was set during the run; --duration gives the time"
        )
    if name == "duration":
        how = "first event to last" + (", with the pauses before resumes" if log.resumed else "")
        return compared(name, side, bound.value, log.ended - log.started, how)
    return compared(name, side, bound.value, log.active_s, "first event to last, without pauses")

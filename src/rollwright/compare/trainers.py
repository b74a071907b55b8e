"""Comparing the runs of two different trainers, such as another's logs and our output folder."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from statistics import median

from rollwright.compare.curves import (
    SMOOTHING,
    WINDOW,
    level_at,
    smoothed_curve,
    training_curve,
)
from rollwright.compare.runs import ENV_STEPS, METRICS, Run, Seed
from rollwright.compare.wording import LABELS, listed, number
from rollwright.events.reader import Series
from rollwright.gate.logged import LoggedRun, read_run
from rollwright.gate.trainers import is_watched

LEAST_PROGRESS = 0.5  # of the usual steps: a log that ends sooner is from a run that died


@dataclass(frozen=True)
class Aligned:
    """Two runs as they are judged."""

    baseline: Run
    candidate: Run
    notes: list[str] = field(default_factory=list)
    """What was compared, and what was not."""
    obstacle: str | None = None
    """Why their results can't be compared at all."""


def differ_in_trainer(baseline: Run, candidate: Run) -> bool:
    old, new = baseline.trainers, candidate.trainers
    return baseline.ours != candidate.ours or (bool(old and new) and old != new)


def comparable_curve(logged: LoggedRun, metric: str, trainers: set[str]) -> Series | None:
    """The curve as it is compared among these trainers."""
    return (smoothed_curve if trainers & SMOOTHING else training_curve)(logged, metric)


def without_dead_logs(run: Run, usual: float, whose: str) -> Run:
    """Logs have no status, so a run that died shows only by ending early, or by logging no reward."""
    seeds = [
        replace(seed, failure=f"ended at step {seed.steps:,.0f}, and {whose} at {usual:,.0f}")
        if seed.failure is None and seed.stored is None and seed.steps < LEAST_PROGRESS * usual
        else seed
        for seed in run.seeds
    ]
    return replace(run, seeds=seeds)


def at_equal_steps(baseline: Run, candidate: Run) -> Aligned:
    """Both runs with only their training curves, read at the last env step that all seeds reached."""
    given = {"baseline": baseline, "candidate": candidate}
    runs = {side: without_dead_logs(run, run.usual_steps, "the others") for side, run in given.items()}
    trainers = baseline.trainers | candidate.trainers
    curves = {
        side: {seed.label: _curves(seed, trainers) for seed in run.completed} for side, run in runs.items()
    }
    runs = {side: _training_only(run, curves[side]) for side, run in runs.items()}
    ends: dict[str, list[int]] = {}
    for side, run in runs.items():
        axis = next((seed.axis for seed in run.completed if seed.axis != ENV_STEPS), ENV_STEPS)
        whose = f"the {side} ({listed(sorted(run.trainers)) or 'an unknown trainer'})"
        ends[side] = [int(own["reward"].steps.max()) for own in curves[side].values() if "reward" in own]
        obstacle = None
        if not ends[side]:
            why = "" if not run.ours or run.spec.get("train") else ": it did not train"
            obstacle = f"{whose} has no training curve of the return{why}"
        elif axis != ENV_STEPS:
            obstacle = (
                f"{whose} counts {axis}, not env steps, so the curves can't be read after equal training; "
                f"their ends are {_ends(runs['baseline'])} in the baseline and "
                f"{_ends(runs['candidate'])} in the candidate"
            )
        if obstacle and ends[side] and not (baseline.ours or candidate.ours):
            return Aligned(runs["baseline"], runs["candidate"], [f"{obstacle}, and those are compared"])
        if obstacle:
            return Aligned(runs["baseline"], runs["candidate"], obstacle=obstacle)
    horizon = min(map(min, ends.values()))
    longer = [f"the {side} goes on to {max(own):,}" for side, own in ends.items() if max(own) > horizon]
    notes = ["; ".join([f"training curves are compared at {horizon:,} env steps", *longer])]
    if trainers & SMOOTHING and trainers - SMOOTHING:
        notes.append(
            f"both are read as means of the last {WINDOW} episodes, as {min(trainers & SMOOTHING)} logs them"
        )
    metrics = ["reward"]
    rated = [side for side in runs if any("success_rate" in own for own in curves[side].values())]
    if len(rated) == 1:
        notes.append(f"the {LABELS['success_rate']} is not compared: only the {rated[0]} logs it")
    else:
        metrics.append("success_rate")
    if baseline.episodes or candidate.episodes:
        notes.append(
            "the evaluation is not compared: the other side has only training episodes, which explore"
        )
    for side, run in runs.items():
        seeds = [
            replace(seed, finals=_levels(curves[side].get(seed.label, {}), metrics, horizon))
            for seed in run.seeds
        ]
        runs[side] = replace(run, seeds=seeds, horizon=horizon)
    return Aligned(runs["baseline"], runs["candidate"], notes)


def speeds(baseline: Run, candidate: Run) -> list[str]:
    """In words, where two trainers both tell theirs."""
    old, new = ([seed.speed for seed in run.completed if seed.speed] for run in (baseline, candidate))
    if not (old and new and differ_in_trainer(baseline, candidate)):
        return []
    return [
        f"training ran at {median(old):,.0f} steps a second in the baseline and {median(new):,.0f} in the "
        "candidate; a log does not say on what machine"
    ]


def _curves(seed: Seed, trainers: set[str]) -> dict[str, Series]:
    logged = read_run(seed.path, is_watched)
    curves = {metric: comparable_curve(logged, metric, trainers) for metric in METRICS}
    return {metric: curve for metric, curve in curves.items() if curve is not None and len(curve)}


def _training_only(run: Run, curves: dict[str, dict[str, Series]]) -> Run:
    """As another trainer's log shows a run: with no evaluation and no timers, but a speed."""
    seeds = []
    for seed in run.seeds:
        if seed.stored and seed.label in curves:
            speed = seed.metric("steps_per_second") if seed.train_steps else None
            finals = {
                m: v for m, c in curves[seed.label].items() if (v := level_at(c, c.steps.max())) is not None
            }
            seed = replace(seed, episodes=[], finals=finals, timers={}, speed=speed, steps=seed.train_steps)
        seeds.append(replace(seed, pace_us=0, stopped_early=False))
    return replace(run, seeds=seeds, trained=True)


def _levels(curves: dict[str, Series], metrics: list[str], step: float) -> dict[str, float]:
    levels = {metric: level_at(curves[metric], step) for metric in metrics if metric in curves}
    return {metric: level for metric, level in levels.items() if level is not None}


def _ends(run: Run) -> str:
    ends = [seed.finals["reward"] for seed in run.counted if "reward" in seed.finals]
    return number(median(ends) if ends else None)

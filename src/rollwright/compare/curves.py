"""Training curves of different trainers, made alike: on env steps, and smoothed the same way."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from rollwright.compare.runs import ENV_STEPS, OURS
from rollwright.events.reader import Series
from rollwright.events.tables.columns import STEP_NAMES, plain, read_table
from rollwright.events.tables.files import SUFFIXES
from rollwright.gate.logged import LoggedRun

FINAL_SHARE = 0.1  # of a curve: its mean is where training ended
_AXES = {"rsl_rl": "iterations", "skrl": "steps of all envs at once"} | dict.fromkeys(
    (OURS, "sb3", "cleanrl", "rllib", "rl_games", "mlagents", "sample_factory"), ENV_STEPS
)
# These log the mean of their last 100 episodes, which lags behind a policy that is still learning.
SMOOTHING = frozenset({"sb3", "rllib", "rl_games", "sample_factory"})
WINDOW = 100
_ENV_STEP_COLUMN = re.compile("env_step|time_?steps")


def step_axis(logged: LoggedRun) -> str:
    """What the steps of `training_curve` count. An unknown trainer's table may tell by its column's name."""
    if logged.trainer_name in _AXES:
        return _AXES[logged.trainer_name]
    tables = [file for file in logged.log.files if file.suffix.lower() in SUFFIXES]
    columns = {
        plain(name) for file in tables for name in read_table(file, head_only=True).named(STEP_NAMES)[:1]
    }
    return ENV_STEPS if columns and all(map(_ENV_STEP_COLUMN.search, columns)) else "steps of an unknown kind"


def training_curve(logged: LoggedRun, metric: str) -> Series | None:
    """On env steps if the trainer logs it so, and never our evaluation's one point."""
    tag = logged.tag(metric)
    if tag is None or tag.startswith("Evaluation/"):
        return None
    if logged.trainer_name == "rl_games":  # whose other tags count epochs
        return (
            logged.log.scalars.get(tag.replace("/iter", "/step"))
            if tag.endswith(("/iter", "/step"))
            else None
        )
    return logged.log.scalars[tag]


def episodes_behind(lengths: Series) -> np.ndarray:
    """About how many episodes ended between each point and the one before."""
    steps = np.diff(lengths.steps, prepend=0).clip(0)
    return np.divide(steps, lengths.values, out=np.zeros(len(steps)), where=lengths.values > 0)


def smoothed_curve(logged: LoggedRun, metric: str) -> Series | None:
    """As the mean of the last 100 episodes. A curve stays as it is where their number is unknown."""
    curve, lengths = training_curve(logged, metric), training_curve(logged, "episode_length")
    single = logged.trainer_name == "cleanrl" or (logged.tag(metric) or "").startswith("monitor/")
    if curve is None or (logged.trainer_name in SMOOTHING and not single):
        return curve
    usable = np.abs(curve.values) < 1e150
    if single:  # a point is an episode
        counts = np.ones(len(curve))
    elif lengths is not None:
        counts = np.diff(np.interp(curve.steps, lengths.steps, episodes_behind(lengths).cumsum()), prepend=0)
    else:
        return curve
    counts = np.maximum(counts, 1)[usable]
    played, total = (np.append(0, each.cumsum()) for each in (counts, counts * curve.values[usable]))
    values = curve.values.astype(float)
    values[usable] = (total - np.interp(played - WINDOW, played, total))[1:] / np.minimum(played[1:], WINDOW)
    return replace(curve, values=values)


def level_at(curve: Series, step: float) -> float | None:
    """The curve's mean over the last tenth of the steps up to `step`; None where it has no value by then."""
    order = np.argsort(curve.steps, kind="stable")
    steps, values = curve.steps[order].astype(float), curve.values[order]
    start = max((1 - FINAL_SHARE) * step, steps[0])
    if start > step or steps[-1] < start:
        return None
    grid = np.concatenate([[start], steps[(start < steps) & (steps < step)], [step]])
    line = np.interp(grid, steps, values)
    if not (np.abs(line) < 1e150).all():
        return None
    return float(np.average((line[1:] + line[:-1]) / 2, weights=np.diff(grid)) if start < step else line[0])

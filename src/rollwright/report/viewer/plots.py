"""Which lines of an episode share a plot."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rollwright.datasets import columns as names
from rollwright.datasets.columns import ACTION, STATE
from rollwright.datasets.features import Feature
from rollwright.report.viewer.columns import Columns
from rollwright.report.viewer.marks import clamped

NEAR = 0.25  # of a target's range: how close a reading stays, if it follows that target
_KNOWN_SCALARS = (names.REWARD, names.INTERVENTION, names.DONE, names.TRUNCATED, names.SUCCESS)


@dataclass(frozen=True)
class Plot:
    name: str
    lines: dict[str, np.ndarray]
    """By role: `proposed`, `executed`, `measured`, or `plain` for what is no joint."""
    marks: dict[str, np.ndarray] = field(default_factory=dict)
    """By a mark's kind, the ticks at which it is about this plot."""


def plots(columns: Columns) -> Iterator[Plot]:
    """The most telling first."""
    if (reward := columns.scalar(names.REWARD)) is not None:
        if (broken := columns.broken(names.REWARD)[:, 0]).any():
            yield Plot("reward", {"plain": reward}, {"nan": broken})
        elif not np.isnan(reward).all():
            yield Plot("reward", {"plain": reward})
    paired = _pairs(columns)
    yield from _joints(columns, paired)
    yield from _clocks(columns)
    if STATE in columns.values:
        yield from _parts(columns, STATE, "measured", skipped=set(paired.values()))
    shown = {ACTION, STATE, *(name for name in _KNOWN_SCALARS if columns.scalar(name) is not None)}
    for name in columns.features:
        if name in columns.values and name not in shown:
            yield from _parts(columns, name, "plain", skipped=set())


def _plot(name: str, lines: dict[str, np.ndarray], **marks: np.ndarray) -> Plot:
    """A policy may have proposed nothing, so only the other lines' gaps are marked."""
    marks["nan"] = np.any([~np.isfinite(line) for role, line in lines.items() if role != "proposed"], axis=0)
    return Plot(name, lines, {kind: flags for kind, flags in marks.items() if flags.any()})


def _joints(columns: Columns, paired: dict[int, int]) -> Iterator[Plot]:
    if ACTION not in columns.values:
        return
    action, proposed, clamps = columns.features[ACTION], columns.proposed, clamped(columns)
    for part, executed in enumerate(columns.values[ACTION].T):
        lines = {"executed": executed}
        if proposed is not None and not np.isnan(proposed[:, part]).all():
            lines = {"proposed": proposed[:, part], **lines}
        if part in paired:
            lines["measured"] = columns.values[STATE][:, paired[part]]
        name = action.names[part] if action.names else _part_name(action, part)
        yield _plot(name, lines, **({} if clamps is None else {"clamp": clamps[:, part]}))


def _clocks(columns: Columns) -> Iterator[Plot]:
    """Only a paced robot's: a simulator's clock says nothing about its episode."""
    times = columns.scalar(names.TIME)
    if times is None or names.LATE not in columns.values:
        return
    yield Plot("time since the tick before, ms", {"plain": 1000 * np.diff(times, prepend=np.nan)})
    for name, camera in columns.cameras.items():
        if (taken := columns.scalar(names.FRAME_TIME + camera.name)) is not None:
            yield Plot(f"age of {name}'s frame, ms", {"plain": 1000 * (times - taken)})


def _parts(columns: Columns, name: str, role: str, skipped: set[int]) -> Iterator[Plot]:
    for part, line in enumerate(columns.values[name].T):
        if part not in skipped:
            yield _plot(_part_name(columns.features[name], part), {role: line})


def _part_name(feature: Feature, part: int) -> str:
    name = feature.name.removeprefix("observation.")
    if feature.size == 1:
        return name
    return f"{name}: {feature.names[part]}" if feature.names else f"{name}[{part}]"


def _pairs(columns: Columns) -> dict[int, int]:
    """For each part of the action that is a joint's target, that joint's place in the state."""
    if not all(name in columns.values and name in columns.features for name in (STATE, ACTION)):
        return {}
    state, action = columns.features[STATE], columns.features[ACTION]
    if state.names and action.names:
        if state.names == action.names:  # also where they repeat
            return {part: part for part in range(action.size)}
        places = {name: part for part, name in enumerate(state.names)}
        if shared := {part: places[name] for part, name in enumerate(action.names) if name in places}:
            return shared
    if state.shape != action.shape or not _follows(columns.values[STATE], columns.values[ACTION]):
        return {}
    return {part: part for part in range(action.size)}


def _follows(state: np.ndarray, action: np.ndarray) -> bool:
    """Whether most of the parts that move stay near their targets. Forces or velocities don't."""
    targets = action.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        ranges = np.fmax.reduce(targets) - np.fmin.reduce(targets)
        near = (np.abs(state - targets) <= NEAR * ranges)[:, ranges > 0]
    return bool(near.size and near.mean() > 0.75)

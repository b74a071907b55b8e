"""Learning curves: one chart for each run and tag, with the seeds as a band and the gate's bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollwright.compare.curves import step_axis
from rollwright.compare.runs import grouped
from rollwright.compare.trainers import comparable_curve, differ_in_trainer
from rollwright.compare.wording import LABELS, level, listed
from rollwright.events.reader import Series
from rollwright.gate.logged import LoggedRun, read_run
from rollwright.report.entries import RunEntry
from rollwright.report.thinning import Band, across, in_the_mean, thin
from rollwright.text import count

PAGE_POINTS = 140_000  # of all charts together, at about 30 bytes each
MOST_POINTS = 600  # of one line: about one a pixel
OTHER_POINTS = 120
MOST_OTHER_TAGS = 40
MOST_OVERLAID = 8  # runs in the overview; beyond that their colours can't be told apart
NEARLY_ALL = 0.9  # of the steps: a mean that ends sooner gets a note


@dataclass
class Chart:
    title: str
    percent: bool = False
    unit: str = "step"
    lines: list[dict[str, Any]] = field(default_factory=list)
    bounds: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CurvePanel:
    name: str
    main: list[Chart]
    others: list[Chart]
    left_out: int


def curve_panels(entries: list[RunEntry]) -> list[CurvePanel]:
    lines = sum(len(entry.run.seeds) if _apart(entry) else 1 for entry in entries)
    allowance = PAGE_POINTS // max(lines, 1)
    points = min(max(allowance // 6, 10), MOST_POINTS)
    most_others = min(allowance // 2 // OTHER_POINTS, MOST_OTHER_TAGS)
    panels = []
    for name, sides in grouped(entries, lambda entry: entry.run.name).items():
        charts: dict[tuple[str, str], Chart] = {}  # by metric or tag, and by what its steps count
        others: dict[str, bool] = {}  # each other tag, and whether there was room for it
        unlike = len(sides) == 2 and differ_in_trainer(sides[0].run, sides[1].run)
        trainers = sides[0].run.trainers | sides[1].run.trainers if unlike else None
        for entry in sides:
            _add_lines(entry, charts, others, points, most_others, trainers)
        main = [chart for metric in LABELS for (key, _), chart in charts.items() if key == metric]
        rest = [charts[tag, "step"] for tag in sorted(others) if (tag, "step") in charts]
        if charts:
            panels.append(CurvePanel(name, main or rest, rest if main else [], len(others) - len(rest)))
    return panels


def overview(panels: list[CurvePanel]) -> Chart | None:
    """All runs' returns on one pair of axes."""
    title = LABELS["reward"].capitalize()
    lines = [
        {**chart.lines[0], "name": panel.name}
        for panel in panels
        for chart in panel.main[:1]
        if chart.title == title and len(chart.lines) == 1
    ]
    return (
        Chart(f"{title} of all runs", lines=lines) if 1 < len(lines) == len(panels) <= MOST_OVERLAID else None
    )


def _apart(entry: RunEntry) -> bool:
    """Another trainer's runs of a task need not be seeds, so a few of them get a line each."""
    return not entry.folder.ours and not entry.side and len(entry.run.seeds) <= MOST_OVERLAID


def _add_lines(
    entry: RunEntry,
    charts: dict[tuple[str, str], Chart],
    others: dict[str, bool],
    points: int,
    most_others: int,
    trainers: set[str] | None,
) -> None:
    """`trainers` are those of both sides, where they differ."""
    only_plays = entry.run.key("policy", "run") or not entry.run.trained  # another run has the curves
    if entry.folder.ours and not entry.run.spec.get("train") and only_plays:
        return
    # By chart and line, with the seeds' labels.
    lines: dict[tuple[str, str, str], list[tuple[str, Band]]] = {}
    repeats = entry.run.repeats
    for seed in entry.run.seeds:  # one at a time: only the thinned curves stay in memory
        if seed.label in repeats:
            continue
        logged = read_run(seed.path)
        for key, curve in _curves(entry, logged, others, most_others, trainers).items():
            unit = step_axis(logged) if trainers is not None and key in LABELS else "step"
            title = LABELS.get(key, "").capitalize() or key
            chart = charts.setdefault((key, unit), Chart(title, key == "success_rate", unit))
            usable = np.abs(curve.values.astype(float)) < 1e150
            if not usable.all():
                first = int(curve.steps[~usable][0])
                broken = count(int((~usable).sum()), "point")
                chart.notes.append(f"{entry.side} {seed.label}: {broken} not finite, from step {first:,}")
            if usable.any():
                band = thin(
                    curve.steps[usable], curve.values[usable], points if key in LABELS else OTHER_POINTS
                )
                name = seed.label if _apart(entry) else entry.side or entry.run.name
                lines.setdefault((key, unit, name), []).append((seed.label, band))
    for (key, unit, name), seeds in lines.items():
        labels, bands = zip(*seeds, strict=True)
        chart, band = charts[key, unit], across(bands, points if key in LABELS else OTHER_POINTS)
        chart.lines.append({"name": name, "side": entry.side, **band.to_json()})
        chart.notes += _about_the_mean(entry.side, labels, bands, band)
        for sign, value in entry.bounds(key):
            if (bound := {"value": value, "label": f"{sign} {level(key, value)}"}) not in chart.bounds:
                chart.bounds.append(bound)


def _curves(
    entry: RunEntry, logged: LoggedRun, others: dict[str, bool], most_others: int, trainers: set[str] | None
) -> dict[str, Series]:
    """The metrics, and the other tags for which there is room."""
    curves = {metric: curve for metric in LABELS if (curve := logged.curve(metric)) is not None}
    main = [id(curve) for curve in curves.values()]
    if trainers is not None:
        alike = {metric: comparable_curve(logged, metric, trainers) for metric in curves}
        curves = {metric: curve for metric, curve in alike.items() if curve is not None}
    # Bounded tags first, so that they are among those that fit.
    for tag, curve in sorted(logged.log.scalars.items(), key=lambda item: not entry.bounds(item[0])):
        single = len(curve.values) < 2 and bool(main)
        if id(curve) not in main and not single and others.setdefault(tag, len(others) < most_others):
            curves.setdefault(tag, curve)
    return curves


def _about_the_mean(side: str, labels: Sequence[str], seeds: Sequence[Band], mean: Band) -> list[str]:
    whose, notes = f"the {side}'s" if side else "the", []
    if short := [label for label, kept in zip(labels, in_the_mean(seeds), strict=True) if not kept]:
        notes.append(f"too short for {whose} mean, so only in the band: {listed(short)}")
    if (end := mean.steps[~np.isnan(mean.middle)][-1]) < NEARLY_ALL * mean.steps[-1]:
        notes.append(f"{whose} mean ends at step {end:,.0f}, after which only some seeds go on")
    return notes

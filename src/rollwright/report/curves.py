"""Learning curves: one chart for each run and tag, with the seeds as a band and the gate's bounds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollwright.compare.runs import grouped
from rollwright.compare.wording import LABELS, count, level
from rollwright.gate.logged import read_run
from rollwright.report.entries import RunEntry
from rollwright.report.thinning import Band, across, thin

PAGE_POINTS = 140_000  # of all charts together, at about 30 bytes each
MOST_POINTS = 600  # of one line: about one a pixel
OTHER_POINTS = 120
MOST_OTHER_TAGS = 40
MOST_OVERLAID = 8  # runs in the overview; beyond that their colours can't be told apart


@dataclass
class Chart:
    title: str
    percent: bool = False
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
        charts: dict[str, Chart] = {}
        others: dict[str, bool] = {}  # each other tag, and whether there was room for it
        for entry in sides:
            _add_lines(entry, charts, others, points, most_others)
        main = [charts[metric] for metric in LABELS if metric in charts]
        rest = [charts[tag] for tag in sorted(others) if tag in charts]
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
    entry: RunEntry, charts: dict[str, Chart], others: dict[str, bool], points: int, most_others: int
) -> None:
    if entry.folder.ours and not entry.run.spec.get("train") and not entry.run.trained:
        return
    lines: dict[tuple[str, str], list[Band]] = {}  # by chart and line
    for seed in entry.run.seeds:  # one at a time: only the thinned curves stay in memory
        logged = read_run(seed.path)
        curves = {metric: curve for metric in LABELS if (curve := logged.curve(metric)) is not None}
        main = [id(curve) for curve in curves.values()]
        # Bounded tags first, so that they are among those that fit.
        for tag, curve in sorted(logged.log.scalars.items(), key=lambda item: not entry.bounds(item[0])):
            single = len(curve.values) < 2 and bool(main)
            if id(curve) not in main and not single and others.setdefault(tag, len(others) < most_others):
                curves.setdefault(tag, curve)
        for key, curve in curves.items():
            chart = charts.setdefault(
                key, Chart(LABELS.get(key, "").capitalize() or key, key == "success_rate")
            )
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
                lines.setdefault((key, name), []).append(band)
    for (key, name), bands in lines.items():
        chart, band = charts[key], across(bands, points if key in LABELS else OTHER_POINTS)
        chart.lines.append({"name": name, "side": entry.side, **band.to_json()})
        for sign, value in entry.bounds(key):
            if (bound := {"value": value, "label": f"{sign} {level(key, value)}"}) not in chart.bounds:
                chart.bounds.append(bound)

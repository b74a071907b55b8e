"""Returns and success rates with their intervals, placed on a common axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rollwright.compare.dead_seeds import failed_seeds
from rollwright.compare.measures import Criterion, MetricComparison
from rollwright.compare.rig import cut_episodes, help_given
from rollwright.compare.runs import EVALUATED
from rollwright.compare.samples import summarise, values_by_seed
from rollwright.compare.wording import listed
from rollwright.evidence.copies import copies_warning
from rollwright.evidence.differences import Student
from rollwright.evidence.intervals import Interval, is_binary, is_constant, mean_interval, wilson_interval
from rollwright.gate.spec import SHARES
from rollwright.report.entries import RunEntry
from rollwright.text import count

CONFIDENCE = 0.95
MOST_DOTS = 100


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    @classmethod
    def around(cls, values: Sequence[float]) -> Axis:
        low, high = min(values), max(values)
        pad = (high - low) * 0.06 or abs(high) * 0.1 or 1.0
        return cls(low - pad, high + pad)

    def at(self, value: float) -> float:
        """In percent of the axis."""
        return round(100 * (value - self.low) / (self.high - self.low), 2) if self.high > self.low else 50

    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 4.5
        if not rough > 1e-9 * max(abs(self.high), 1e-100):
            return []
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * k for k in (1, 2, 2.5, 5, 10) if unit * k >= rough)
        return [k * step for k in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


@dataclass(frozen=True)
class Estimate:
    entry: RunEntry
    value: float
    interval: Interval | None
    seeds: list[float]
    bounds: list[tuple[str, float]]
    source: str


@dataclass(frozen=True)
class EstimatePlot:
    metric: str
    axis: Axis
    rows: list[Estimate]


def estimate_plots(entries: list[RunEntry]) -> list[EstimatePlot]:
    plots = []
    for metric in EVALUATED:
        rows = [row for entry in entries if (row := _estimate(entry, metric))]
        values = [
            value
            for row in rows
            for value in (row.value, *(row.interval or ()), *row.seeds, *(b for _, b in row.bounds))
        ]
        if rows:
            plots.append(
                EstimatePlot(metric, Axis.around([*values, 0, 1] if metric != "reward" else values), rows)
            )
    return plots


def difference_axis(measure: MetricComparison) -> Axis:
    """Zero in the middle, with room for the interval and the margin."""
    reach = max(map(abs, [*(measure.interval or ()), measure.difference or 0, (measure.margin or 0) * 1.5]))
    return Axis.around([-reach, reach])


def _estimate(entry: RunEntry, metric: str) -> Estimate | None:
    run = entry.judged
    if not (seeds := values_by_seed(run, metric)):
        return None
    pooled, is_rate = np.concatenate(seeds), metric == "success_rate"
    episodes = len(run.episodes)
    source = count(len(pooled), "episode") if episodes else "end of training"
    if run.horizon is not None:
        source = f"training, at step {run.horizon:,.0f}"
    if len(pooled) < episodes:
        source += f" of {episodes:,}"
    interval: Interval | None
    if run.trained and len(seeds) > 1 and (sample := summarise(Criterion(metric, CONFIDENCE, 0), run)):
        value, interval = sample.centre, Student(sample).interval(CONFIDENCE)
        if metric in SHARES and 0 <= value <= 1:
            interval = max(interval[0], 0.0), min(interval[1], 1.0)
    elif episodes and (is_rate or is_binary(pooled)):
        value, interval = float(pooled.mean()), wilson_interval(pooled.sum(), len(pooled), CONFIDENCE)
    else:
        value, interval = float(pooled.mean()), mean_interval(pooled, CONFIDENCE)
    if interval and is_constant(pooled) and is_constant(interval):  # equal returns are no proof
        interval, source = None, f"{source}, all equal"
    if (planned := len(run.policies) + len(run.seeds) - len(run.completed)) > 1:
        some = f"{len(seeds)} of " if len(seeds) < planned else ""
        source = f"{some}{planned} seeds, {source}"
    dots = [float(seed.mean()) for seed in seeds] if 1 < len(seeds) <= MOST_DOTS else []
    # Our bounds are on the evaluation.
    bounds = entry.bounds(metric) if len(entry.run.episodes) == episodes else []
    return Estimate(entry, value, interval, dots, bounds, source)


def caveats(entries: list[RunEntry]) -> list[tuple[RunEntry, str]]:
    """What the means leave out."""
    found = []
    for entry in entries:
        run = entry.judged
        notes = [copies_warning(group) for group in run.copies]
        if copied := sum(seed.copied_episodes for seed in run.counted):
            notes.append(f"left out: {count(copied, 'episode')} that only repeated another env's")
        # A comparison names them among its reasons.
        if run.trained and not entry.side and (failed := failed_seeds([run])[0]):
            share = f"{len(failed)} of {count(len(run.policies), 'seed')}"
            notes.append(f"{share} failed, ending far below the rest: {listed(failed)}")
        if cut := cut_episodes(run):
            notes.append(f"{cut}: they count as failures, and have no return")
        if not entry.side:  # a comparison warns of it
            notes += [f"a hand {did}" for did in help_given(run)]
        if voids := sum(seed.metric("voids") or 0 for seed in run.seeds):
            notes.append(f"the operator voided {count(int(voids), 'episode')}, to be played again")
        found += [(entry, note) for note in notes]
    return found

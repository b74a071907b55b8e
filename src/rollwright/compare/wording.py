"""Numbers and verdicts as people read them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rollwright.compare.measures import MetricComparison, Unit
from rollwright.evidence.intervals import Interval
from rollwright.gate.spec import SHARES
from rollwright.text import count

LABELS = {"reward": "return", "success_rate": "success rate", "episode_length": "episode length"}
"""Of the metrics that curves and slots have too."""
ALL_LABELS = LABELS | {"score": "score"}
ABSENT = "-"
MOST_NAMES = 20


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more


def number(value: float | None, sign: str = "") -> str:
    """Four digits, with no exponent in the everyday range."""
    if value is None:
        return ABSENT
    if 1e-6 <= abs(value) < 1e-3:
        return f"{value:{sign}.{1 - math.floor(math.log10(abs(value)))}f}"
    return f"{value:{sign},.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0.0:{sign}.4g}"


def level(metric: str, value: float | None) -> str:
    if metric != "success_rate" or value is None:
        return number(value)
    return f"{value * 100:.3g}%" if value == 1 or abs(value) < 0.9995 else f"{value * 100:.6g}%"


def change(metric: str, value: float | None) -> str:
    """A rate's or a score's change is in percentage points."""
    if value == 0:
        return "0"
    if metric not in SHARES or value is None:
        return number(value, "+")
    return f"{value * 100:+.1f} pt"


def span(metric: str, interval: Interval | None) -> str:
    if interval is None:
        return ABSENT
    return f"{change(metric, interval[0]).removesuffix(' pt')} to {change(metric, interval[1])}"


def confidence(share: float) -> str:
    """With the digits that keep it from reading as 100%."""
    return f"{round(share * 100, 1 - math.floor(math.log10((1 - share) * 100))):.10g}%"


def describe(metric: str, measure: MetricComparison, unit: Unit, advise: bool = True) -> str:
    """The reason for a metric's verdict. With `advise`, an open one says what would settle it."""
    label = ALL_LABELS[metric]
    before, after = level(metric, measure.baseline), level(metric, measure.candidate)
    if measure.verdict in ("worse", "better"):
        return f"{label} {'fell' if measure.verdict == 'worse' else 'rose'} from {before} to {after}"
    if measure.verdict == "same":
        return f"{label} is within {change(metric, measure.margin).lstrip('+')} of the baseline"
    seen = f"is {before} on both sides" if before == after else f"went from {before} to {after}"
    if not advise:
        return f"{label} {seen}, which may be chance"
    more = count(measure.more_needed or 0, f"more {unit[:-1]}")
    if not measure.more_needed:
        advice = f"no practical number of {unit} would settle it within the margin"
    elif measure.interval is None:  # the spread is not known yet
        advice = f"it needs at least {more} a side"
    else:
        advice = f"about {more} a side would settle it"
    return f"{label} {seen}, which may be chance; {advice}"

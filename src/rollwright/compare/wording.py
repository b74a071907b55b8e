"""Numbers and verdicts as people read them."""

from __future__ import annotations

from rollwright.compare.measures import Measure, Unit
from rollwright.evidence.intervals import Interval

LABELS = {"reward": "return", "success_rate": "success rate", "episode_length": "episode length"}
ABSENT = "-"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def number(value: float | None, sign: str = "") -> str:
    """Four digits, with no exponent in the everyday range."""
    if value is None:
        return ABSENT
    return f"{value:{sign},.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0.0:{sign}.4g}"


def level(metric: str, value: float | None) -> str:
    if metric != "success_rate" or value is None:
        return number(value)
    return f"{value * 100:.3g}%" if value == 1 or abs(value) < 0.9995 else f"{value * 100:.6g}%"


def change(metric: str, value: float | None) -> str:
    """A rate's change is in percentage points."""
    if value == 0:
        return "0"
    if metric != "success_rate" or value is None:
        return number(value, "+")
    return f"{value * 100:+.1f} pt"


def span(metric: str, interval: Interval | None) -> str:
    if interval is None:
        return ABSENT
    return f"{change(metric, interval[0]).removesuffix(' pt')} to {change(metric, interval[1])}"


def describe(metric: str, measure: Measure, unit: Unit) -> list[str]:
    """The reason for a metric's verdict; nothing where one side lacks it."""
    if measure.difference is None:
        return []
    label = LABELS[metric]
    both = f"from {level(metric, measure.baseline)} to {level(metric, measure.candidate)}"
    if measure.verdict in ("worse", "better"):
        return [f"{label} {'fell' if measure.verdict == 'worse' else 'rose'} {both}"]
    if measure.verdict == "same":
        return [f"{label} is within ±{change(metric, measure.margin).lstrip('+')} of the baseline"]
    reason = f"{label} went {both}, too uncertain to call"
    if measure.more:
        reason += f"; about {count(measure.more, 'more ' + unit[:-1])} a side would settle it"
    return [reason]

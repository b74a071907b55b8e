"""The words and cells that the terminal, Markdown and JUnit all show. None holds a control character."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rollwright.gate.verdict import Check, JobVerdict, Verdict, shown_apart
from rollwright.text import printable

HEADINGS = ("metric", "value", "bound", "margin", "curve", "taken as")
BLOCKS = "▁▂▃▄▅▆▇█"
ASCII_BLOCKS = "_.-=+*#@"


def cells(check: Check, levels: str = BLOCKS) -> tuple[str, ...]:
    value, bound = shown_apart(check.bound if check.value is None else check.value, check.bound)
    return (
        printable(check.name),
        "--" if check.value is None else value,
        f"{'>=' if check.side == 'lower' else '<='} {bound}",
        "--" if check.margin is None else f"{check.margin:+.5g}",
        sparkline(check.curve, levels),
        printable(check.how),
    )


def sparkline(points: Sequence[float], levels: str) -> str:
    """One character a point, and `!` where it is not finite."""
    finite = [point / 2 for point in points if math.isfinite(point)]  # halves: their range can't overflow
    low, high = min(finite, default=0), max(finite, default=0)
    shares = [(point / 2 - low) / (high - low) if high > low else 0.5 for point in points]
    return "".join(
        levels[round(share * (len(levels) - 1))] if math.isfinite(point) else "!"
        for point, share in zip(points, shares, strict=True)
    )


def status(job: JobVerdict) -> str:
    if not job.passed:
        return "FAIL"
    return "SKIP" if job.skipped else "WARN" if job.warnings else "PASS"


def remarks(job: JobVerdict) -> list[tuple[str, str]]:
    kinds = (("failed", job.reasons), ("warning", job.warnings), ("note", job.notes))
    return [(kind, printable(text)) for kind, texts in kinds for text in texts]


def headline(verdict: Verdict) -> str:
    statuses = [status(job) for job in verdict.jobs]
    judged = len(statuses) - statuses.count("SKIP")
    jobs = f"of {judged} job{'' if judged == 1 else 's'}"
    parts = [f"passed: {judged} {jobs}" if verdict.passed else f"FAILED: {statuses.count('FAIL')} {jobs}"]
    if "WARN" in statuses:
        parts.append(f"{statuses.count('WARN')} passed with a warning")
    if "SKIP" in statuses:
        parts.append(f"{statuses.count('SKIP')} skipped without a threshold")
    if verdict.passed_over:
        parts.append(
            f"not judged: the tables in {printable(', '.join(verdict.passed_over[:3]))}"
            + " and more" * (len(verdict.passed_over) > 3)
        )
    return "; ".join(parts)

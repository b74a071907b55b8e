"""A comparison as text: for the terminal, and as Markdown for a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rollwright.compare.comparison import Comparison, RunComparison
from rollwright.compare.quality import BY_URGENCY, QualityComparison
from rollwright.compare.settings import SettingChange
from rollwright.compare.slowdowns import TimerChange
from rollwright.compare.wording import ABSENT, ALL_LABELS, change, confidence, level, span
from rollwright.text import count, printable
from rollwright.timing.tree import format_duration

MOST_CHARACTERS = 1_000  # in one cell or reason
MOST_SETTING_CHARACTERS = 100
MOST_MARKDOWN = 60_000  # characters; GitHub refuses a comment over 65,536


@dataclass(frozen=True)
class Section:
    title: str
    header: Sequence[str]
    """The names of a table's columns; none for a list."""
    rows: list[list[str]]


def headline(comparison: Comparison) -> str:
    slower = comparison.slower
    return comparison.verdict + (f", and slower in {', '.join(slower)}" if slower else "")


def sample_size(quality: QualityComparison) -> str:
    if quality.counts is None or quality.unit is None:
        return ABSENT
    before, after = quality.counts
    noun = ("paired " if quality.paired else "") + quality.unit[:-1]
    return count(after, noun) if before == after else f"{before:,} and {after:,} {noun}s"


def timer_change(timer: TimerChange) -> str:
    if not timer.baseline_ms or not timer.candidate_ms:
        return "gone" if timer.baseline_ms else "new"
    return f"{timer.ratio - 1:+.0%}" if timer.ratio < 10 else f"{timer.ratio:,.0f}x"


def touched_runs(setting: SettingChange, comparison: Comparison) -> str:
    shared = sum(bool(run.baseline and run.candidate) for run in comparison.runs)
    return "all" if len(setting.runs) == shared else ", ".join(setting.runs)


def by_urgency(comparison: Comparison) -> list[RunComparison]:
    return sorted(comparison.runs, key=lambda run: BY_URGENCY.index(run.quality.verdict))


def as_text(comparison: Comparison) -> str:
    lines = []
    for section in _sections(comparison):
        rows = [[_short(cell) for cell in row] for row in section.rows]
        if section.header:
            rows.insert(0, list(section.header))
            widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
            body = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        else:
            body = [": ".join(row) for row in rows]
        lines += [section.title, *(f"  {line}" for line in body), ""]
    return "\n".join([*lines, f"verdict: {_short(headline(comparison))}"])


def as_markdown(comparison: Comparison) -> str:
    lines = [f"## Rollwright: {_escaped(headline(comparison))}", ""]
    before, after = (_escaped(str(side.path)) for side in (comparison.baseline, comparison.candidate))
    lines.append(f"Candidate {after} against baseline {before}")
    for section in _sections(comparison):
        lines += ["", f"### {section.title}", ""]
        if section.header:
            lines += [f"| {' | '.join(section.header)} |", "|---" * len(section.header) + "|"]
        for row in section.rows:
            cells = [_escaped(cell) for cell in row]
            lines.append(f"| {' | '.join(cells)} |" if section.header else f"- **{cells[0]}**: {cells[1]}")
    text = "\n".join(lines) + "\n"
    if len(text) > MOST_MARKDOWN:
        text = (
            text[: text.rfind("\n", 0, MOST_MARKDOWN)] + "\n\nCut to fit a comment; `--json` has the rest.\n"
        )
    return text


def _sections(comparison: Comparison) -> list[Section]:
    runs = by_urgency(comparison)
    interval = f"{confidence(comparison.confidence)} interval"
    reasons = [[run.name, reason] for run in runs for reason in run.quality.reasons]
    reasons += [[name, "new in the candidate, so not judged"] for name in comparison.added]
    slower = [
        [run.name, t.path, format_duration(t.baseline_ms), format_duration(t.candidate_ms), timer_change(t)]
        for run in runs
        for t in run.time.timers
        if t.slower
    ]
    sections = [
        Section(
            "Quality",
            ["run", "verdict", "metric", "baseline", "candidate", "difference", interval, "from"],
            [row for run in runs for row in _quality_rows(run)],
        ),
        Section("Reasons", [], reasons),
        Section("Slower, by self time per step", ["run", "timer", "baseline", "candidate", "change"], slower),
        Section("Warnings", [], [[run.name, warning] for run in runs for warning in run.warnings]),
        Section(
            "What differs", [], [_setting_row(setting, comparison) for setting in comparison.differences]
        ),
    ]
    return [section for section in sections if section.rows]


def _setting_row(setting: SettingChange, comparison: Comparison) -> list[str]:
    runs = touched_runs(setting, comparison)
    before, after = (
        _short(value, MOST_SETTING_CHARACTERS) for value in (setting.baseline, setting.candidate)
    )
    return [setting.key if runs == "all" else f"{setting.key} in {runs}", f"{before} -> {after}"]


def _quality_rows(run: RunComparison) -> Iterator[list[str]]:
    start, size = [run.name, run.quality.verdict], sample_size(run.quality)
    if not run.quality.metrics:
        yield [*start, *[ABSENT] * 6]
    for metric, m in run.quality.metrics.items():
        levels = [level(metric, m.baseline), level(metric, m.candidate)]
        yield [
            *start,
            ALL_LABELS[metric],
            *levels,
            change(metric, m.difference),
            span(metric, m.interval),
            size,
        ]
        start, size = ["", ""], ""


def _short(text: str, most: int = MOST_CHARACTERS) -> str:
    return printable(text if len(text) <= most else text[:most] + "...")


def _escaped(text: str) -> str:
    """Text that Markdown shows as it is. Only a code span keeps GitHub from making links and mentions."""
    text = _short(text)
    if re.search(r"[@#`]|://|www\.|:\w+:", text):
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        return f"{fence} {text.replace('|', chr(0xFF5C))} {fence}"  # a bar would end the table's cell
    return re.sub(r"[\\*_\[\]<>|~&$!]", r"\\\g<0>", text)

"""A suite's scores as plain tables, for a terminal, a notebook and the page; and as a CSV file."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rollwright.compare.wording import ALL_LABELS
from rollwright.files import write_whole
from rollwright.gate.scores import Score, SettingScores, SuiteScores
from rollwright.text import printable

CSV_FILE = "scores.csv"
OVERALL = "overall"
_COLUMNS = (
    "setting",
    "scope",
    "task",
    "metric",
    "value",
    "low",
    "high",
    "over",
    "seeds",
    "episodes",
    "missing",
)


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]
    """One for each task, and last the overall score."""
    notes: list[str]


def score_table(suite: SuiteScores, metric: str | None = None) -> Table:
    """By default of the suite's headline metric."""
    metric = metric or next(iter(suite.metrics))
    settings = suite.metrics[metric]
    rows = [[task, *(cell(setting.tasks[task], metric) for setting in settings)] for task in suite.tasks]
    rows.append([OVERALL, *(cell(setting.overall, metric) for setting in settings)])
    title = f"{ALL_LABELS[metric]} on {len(suite.tasks):,} tasks, with 95% intervals"
    return Table(title, ["task", *(setting.name for setting in settings)], rows, list(notes(settings)))


def cell(score: Score, metric: str) -> str:
    if score.value is None:
        return "missing"
    low, high = (level(end, metric) for end in score.interval or (0, 0))
    return level(score.value, metric) + (f" [{low}, {high}]" if score.interval else "")


def level(value: float, metric: str) -> str:
    if metric == "success_rate":
        return f"{value if value in (0, 1) else min(max(value, 0.001), 0.999):.1%}"  # one loss is no 100%
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def notes(settings: Sequence[SettingScores]) -> Iterator[str]:
    """What the intervals are over, and why a score is missing."""
    kinds: dict[str, list[str]] = {}
    for setting in settings:
        for over in dict.fromkeys(score.over for score in setting.tasks.values() if score.over):
            kinds.setdefault(over, []).append(setting.name)
    for kind, names in kinds.items():
        whose = f"{', '.join(names)}: " if len(kinds) > 1 else ""
        what = "training seeds" if kind == "seeds" else "episodes, for these very policies"
        yield f"{whose}intervals are over {what}; the tasks are fixed, and weigh the same"
    for setting in settings:
        if setting.overall.missing:
            yield f"{setting.name}: {setting.overall.missing}"


def write_scores(suites: Sequence[SuiteScores], path: Path) -> None:
    """A row for each setting, metric and task, and one for each overall score. What is missing is empty."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_COLUMNS)
    for suite in suites:
        for metric, settings in suite.metrics.items():
            for setting in settings:
                scores = [("task", task, score) for task, score in setting.tasks.items()]
                for scope, task, score in (*scores, (OVERALL, "", setting.overall)):
                    figures = score.value, *(score.interval or (None, None))
                    basis = score.over, score.seeds, score.episodes, _as_text(score.missing)
                    writer.writerow([_as_text(setting.name), scope, _as_text(task), metric, *figures, *basis])
    write_whole(path, "\ufeff" + text.getvalue())  # without the mark, Excel reads UTF-8 as another encoding


def _as_text(text: str) -> str:
    """A spreadsheet takes what starts with anything but a letter for a formula, a number or a date."""
    text = printable(text)
    return text if not text or (text[0].isalpha() and text.lower() not in ("true", "false")) else f"'{text}"

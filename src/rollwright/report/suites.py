"""The page's tables of suites: a row for each task and a column for each setting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rollwright.compare.wording import ALL_LABELS
from rollwright.gate.scores import Score, SettingScores, score_suites
from rollwright.gate.spec import SHARES
from rollwright.report.estimates import Axis
from rollwright.report.scores import notes
from rollwright.results.experiment import RunResults

MOST_TASKS, MOST_SETTINGS = 200, 24


@dataclass(frozen=True)
class SuitePanel:
    side: str
    metric: str
    label: str
    is_headline: bool
    tasks: int
    settings: Sequence[SettingScores]
    rows: list[tuple[str, Axis, list[Score]]]
    """The overall score first. Returns have an axis for each row, since each task has its own scale."""
    notes: list[str]
    is_cut: bool


def suite_panels(runs: Sequence[RunResults], side: str) -> list[SuitePanel]:
    panels = []
    for suite in score_suites(runs):
        for place, (metric, settings) in enumerate(suite.metrics.items()):
            shown, tasks = settings[:MOST_SETTINGS], suite.tasks[:MOST_TASKS]
            lines = [("Overall", [setting.overall for setting in shown])]
            lines += [(task, [setting.tasks[task] for setting in shown]) for task in tasks]
            rows = [(name, _axis(scores, metric), scores) for name, scores in lines]
            is_cut = len(shown) < len(settings) or len(tasks) < len(suite.tasks)
            facts = ALL_LABELS[metric], not place, len(suite.tasks)
            panels.append(SuitePanel(side, metric, *facts, shown, rows, list(notes(shown)), is_cut))
    return panels


def _axis(scores: Sequence[Score], metric: str) -> Axis:
    values = [
        value for score in scores for value in (score.value, *(score.interval or ())) if value is not None
    ]
    return Axis(0, 1) if metric in SHARES else Axis.around([0, *values])

"""What `run` and `load_results` return."""

from __future__ import annotations

import contextlib
import html
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rollwright.cli.suites import suite_tables, verdicts_on_means
from rollwright.cli.summary import headline, remarks, status_of, stopped_trainings, table_of_runs
from rollwright.errors import UsageError
from rollwright.experiment.collect import judge
from rollwright.experiment.file.plan import read_experiment_file
from rollwright.experiment.outcome import Outcome
from rollwright.experiment.output.folder import COPY_FILE
from rollwright.report.scores import Table
from rollwright.results.experiment import RunResults
from rollwright.results.records import DamagedError
from rollwright.text import printable
from rollwright.trials.verdict import read_trials

_TOTALS = ("steps", "episodes", "duration_s", "training_stopped", "error")
_MOST_SHOWN = 200  # rows of a table, and remarks


class Results:
    """An experiment's verdict and numbers. It is true if it passed, and a notebook shows it as a table."""

    def __init__(self, outcome: Outcome, warnings: Sequence[str] = ()) -> None:
        self._outcome = outcome
        self._remarks = [*verdicts_on_means(outcome), *remarks(outcome), *warnings]
        self.passed: bool = outcome.passed
        """Whether every run completed and passed its gate."""
        self.folder: Path = outcome.path
        self.rows: list[dict[str, Any]] = _rows(outcome)
        """A flat dict for each run and seed, all with the same keys. What is not known is None."""
        self.failures: dict[str, list[str]] = {key: list(why) for key, why in outcome.failures.items()}
        """The reasons of each run that did not pass, by `name:seed-N`, and of each such mean."""
        of_runs = [
            f"{run.key}: warning: {text}"
            for run in outcome.runs
            for text in (*(run.result or {}).get("warnings", ()), (run.result or {}).get("warning"))
            if text
        ]
        self.warnings: list[str] = [*warnings, *stopped_trainings(outcome), *of_runs, *outcome.warnings]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return printable("\n\n".join([*map(_as_text, self._tables()), "\n".join(self._lines())]), keep="\n")

    def _repr_html_(self) -> str:
        tables = "".join(map(_as_html, self._tables()))
        lines = "<br>".join(map(_escaped, "\n".join(self._lines()).splitlines()))
        # The classes keep a notebook from reading text between two $ as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{tables}<p>{lines}</p></div>'

    def _tables(self) -> list[Table]:
        headings, *rows = table_of_runs(self._outcome)
        return [Table("", headings, rows[:_MOST_SHOWN], []), *suite_tables(self._outcome)]

    def _lines(self) -> list[str]:
        cut = max(len(self.rows), len(self._remarks)) > _MOST_SHOWN
        more = ["and more, in rows, failures and warnings"] if cut else []
        return [*self._remarks[:_MOST_SHOWN], *more, headline(self._outcome)]


def load_results(folder: str | os.PathLike[str]) -> Results:
    """The results in an output folder, as `run` returned them. It changes no file."""
    outcome = judge(Path(os.path.expanduser(folder)).absolute())
    try:
        return Results(replace(outcome, trials=read_trials(outcome.path)))
    except DamagedError as error:  # the runs' own verdicts still stand
        return Results(outcome, [f"warning: the trial can't be judged: {error}"])


def _rows(outcome: Outcome) -> list[dict[str, Any]]:
    runs = _with_sweeps(outcome)
    swept = dict.fromkeys(key for run in runs for key in run.swept)
    metrics = dict.fromkeys(name for run in runs for name in (run.result or {}).get("metrics", ()))
    rows = []
    for run in runs:
        result = run.result or {}
        first = {"name": run.name, "seed": run.seed, "status": status_of(run)}
        first["passed"] = run.key not in outcome.failures
        numbers = {name: result.get("metrics", {}).get(name) for name in metrics}
        totals = {key: result.get(key) for key in _TOTALS}
        settings = {key: _setting(run, key) for key in swept}
        # `first` twice: it leads, and no metric of an env's own can take its place.
        rows.append({**first, **numbers, **settings, **totals, "folder": str(run.folder.path), **first})
    return rows


def _with_sweeps(outcome: Outcome) -> Sequence[RunResults]:
    """The first release's plan.json names no swept keys, but its copy of the experiment file does."""
    if not any(run.point for run in outcome.runs):
        with contextlib.suppress(UsageError):  # a folder that was put together by hand has no copy
            points = read_experiment_file(outcome.path / COPY_FILE).points()
            return [replace(run, point=points.get(run.name)) for run in outcome.runs]
    return outcome.runs


def _setting(run: RunResults, key: str) -> Any:
    """A list or a dict becomes its JSON, since pandas can group by neither."""
    value = run.swept.get(key)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _as_text(table: Table) -> str:
    rows = [table.headings, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(filter(None, [table.title, *lines, *table.notes]))


def _as_html(table: Table) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_escaped(cell)}</{tag}>" for cell in cells) + "</tr>"

    caption = f"<caption>{_escaped(table.title)}</caption>" if table.title else ""
    body = "".join(line("td", row) for row in table.rows)
    notes = "".join(f"<p>{_escaped(note)}</p>" for note in table.notes)
    return f"<table>{caption}<thead>{line('th', table.headings)}</thead><tbody>{body}</tbody></table>{notes}"


def _escaped(text: str) -> str:
    return html.escape(printable(text))

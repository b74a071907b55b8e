"""The scores of an experiment's suites, and the verdicts on its means."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size

from rollwright.cli.printing import say
from rollwright.experiment.outcome import Outcome
from rollwright.gate.reducers import split_mean
from rollwright.gate.rows import cells
from rollwright.report.scores import Table, score_table
from rollwright.text import printable

_MOST_TASK_CHARACTERS = 60


def print_suites(outcome: Outcome) -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 160
    for table in suite_tables(outcome):
        say("\n".join(_lines(table, width)), sys.stdout)
    if outcome.means:
        say("\n".join(["", *verdicts_on_means(outcome)]), sys.stdout)


def suite_tables(outcome: Outcome) -> Iterator[Table]:
    """Each suite's headline metric, and any other whose mean is bounded."""
    bounded = {split_mean(check.name)[0] for job in outcome.means for check in job.checks}
    for suite in outcome.suites:
        for place, metric in enumerate(suite.metrics):
            if not place or metric in bounded:
                yield score_table(suite, metric)


def verdicts_on_means(outcome: Outcome) -> Iterator[str]:
    for job in outcome.means:
        for check in job.checks:
            name, value, bound, *_, how = cells(check)
            text = f"FAILED: {check.failure}" if check.failure else f"passed: {name} {value} {bound} ({how})"
            yield printable(f"{job.name} {text}")


def _lines(table: Table, width: int) -> Iterator[str]:
    """Settings that don't fit beside each other go on in another block."""
    rows = [[printable(text) for text in row] for row in (table.headings, *table.rows)]
    for row in rows:
        if len(row[0]) > _MOST_TASK_CHARACTERS:
            half = _MOST_TASK_CHARACTERS // 2
            row[0] = f"{row[0][:half]}...{row[0][3 - half :]}"
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    blocks = [[0]]
    for column in range(1, len(widths)):
        if blocks[-1][1:] and sum(widths[n] + 2 for n in (*blocks[-1], column)) - 2 > width:
            blocks.append([0])
        blocks[-1].append(column)
    yield from ("", table.title)
    for block in blocks:
        yield from [""] * (block is not blocks[0])
        yield from ("  ".join(set_cell_size(row[n], widths[n]) for n in block).rstrip() for row in rows)
    yield from map(printable, table.notes)

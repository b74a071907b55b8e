"""A table's columns as curves."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from rollwright.events.scan import FileScan, as_points, scan_of
from rollwright.events.tables.columns import (
    MONITOR_NAMES,
    STEP_NAMES,
    TAG_NAMES,
    TIME_NAMES,
    Table,
    no_step_column,
    plain,
    read_table,
)
from rollwright.events.tables.monitor import scan_monitors
from rollwright.events.tables.numbers import Numbers

_SB3_STEP = "time/total_timesteps"
_RUN_NAMES = ("seed", "run", "run_id", "run_name", "trial_id", "category", "task", "algo", "algorithm")


def scan_tables(paths: list[Path], wanted: Callable[[str], bool]) -> list[FileScan]:
    """Every column of numbers is read. Only a fault in a wanted one is an error."""
    tables = [read_table(path) for path in paths]
    monitors = [table for table in tables if len(table.named(MONITOR_NAMES)) == len(MONITOR_NAMES)]
    return [*(_scan(table, wanted) for table in tables if table not in monitors), *scan_monitors(monitors)]


def _scan(table: Table, wanted: Callable[[str], bool]) -> FileScan:
    if not table.lines:
        return FileScan(table.path, 0)
    if table.named([_SB3_STEP]) and _SB3_STEP not in table.columns:  # Stable-Baselines3's, retitled
        table.columns = {plain(name): column for name, column in table.columns.items()}
    numbers = Numbers(table)
    axis, by_row = _step_column(table, numbers)
    clock = next(filter(None, map(numbers.times, table.named(TIME_NAMES))), {})
    steps, times = (
        np.array([known.get(row, 0) for row in range(len(table.lines))]) for known in (by_row, clock)
    )
    changes = np.diff(list(by_row.values()))
    newest_first = (changes <= 0).all() and (changes < 0).sum() > 1
    points, doubts = {}, _mixed_runs(table)
    for tag, column in _curves(table, numbers, axis, wanted).items():
        if wanted(tag) and (unplaced := column.keys() - by_row.keys()):
            doubts.append(f"{table.path.name}:{table.lines[min(unplaced)]} has no {axis}, and is left out")
        if placed := {row: value for row, value in column.items() if row in by_row}:
            points[tag] = as_points(placed, steps, times)
            if newest_first:
                points[tag] = points[tag][::-1]
                points[tag]["offset"] = len(steps) - points[tag]["offset"]
            elif wanted(tag) and _stops(placed, max(by_row)):
                line = table.lines[max(placed) + 1]
                doubts.append(
                    f"{tag} is blank from {table.path.name}:{line} on, which is how pandas saves NaN"
                )
    return scan_of(table.path, points, doubts)


def _step_column(table: Table, numbers: Numbers) -> tuple[str, dict[int, float]]:
    """The count that rises most steadily: beside `episode`, `steps` may be each episode's length."""
    found = {name: steps for name in table.named(STEP_NAMES) if (steps := numbers.column(name, strict=False))}
    if not found:
        raise no_step_column(table.path, ", ".join(table.columns))

    def unfitness(name: str) -> tuple[bool, bool, int]:
        changes = np.diff(list(found[name].values()))
        is_sparse = 2 * len(found[name]) <= max(map(len, found.values()))
        return is_sparse, not changes.any(), min((changes < 0).sum(), (changes > 0).sum())

    axis = min(found, key=unfitness)
    for row, step in (steps := numbers.column(axis)).items():
        if not (abs(step) < 2**62 and step.is_integer()):
            raise table.error(row, f"{axis} is {table.columns[axis][row]!r:.60}, which is not a whole number")
    return axis, steps


def _curves(
    table: Table, numbers: Numbers, axis: str, wanted: Callable[[str], bool]
) -> dict[str, dict[int, float]]:
    """A curve is a column, or the rows of one name where the columns are `tag` and `value`."""
    tags, values = table.named(TAG_NAMES), table.named(["value"])
    if not (tags and values):
        return {name: numbers.column(name, wanted(name)) for name in table.columns if name != axis}
    curves: dict[str, dict[int, float]] = {}
    for row, value in numbers.column(values[0]).items():
        curves.setdefault(str(table.columns[tags[0]].get(row, values[0])), {})[row] = value
    return curves


def _stops(column: dict[int, float], last_row: int) -> bool:
    """Whether a column that every row had filled is blank in the last two."""
    return len(column) == max(column) - min(column) + 1 > 2 and max(column) < last_row - 1


def _mixed_runs(table: Table) -> list[str]:
    return [
        f"{table.path.name} has {count} values of {name}, but is read as one run: save a file for each"
        for name in table.named(_RUN_NAMES)
        if 1 < (count := len(set(table.columns[name].values()))) <= len(table.lines) / 2
    ]

"""The text of a CSV or JSON-lines log, as columns of cells."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollwright.errors import RollwrightError
from rollwright.events.formats import as_text

MAX_BYTES = 1 << 25  # its cells take up to 70 times as much memory
HEAD_BYTES = 1 << 16
_HEADER_LINES = 30
_MAX_DEPTH = 8
# In the order of preference, as `plain` spells them.
STEP_NAMES = (
    *("time/total_timesteps", "total_timesteps", "timesteps_total", "num_env_steps_sampled_lifetime"),
    *("global_step", "trainer/global_step", "env_step", "env_steps", "total_steps", "num_timesteps"),
    *("step", "timestep", "timesteps", "time_step", "steps", "frame", "frames"),
    *("iteration", "iter", "training_iteration", "update", "epoch", "episode"),
)
TIME_NAMES = ("wall_time", "walltime", "timestamp", "time", "datetime", "date")
TAG_NAMES = ("tag", "metric", "key", "name")
MONITOR_NAMES = {"r", "l", "t"}
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # but not a spreadsheet's error, such as #NUM!
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|avg)\W*", re.IGNORECASE)
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\[\]\ufeff\x1a]|(?:#|//).*)*")

Record = tuple[int, dict[str, Any]]  # with its line


@dataclass
class Table:
    path: Path
    lines: list[int] = field(default_factory=list)
    """Each row's line in the file."""
    columns: dict[str, dict[int, Any]] = field(default_factory=dict)
    """The cells that are not blank, by row."""
    preamble: str = ""
    """What stands above a CSV file's header."""

    def named(self, names: Iterable[str]) -> list[str]:
        """The columns of these plain names, in the names' order."""
        spelt = {plain(column): column for column in self.columns}
        return [spelt[name] for name in names if name in spelt]

    def error(self, row: int, message: str) -> RollwrightError:
        return RollwrightError(f"{self.path}:{self.lines[row]}: {message}")


def plain(name: str) -> str:
    """`Global Step`, `globalStep`, `global-step` and `_global_step` are one name."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_-]+", "_", name).lower().strip("_#")


def read_table(path: Path, head_only: bool = False) -> Table:
    if not head_only and path.stat().st_size > MAX_BYTES:
        raise RollwrightError(f"{path} is larger than the {MAX_BYTES >> 20} MiB that a table may have")
    with path.open("rb") as file:
        text = io.StringIO(as_text(file.read(HEAD_BYTES if head_only else -1)), newline=None).read()
    table = Table(path)
    is_json = text.startswith("{", _skip(text, 0))
    for row, (line, record) in enumerate(_json_records(path, text) if is_json else _csv_records(table, text)):
        table.lines.append(line)
        for name, cell in record.items():
            table.columns.setdefault(name, {})[row] = cell
    return table


def _csv_records(table: Table, text: str) -> Iterator[Record]:
    lines = text.split("\n")
    if not text.strip():
        return
    top, delimiter = _header(table.path, lines)
    table.preamble = "\n".join(lines[:top])
    reader = csv.reader((line + "\n" for line in lines[top:]), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(top + reader.line_num, [cell.strip(" \t\xa0\ufeff\x1a") for cell in row]) for row in reader]
    except csv.Error as error:
        raise RollwrightError(f"{table.path}:{top + reader.line_num}: {error}") from None
    rows = [
        (line, row)
        for k, (line, row) in enumerate(rows)
        if not k or (any(row) and not _COMMENT.match(row[0]))
    ]
    if lines[-1] and len(rows) > 1 and len(rows[-1][1]) < min(len(row) for _, row in rows[:-1]):
        rows.pop()  # it is still being written
    names = rows[0][1]
    while len(rows) > 1 and _is_summary(rows[-1][1], names):
        rows.pop()
    table.columns = {name: {} for name in names if name}
    for line, row in rows:
        # Logs that were appended have several headers.
        if not table.columns.keys().isdisjoint(row) and _is_header(row):
            names = row
            if twice := [name for name in set(names) if name and names.count(name) > 1]:
                raise RollwrightError(f"{table.path}:{line}: two columns are named {min(twice)!r}")
        elif any(row[len(names) :]):
            raise RollwrightError(f"{table.path}:{line}: {len(row)} cells under a header of {len(names)}")
        else:
            yield line, {name: cell for name, cell in zip(names, row, strict=False) if name and cell}


def _is_summary(row: list[str], names: list[str]) -> bool:
    """A row of totals. In a column of tags, `total` or `mean` names a curve."""
    name, cell = next(((name, cell) for name, cell in zip(names, row, strict=False) if cell), ("", ""))
    return plain(name) not in TAG_NAMES and bool(_SUMMARY.fullmatch(cell))


def _header(path: Path, lines: list[str]) -> tuple[int, str]:
    """The header is the first line that names a step column; the delimiter is what makes it do so."""
    for top, line in enumerate(lines[:_HEADER_LINES]):
        for delimiter in ",;\t|":
            if _is_header(next(csv.reader([line[:HEAD_BYTES]], delimiter=delimiter, skipinitialspace=True))):
                return top, delimiter
    raise no_step_column(path, next(line for line in lines if line.strip()))


def no_step_column(path: Path, has: str) -> RollwrightError:
    return RollwrightError(
        f"{path} is text without a step column, such as step or iteration; it has {has[:200]!r}"
    )


def _is_header(row: list[str]) -> bool:
    names = {plain(cell) for cell in row} - {""}
    has_axis = not names.isdisjoint(STEP_NAMES) or names >= MONITOR_NAMES
    return has_axis and len(names) > 1 and not all(name[0].isdigit() for name in names.difference(STEP_NAMES))


def _json_records(path: Path, text: str) -> Iterator[Record]:
    """One object a line, or a list of objects."""
    decode, position, line, counted = json.JSONDecoder().raw_decode, 0, 1, 0
    while (position := _skip(text, position)) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        try:
            record, position = decode(text, position)
        except (ValueError, RecursionError) as error:
            if line > 1 and text.find("\n", position) < 0:  # it is still being written
                return
            raise RollwrightError(f"{path}:{line}: not JSON ({getattr(error, 'msg', 'too large')})") from None
        if not isinstance(record, dict):
            raise RollwrightError(f"{path}:{line}: expected a JSON object")
        if record.pop("format_version", None) and isinstance(record.get("stats"), dict):  # JsonLinesWriter's
            record |= record.pop("stats")
        yield line, dict(_flat(record))


def _skip(text: str, position: int) -> int:
    found = _BETWEEN_RECORDS.match(text, position)
    return found.end() if found else position


def _flat(record: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            yield from _flat(value, f"{prefix}{key}/", depth + 1)
        elif not isinstance(value, dict | list) and value != "":
            yield prefix + key, value

"""A table's cells as numbers, however a program or a spreadsheet spelt them."""

from __future__ import annotations

import contextlib
import math
import re
import unicodedata
from datetime import datetime
from typing import Any

from rollwright.events.tables.columns import Table

_ABSENT = {"na", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "\u2013", "\u2014"}
_WORDS = {"true": 1.0, "false": 0.0, "#num!": math.nan, "#div/0!": math.nan, "#value!": math.nan}
_WRAPPED = re.compile(r"(?:tensor|np\.\w+)\(([^,()]+)[,)].*")  # a number's repr
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SPELLING = str.maketrans("\u2212", "-", " '\u2019")


class Numbers:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._mark = _decimal_mark(table)

    def column(self, name: str, strict: bool = True) -> dict[int, float]:
        """By row; empty for a column of text. With `strict`, a word among numbers is an error."""
        cells = self._table.columns[name]
        absent = [row for row, cell in cells.items() if cell is None or str(cell).lower() in _ABSENT]
        found = {row: _number(cells[row], self._mark) for row in sorted(cells.keys() - absent)}
        numbers = {row: number for row, number in found.items() if number is not None}
        if not numbers or 2 * len(numbers) < len(found):
            return {}
        for row in found.keys() - numbers.keys() if strict else ():
            if sum(row in column for column in self._table.columns.values()) > 1:  # alone, it is a remark
                raise self._table.error(row, f"{name} is {cells[row]!r:.60}, which is not a number")
        # JSON has no NaN, so writers put null. Null that marks other stats' rows comes all along.
        first, last, end = min(numbers), max(numbers), max(found)
        if not any(first < row < last for row in absent):
            numbers |= {row: math.nan for row in absent if row > end}
        return numbers

    def times(self, name: str) -> dict[int, float]:
        """Unix seconds, from seconds, milliseconds or ISO 8601; empty for a column of anything else."""
        if numbers := self.column(name, strict=False):
            return {row: t / 1000 if t > 1e11 else t for row, t in numbers.items() if t > 1e9}
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            return {
                row: datetime.fromisoformat(cell).timestamp()
                for row, cell in self._table.columns[name].items()
            }
        return {}


def _decimal_mark(table: Table) -> str:
    """The mark that most of the file's different numbers need. `1,234` alone does not tell.

    Nor does one `64,64` that a column repeats: it may be a setting, and would make `1.234` a thousand.
    """
    rows: dict[str, list[int]] = {}
    for column in table.columns.values():
        for row, cell in column.items():
            if isinstance(cell, str) and ("," in cell or "." in cell):
                rows.setdefault(cell, []).append(row)
    if not any("," in cell for cell in rows):
        return "."
    commas, points = (
        [cell for cell in rows if _number(cell, mark) is not None and _number(cell, other) is None]
        for mark, other in ((",", "."), (".", ","))
    )
    is_setting = len(commas) == 1 and len(rows[commas[0]]) > 1
    is_open = len(commas) == len(points) or (is_setting and not points)
    for cell in filter(_EITHER.fullmatch, rows) if is_open else ():
        if commas or "," in cell:
            mark = "comma" if "," in cell else "point"
            advice = f"{commas[0]!r} has a comma; remove that column, or save" if commas else "Save"
            raise table.error(
                rows[cell][0],
                f"is the {mark} in {cell!r} a decimal mark? {advice} numbers without separators",
            )
    return "," if len(commas) > len(points) else "."


def _number(cell: Any, mark: str) -> float | None:
    if not isinstance(cell, str) or mark == ".":
        with contextlib.suppress(ValueError, OverflowError):
            return float(cell)
    text = unicodedata.normalize("NFKC", str(cell)).lower()
    if text in _WORDS:
        return _WORDS[text]
    text = (found[1] if (found := _WRAPPED.fullmatch(text)) else text).translate(_SPELLING)
    digits, other = text.removesuffix("%"), "," if mark == "." else "."
    if other in digits and not _GROUPED[mark].fullmatch(digits):
        return None
    with contextlib.suppress(ValueError):
        return float(digits.replace(other, "").replace(mark, ".")) / (1 if digits == text else 100)
    return None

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
        if (
            absent
            and absent[-1] > max(numbers)
            and not any(min(numbers) < row < max(numbers) for row in absent)
        ):
            numbers |= {row: math.nan for row in absent if row > max(found)}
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
    """The mark that the file's numbers agree on. `1,234` alone does not tell."""
    cells = [
        (row, cell)
        for column in table.columns.values()
        for row, cell in column.items()
        if isinstance(cell, str)
    ]
    commas = [(row, cell) for row, cell in cells if "," in cell]
    if any(_number(cell, ".") is None and _number(cell, ",") is not None for _, cell in commas):
        return ","
    unclear = [(row, cell) for row, cell in commas if _EITHER.fullmatch(cell)]
    if unclear and not any(
        _number(cell, ",") is None and _number(cell, ".") is not None for _, cell in cells
    ):
        row, cell = unclear[0]
        raise table.error(row, f"is the comma in {cell!r} a decimal mark? Save numbers without separators")
    return "."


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

"""One JSON object a report."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollwright.files import FORMAT_VERSION, write_whole, writing
from rollwright.jsonable import jsonable
from rollwright.stats.summary import StatsSummary


class JsonLinesWriter:
    """Appends to `path`. `purge_from`, for a resume, first drops the category's lines from that step on.

    A line has `format_version`, `category`, `wall_time`, and either `step` with `stats` or `property` with
    `value`. A stat that is NaN or infinite is null.
    """

    def __init__(self, path: str | os.PathLike[str], *, purge_from: int | None = None) -> None:
        self._path = Path(path).absolute()
        self._purge_from = purge_from
        self._opened: set[str] = set()
        self._ends_whole = False
        self._lock = threading.RLock()

    def open(self, category: str) -> None:
        with self._lock:
            if category not in self._opened:
                self._append("")
                if self._purge_from is not None and self._path.is_file():
                    lines = self._path.read_bytes().splitlines(keepends=True)
                    kept = [line for line in lines if not _is_from(line, category, self._purge_from)]
                    write_whole(self._path, b"".join(kept))
                self._opened.add(category)

    def write_stats(self, category: str, stats: Mapping[str, StatsSummary], step: int) -> None:
        self._write(category, step=step, stats={key: jsonable(each.value) for key, each in stats.items()})

    def add_property(self, category: str, name: str, value: Any) -> None:
        self._write(category, property=name, value=jsonable(value, nan_as_text=True))

    def _write(self, category: str, **fields: Any) -> None:
        record = {"format_version": FORMAT_VERSION, "category": category, "wall_time": time.time(), **fields}
        with self._lock:
            self.open(category)
            self._append(json.dumps(record, allow_nan=False) + "\n")

    def _append(self, text: str) -> None:
        with writing(self._path):
            if not self._ends_whole:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                _end_last_line(self._path)
            self._ends_whole = False
            with self._path.open("ab") as file:
                file.write(text.encode())
            self._ends_whole = True


def _end_last_line(path: Path) -> None:
    """Drop a line of ours that a kill or a full disk cut short. Anything else is kept."""
    if not path.is_file():
        return
    with path.open("r+b") as file:
        last = b""
        for last in file:  # noqa: B007
            pass
        if not last or last.endswith(b"\n"):
            return
        if b'{"format_version"'.startswith(last[:17]) and _parse(last) is None:
            file.truncate(file.tell() - len(last))
        else:
            file.write(b"\n")


def _parse(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _is_from(line: bytes, category: str, step: int) -> bool:
    record = _parse(line)
    if not isinstance(record, dict) or record.get("category") != category:
        return False
    return isinstance(record.get("step"), int) and record["step"] >= step

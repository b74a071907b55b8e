"""One plain line a report."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from typing import Any, TextIO

from rollwright.jsonable import jsonable
from rollwright.stats.summary import StatsSummary
from rollwright.text import printable


class ConsoleWriter:
    """Prints to `stream`, by default standard error."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream

    def write_stats(self, category: str, stats: Mapping[str, StatsSummary], step: int) -> None:
        shown = " | ".join(f"{key} {_format(summary.value)}" for key, summary in stats.items())
        self._print(f"{category}: step {step} | {shown}")

    def add_property(self, category: str, name: str, value: Any) -> None:
        self._print(f"{category}: {name} {json.dumps(jsonable(value, nan_as_text=True), ensure_ascii=False)}")

    def _print(self, line: str) -> None:
        stream = self._stream or sys.stderr
        encoding = getattr(stream, "encoding", None) or "utf-8"
        stream.write(printable(line).encode(encoding, "backslashreplace").decode(encoding) + "\n")
        stream.flush()


def _format(value: float) -> str:
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"  # a count of steps stays whole

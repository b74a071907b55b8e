"""What the commands print: numbers and times in short, and text made safe for a terminal."""

from __future__ import annotations

import os
from typing import TextIO

from rollwright.text import printable


def format_time(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def say(text: str, stream: TextIO) -> None:
    """Print text that may be a user's."""
    write(printable(text, keep="\n") + "\n", stream)


def write(text: str, stream: TextIO) -> None:
    """A closed pipe or terminal must not end a night's work, nor change its exit code."""
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), end="", file=stream, flush=True)
    except OSError:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())

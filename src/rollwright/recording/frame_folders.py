"""What both frame archives write: a folder for each episode, of lossless frames and a log."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.files import FORMAT_VERSION, writing
from rollwright.imports import require


def png(frame: np.ndarray, extra: str) -> bytes:
    """`extra` is the one to install if Pillow is missing."""
    file = io.BytesIO()
    require("PIL.Image", extra).fromarray(frame).save(file, "PNG", compress_level=1)
    return file.getvalue()


def next_episode(root: Path, first: int) -> int:
    """The number after the highest `episode-<number>` in `root`."""
    numbers = (path.name.removeprefix("episode-") for path in root.glob("episode-*"))
    return max((int(number) + 1 for number in numbers if number.isdecimal()), default=first)


def append_line(path: Path, record: Mapping[str, Any]) -> None:
    line = json.dumps({"format_version": FORMAT_VERSION, **record}, allow_nan=False)
    with writing(path), path.open("a") as file:
        file.write(line + "\n")

"""Which files are event files."""

from __future__ import annotations

import os
import re
from pathlib import Path

_OPENED = re.compile(r"tfevents\.([0-9]{1,12})(?![0-9])")


def is_event_name(name: str) -> bool:
    # macOS keeps a file's attributes in `._<name>` on other file systems.
    return "tfevents" in name and not name.endswith(".profile-empty") and not name.startswith("._")


def opened_at(path: Path) -> int | None:
    """The Unix second that the file's name says it was opened in."""
    found = _OPENED.search(path.name)
    return int(found[1]) if found else None


def event_files(folder: str | os.PathLike[str]) -> list[Path]:
    """The event files directly in `folder`, oldest name first. A missing folder has none."""
    try:
        paths = [path for path in Path(folder).iterdir() if is_event_name(path.name)]
    except FileNotFoundError:
        return []
    # A dangling link stays in the list: reading it must fail, not fall back on older files.
    paths = [path for path in paths if path.is_file() or not path.exists()]
    return sorted(paths, key=lambda path: (opened_at(path) or 0, path.name))

"""Names of experiments and runs, which become names of folders."""

from __future__ import annotations

import re

MAX_NAME_BYTES = 200
NAME_PATTERN = r'^[^./\\:*?"<>| -]([^/\\:*?"<>|]*[^./\\:*?"<>| ])?$'


def name_fault(name: str) -> str | None:
    """Why `name` can't name a folder on every system and be typed after `--only`; None if it can."""
    if "/" in name or "\\" in name or name in (".", ".."):
        return "a name can't be a path: it becomes the name of one folder"
    if not name.isprintable() or not re.fullmatch(NAME_PATTERN, name):
        return (
            "a name can't be empty, hold invisible characters or any of :*?\"<>|, "
            "start with a dash, or start or end with a dot or a space"
        )
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"a name can't be longer than {MAX_NAME_BYTES} bytes"
    return None

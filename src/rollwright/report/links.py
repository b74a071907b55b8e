"""Links from the page to the files that stay beside it."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote


def relative_link(file: Path, page: Path) -> str:
    """Relative to the page, so that the two can move together."""
    return "./" + quote(os.fsencode(Path(os.path.relpath(file, page.resolve().parent)).as_posix()))

"""`rollwright init`."""

from __future__ import annotations

import os
from pathlib import Path

from rollwright.errors import UsageError
from rollwright.files import write_whole

SCHEMA_FILE = Path(__file__).parents[1] / "experiment.schema.json"  # users' files hold this path


def write_starter(path: Path) -> None:
    """The first line points editors at the installed schema."""
    if os.path.lexists(path):
        raise UsageError(f"{path} exists and is never overwritten; give another name")
    starter = Path(__file__).with_name("starter.yaml").read_text(encoding="utf-8")
    write_whole(path, f"# yaml-language-server: $schema={SCHEMA_FILE.resolve().as_uri()}\n{starter}")

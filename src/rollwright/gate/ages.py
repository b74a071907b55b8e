"""When a run began, as far as its logs can be believed. File times play no part, so logs may be copied."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from pathlib import Path

from rollwright.events.clock import is_plausible
from rollwright.events.files import event_files
from rollwright.events.scan import first_time, opening_time
from rollwright.gate.logged import read_run
from rollwright.gate.names import DATED


def age_order(run: Path) -> tuple[bool, float, float, list[str]]:
    """Whether the run's age is known, and then what puts the newest last: its times, or else its name."""
    files = event_files(run) if run.is_dir() else []
    times = [(opening_time(file), first_time(file) or 0) for file in files]
    if not times:
        logged = read_run(run, lambda tag: False)
        times = [(logged.log.started or (logged.saved.saved_at if logged.saved else 0), 0)]
    known, opened, first = max((is_plausible(opened), opened, first) for opened, first in times)
    return (
        known,
        opened,
        first,
        [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in run.parts],
    )


def is_past(folder: Path) -> bool:
    """Whether the date in its name has come, in some time zone."""
    found = DATED.match(folder.name)
    return not found or found[0] <= f"{datetime.now() + timedelta(hours=26):%Y-%m-%d_%H-%M-%S}"

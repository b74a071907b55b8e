"""The timers of a loop of one's own, as a file beside its logs."""

from __future__ import annotations

import operator
import os
import time
from pathlib import Path

from rollwright.errors import UsageError
from rollwright.files import FORMAT_VERSION, write_json
from rollwright.timing.paths import snapshot

FILE = "timings.json"


def save_timers(folder: str | os.PathLike[str], *, steps: int) -> Path:
    """Write the timers so far to `folder/timings.json`, for `gate`, `compare` and `report`.

    `steps` is how many env steps they cover, since `compare` judges the time for each.
    """
    if (count := operator.index(steps)) < 1:
        raise UsageError(f"steps is the number of env steps that the timers cover, 1 or more; got {steps}")
    if not (timers := snapshot()):
        raise UsageError("no timer has ended yet, so there is nothing to save")
    stored = {path: timers[path].to_json() for path in sorted(timers)}
    path = Path(folder, FILE)
    write_json(
        path, {"format_version": FORMAT_VERSION, "saved_at": time.time(), "steps": count, "timers": stored}
    )
    return path

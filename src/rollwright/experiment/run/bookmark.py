"""The clock and the timers of an evaluation as of its last episode, so that a resume goes on counting."""

from __future__ import annotations

import json
import time

from rollwright import timing
from rollwright.files import FORMAT_VERSION, write_whole
from rollwright.results.folder import RunFolder, timers_from_json, timers_to_json
from rollwright.results.records import read_record

_SHARE = 0.02  # of the evaluation's time, at most, goes to writing bookmarks


class Bookmark:
    """Written as an episode ends. Only episodes too short to pay for that share one."""

    def __init__(self, folder: RunFolder, resume: bool) -> None:
        self._path = folder.bookmark
        stored = (read_record(self._path) if resume else None) or {}
        self.timers = timers_from_json(stored.get("timers", {}), self._path)
        self._earlier_ticks, self._earlier_s = stored.get("ticks", 0), stored.get("duration_s", 0.0)
        self._began = time.monotonic()
        self._due_at = 0.0
        self._behind = False

    def begin(self) -> None:
        self._began = time.monotonic()

    def steps_per_second(self, ticks: int) -> float | None:
        """Over all attempts; `ticks` are this one's."""
        total = self._earlier_ticks + ticks
        return total / self._duration_s() if total else None

    def note_episode(self, ticks: int) -> None:
        self._behind = True
        if time.monotonic() >= self._due_at:
            self.catch_up(ticks)

    def catch_up(self, ticks: int) -> None:
        if not self._behind:
            return
        start = time.monotonic()
        record = {
            "format_version": FORMAT_VERSION,
            "ticks": self._earlier_ticks + ticks,
            "duration_s": self._duration_s(),
            "timers": timers_to_json(timing.snapshot()),
        }
        write_whole(self._path, json.dumps(record))
        self._behind, self._due_at = False, start + (time.monotonic() - start) / _SHARE

    def _duration_s(self) -> float:
        return self._earlier_s + time.monotonic() - self._began

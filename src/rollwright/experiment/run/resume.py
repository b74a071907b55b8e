"""What earlier attempts left in a run's folder, so that a resume goes on from it."""

from __future__ import annotations

import contextlib
import json
import time
from dataclasses import dataclass
from typing import Any

from rollwright import timing
from rollwright.errors import RollwrightError, UsageError
from rollwright.files import FORMAT_VERSION, write_whole
from rollwright.learn.checkpoints import TrainState, with_duration
from rollwright.policies.saved import LAST, Checkpoint
from rollwright.results.folder import RunFolder, timers_from_json, timers_to_json
from rollwright.results.records import read_record
from rollwright.timing.summary import TimerStats

_SHARE = 0.02  # of the evaluation's time, at most, goes to writing bookmarks


class Bookmark:
    """An evaluation's clock and timers, written as an episode ends. Very short episodes share one."""

    def __init__(self, folder: RunFolder, resume: bool) -> None:
        self._path = folder.bookmark
        stored = (read_record(self._path) if resume else None) or {}
        self.timers = timers_from_json(stored.get("timers", {}), self._path)
        self._earlier_ticks, self.earlier_s = stored.get("ticks", 0), stored.get("duration_s", 0.0)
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
        return self.earlier_s + time.monotonic() - self._began


@dataclass(frozen=True)
class EarlierWork:
    episodes: list[dict[str, Any]]
    checkpoint: Checkpoint | None
    bookmark: Bookmark
    timers: dict[str, TimerStats]
    duration_s: float
    """The least that it took, by its own clocks. A crash can leave result.json behind them."""
    interruptions: list[dict[str, Any]]
    result: dict[str, Any]
    """Empty if there is none, or it is damaged."""


def read_earlier_work(folder: RunFolder, resume: bool, trains: bool) -> EarlierWork:
    episodes, checkpoint = folder.read_episodes() if resume else [], None
    bookmark = Bookmark(folder, resume=bool(episodes))
    # A run whose result was lost has no bookmark any more, but has its final timings.
    timers = bookmark.timers or (folder.read_timings() if episodes else {})
    if resume and trains and (folder.checkpoint / LAST).exists():
        checkpoint = Checkpoint.read(folder.checkpoint / LAST)
        trained = timers_from_json(checkpoint.progress["timers"], folder.checkpoint / LAST)
        timers = max(trained, timers, key=lambda stored: stored["step"].count if "step" in stored else 0)
    elif episodes and trains:
        raise RollwrightError(
            f"{folder.path} holds episodes but not the checkpoint that played them; "
            "restore the checkpoint, or delete that folder to run it anew"
        )
    result: dict[str, Any] = {}
    with contextlib.suppress(UsageError):  # a damaged result is about to be replaced
        result = (folder.read_result() if resume else None) or {}
    if checkpoint:  # the time since it was written was spent too
        checkpoint = with_duration(checkpoint, result.get("train_duration_s") or 0)
    duration_s = bookmark.earlier_s + (TrainState.of(checkpoint).duration_s if checkpoint else 0)
    interruptions = result.get("interruptions", [])
    return EarlierWork(episodes, checkpoint, bookmark, timers, duration_s, interruptions, result)

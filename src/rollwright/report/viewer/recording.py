"""A dataset as the page sees it: a summary of each episode, and on demand all that the viewer shows."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.datasets import columns as names
from rollwright.datasets.features import BOOKKEEPING
from rollwright.datasets.folder import DatasetError, Folder
from rollwright.datasets.metadata import EpisodeEntry
from rollwright.datasets.reader import Source
from rollwright.report.viewer.cameras import MOST_CAMERAS, video_fault
from rollwright.report.viewer.columns import Columns
from rollwright.report.viewer.marks import find_marks
from rollwright.report.viewer.packing import MOST_VALUES
from rollwright.report.viewer.view import episode_view

MOST_PARTS = 1_024  # of a column that is read: a larger one is a map or a point cloud


class Recording:
    def __init__(self, path: Path, number: int = 0) -> None:
        self.number = number  # among the page's datasets
        self.quoted_path = shlex.quote(os.path.abspath(path))
        self.source = source = Source(Folder(path))
        self.entries = {entry.index: entry for entry in source.metadata.episodes}
        numbers = {name: f for name, f in source.features.items() if f.is_number}
        self._too_large = [name for name, feature in numbers.items() if feature.size > MOST_PARTS]
        self._read = [name for name in numbers if name not in (*BOOKKEEPING, *self._too_large)]
        self._file: str | None = None
        self._faults: dict[str, str] = {}  # of that file's columns, so that it is not read again for each

    def episode(self, index: int, line: Mapping[str, Any] | None = None) -> RecordedEpisode:
        """`line` is its line of episodes.jsonl. Without one, the dataset tells how it went."""
        entry = self.entries[index]
        columns = self.columns(entry)
        marks: dict[tuple[str, str], np.ndarray] = {}
        for mark in find_marks(columns):
            marks[mark.kind, mark.word] = marks.get((mark.kind, mark.word), False) | mark.flags
        videos = [video_fault(self.source, entry, camera) for camera in columns.cameras.values()]
        in_tables = sum(camera.name not in entry.clips for camera in columns.cameras.values())
        return RecordedEpisode(
            self,
            entry,
            self._line(entry, columns) if line is None else line,
            marks=[(kind, word, int(flags.sum())) for (kind, word), flags in marks.items()],
            faults=columns.faults,
            video_faults=sorted({fault.kind for fault in videos if fault}),
            pictures=entry.length * min(in_tables, MOST_CAMERAS),
            values=sum(rows.size for rows in columns.values.values()),
        )

    def columns(self, entry: EpisodeEntry) -> Columns:
        if entry.file != self._file:
            self._file, self._faults = entry.file, self._load(entry)
        values, faults = {}, list(self._faults.values())
        for name in self._read:
            try:
                if name not in self._faults:
                    values[name] = self.source.rows(entry, name).reshape(-1, self.source.features[name].size)
            except DatasetError as fault:
                faults.append(str(fault))
        return Columns(self.source.metadata.features, values, faults, self._too_large)

    def _load(self, entry: EpisodeEntry) -> dict[str, str]:
        with contextlib.suppress(DatasetError):  # then each column is tried alone, and gives its own fault
            self.source.load(entry, [*self._read, "episode_index"])
            return {}
        faults = {}
        for name in self._read:
            try:
                self.source.load(entry, [name])
            except DatasetError as fault:
                faults[name] = str(fault)
        return faults

    def _line(self, entry: EpisodeEntry, columns: Columns) -> dict[str, Any]:
        """What our recorder stored, or else what LeRobot's columns imply."""
        with contextlib.suppress(DatasetError):  # the columns say nearly as much
            facts = self.source.own_line(entry).get("facts")
            if isinstance(facts, dict) and isinstance(line := facts.get("line"), dict):
                return line | {"index": entry.index, "phase": facts.get("phase")}
        line = {"index": entry.index, "length": entry.length}
        if (rewards := columns.scalar(names.REWARD)) is not None:
            with np.errstate(invalid="ignore", over="ignore"):
                line["reward"] = float(rewards.sum(dtype=np.float64))
        if (successes := columns.flags(names.SUCCESS)) is not None:
            line["success"] = bool(successes.any())
        if (by_hand := columns.flags(names.INTERVENTION)) is not None and by_hand.any():
            line["human_steps"] = int(by_hand.sum())
            if line.get("success") and not by_hand.all():  # else it is a demonstration
                line |= {"success": False, "assisted_success": True}
        # Without the second column, `next.done` may be a time limit as well as an end.
        done, truncated = columns.flags(names.DONE), columns.flags(names.TRUNCATED)
        if done is not None and truncated is not None:
            line |= {
                "terminated": bool((done & ~truncated)[-1:].any()),
                "truncated": bool(truncated[-1:].any()),
            }
        return line


@dataclass(frozen=True, eq=False)
class RecordedEpisode:
    recording: Recording
    entry: EpisodeEntry
    line: Mapping[str, Any]
    marks: list[tuple[str, str, int]]
    """Each one's kind, word and number of ticks."""
    faults: list[str]
    """Why columns can't be read."""
    video_faults: list[str]
    pictures: int
    """In tables, where a browser can't reach them."""
    values: int

    @property
    def damaged(self) -> bool:
        return bool(self.faults) or any(kind == "nan" for kind, _, _ in self.marks)

    @property
    def place(self) -> tuple[int, int]:
        return self.recording.number, self.entry.index

    @property
    def id(self) -> str:
        """Of the page's element that holds its data."""
        return f"episode-{self.recording.number}-{self.entry.index}"

    @property
    def expected_bytes(self) -> int:
        return 2_000 + 4 * min(self.values, MOST_VALUES)

    def view(self, page: Path, with_pictures: bool) -> dict[str, Any]:
        source, columns = self.recording.source, self.recording.columns(self.entry)
        return episode_view(source, self.entry, columns, self.line, page, with_pictures)

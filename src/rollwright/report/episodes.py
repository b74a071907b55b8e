"""Episodes, failures first, with links to their videos and any progress scores and subtasks."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rollwright.compare.runs import Seed
from rollwright.gate.confidence import episode_value
from rollwright.report.entries import RunEntry

PAGE_ROWS = 6_000
MOST_ROWS = 1_000
PAGE_TIMELINES = 120
MOST_TIMELINES = 12
MOST_SCORES = 300
MOST_SUBTASKS = 30


@dataclass(frozen=True)
class EpisodeRow:
    seed: Seed
    record: Mapping[str, Any]

    def value(self, metric: str) -> float | None:
        return episode_value(self.record, metric)

    @property
    def success(self) -> float | None:
        return self.value("success_rate")

    @property
    def end(self) -> str:
        flags = [flag for flag in ("terminated", "truncated") if self.record.get(flag)]
        return str(self.record.get("end_reason") or (flags[0] if flags else ""))

    def video_link(self, page: Path) -> str | None:
        """Relative to the page, so that the folder can move. Only a file of this run is linked."""
        name, folder = self.record.get("video"), self.seed.path.resolve()
        if not isinstance(name, str) or not name.isprintable():
            return None
        video = os.path.normpath(folder / name)
        if not Path(video).is_relative_to(folder) or not os.path.isfile(video):
            return None
        return quote(os.fsencode(Path(os.path.relpath(video, page.resolve().parent)).as_posix()))

    def subtasks(self) -> list[Mapping[str, Any]]:
        return _with_ticks(self.record.get("subtasks"))

    def progress(self) -> dict[str, Any] | None:
        """A chart of the scores. A missing score is a gap, and so is a new baseline, whose scores are on
        another scale."""
        points: list[tuple[float, float | None]] = []
        for point in _with_ticks(self.record.get("scores")):
            if point.get("baseline") and points:
                points.append((point["tick"], None))
            score = episode_value({"reward": point.get("score")}, "reward")
            points.append((point["tick"], None if score is None else float(f"{score:.5g}")))
        if all(score is None for _, score in points):
            return None
        ticks, scores = zip(*_thinned(points), strict=True)
        marks = [subtask["tick"] for subtask in self.subtasks()[:MOST_SUBTASKS]]
        return {"lines": [{"name": "score", "x": ticks, "y": scores}], "marks": marks, "unit": "tick"}


@dataclass(frozen=True)
class EpisodePanel:
    entry: RunEntry
    rows: list[EpisodeRow]
    total: int
    failures: int
    timelines: list[EpisodeRow]
    """Episodes with scores or subtasks."""
    total_timelines: int


def episode_panels(entries: list[RunEntry]) -> list[EpisodePanel]:
    played = [entry for entry in entries if any(seed.episodes for seed in entry.run.seeds)]
    panels = []
    for entry in played:
        rows = [EpisodeRow(seed, record) for seed in entry.run.seeds for record in seed.episodes]
        rows.sort(key=_worst_first)
        failures = sum(row.success == 0 for row in rows)
        timelines = [row for row in rows if row.record.get("scores") or row.record.get("subtasks")]
        most = min(max(PAGE_ROWS // len(played), 3), MOST_ROWS)
        # A recorded episode is what people come for, so it stays when the table is cut.
        recorded = [row for row in rows[most:] if row.record.get("video")][: most // 2]
        shown = timelines[: min(max(PAGE_TIMELINES // len(played), 1), MOST_TIMELINES)]
        kept = rows[: most - len(recorded)] + recorded
        panels.append(EpisodePanel(entry, kept, len(rows), failures, shown, len(timelines)))
    return panels


def _worst_first(row: EpisodeRow) -> tuple[float, float]:
    success, reward = row.success, row.value("reward")
    return 0.5 if success is None else success, -math.inf if reward is None else reward


def _with_ticks(notes: Any) -> list[Mapping[str, Any]]:
    listed = notes if isinstance(notes, list) else []
    return [note for note in listed if isinstance(note, dict) and type(note.get("tick")) is int]


def _thinned(points: list[tuple[float, float | None]]) -> list[tuple[float, float | None]]:
    """Of each stretch, the lowest and highest score and the first gap."""
    if len(points) <= MOST_SCORES:
        return points
    size, kept = math.ceil(3 * len(points) / MOST_SCORES), []
    for start in range(0, len(points), size):
        stretch = range(start, min(start + size, len(points)))
        scored = sorted((score, k) for k in stretch if (score := points[k][1]) is not None)
        gaps = [k for k in stretch if points[k][1] is None]
        kept += sorted({k for _, k in scored[:1] + scored[-1:]} | set(gaps[:1]))
    return [points[k] for k in kept]

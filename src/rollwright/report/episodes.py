"""Episodes, failures first, with their recordings and any progress scores and subtasks."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollwright.compare.runs import Seed, grouped
from rollwright.gate.confidence import episode_value
from rollwright.report import outcomes
from rollwright.report.entries import RunEntry
from rollwright.report.links import relative_link
from rollwright.report.viewer.library import Library
from rollwright.results.folder import RunFolder
from rollwright.text import count

if TYPE_CHECKING:
    from rollwright.report.viewer.recording import RecordedEpisode

PAGE_ROWS = 6_000
MOST_ROWS = 1_000
PAGE_TIMELINES = 120
MOST_TIMELINES = 12
MOST_SCORES = 300
MOST_SUBTASKS = 30
_RANKS = {"failure": 0, "assisted": 1, "": 2, "void": 2, "success": 3}


@dataclass(frozen=True)
class EpisodeRow:
    seed: Seed
    record: Mapping[str, Any]
    recorded: RecordedEpisode | None = None

    def value(self, metric: str) -> float | None:
        return episode_value(self.record, metric)

    @property
    def outcome(self) -> str:
        return outcomes.outcome(self.record)

    @property
    def end(self) -> str:
        return outcomes.ending(self.record)

    @property
    def credit(self) -> str:
        return outcomes.credit(self.record)

    @property
    def remarks(self) -> str:
        return outcomes.remarks(self.record)

    @property
    def human_steps(self) -> int | None:
        return outcomes.human_steps(self.record)

    @property
    def damaged(self) -> bool:
        return self.recorded is not None and self.recorded.damaged

    @property
    def task(self) -> str:
        return " / ".join(self.recorded.entry.tasks[:3]) if self.recorded else ""

    @property
    def dataset_episode(self) -> int | None:
        index = self.record.get("dataset_episode")
        return index if type(index) is int else None

    def video_link(self, page: Path) -> str | None:
        """Only a file of this run is linked."""
        name, folder = self.record.get("video"), self.seed.path.resolve()
        if not isinstance(name, str) or not name.isprintable():
            return None
        video = os.path.normpath(folder / name)
        if not Path(video).is_relative_to(folder) or not os.path.isfile(video):
            return None
        return relative_link(Path(video), page)

    def subtasks(self) -> list[Mapping[str, Any]]:
        return outcomes.with_ticks(self.record.get("subtasks"))

    def progress(self) -> dict[str, Any] | None:
        """A chart of the scores. A missing score is a gap, and so is a new baseline, whose scores are on
        another scale."""
        points: list[tuple[float, float | None]] = []
        for point in outcomes.with_ticks(self.record.get("scores")):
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
    name: str
    side: str
    rows: list[EpisodeRow]
    total: int
    outcomes: Counter[str]
    human_steps: int
    notes: list[str]

    @classmethod
    def of(
        cls, name: str, side: str, every: list[EpisodeRow], shown: list[EpisodeRow], notes: list[str]
    ) -> EpisodePanel:
        by_hand = sum(row.human_steps or 0 for row in every)
        return cls(name, side, shown, len(every), Counter(row.outcome for row in every), by_hand, notes)


@dataclass(frozen=True)
class TimelinePanel:
    entry: RunEntry
    rows: list[EpisodeRow]
    """Episodes with scores or subtasks."""
    total: int


def episode_panels(entries: list[RunEntry], library: Library) -> list[EpisodePanel]:
    played, panels = _played(entries), []
    for entry, rows in played:
        most = min(max(PAGE_ROWS // len(played), 3), MOST_ROWS)
        # A recorded episode is what people come for, so it stays when the table is cut.
        worst, rest = rows[: most - most // 2], rows[most - most // 2 :]
        kept = worst + sorted(rest, key=lambda row: not _is_recorded(row))[: most // 2]
        kept, notes = _with_recordings(kept, library)
        panels.append(EpisodePanel.of(entry.run.name, entry.side, rows, kept, notes))
    return panels


def timeline_panels(entries: list[RunEntry]) -> list[TimelinePanel]:
    played, panels = _played(entries), []
    for entry, rows in played:
        most = min(max(PAGE_TIMELINES // len(played), 1), MOST_TIMELINES)
        if timelines := [row for row in rows if row.record.get("scores") or row.record.get("subtasks")]:
            panels.append(TimelinePanel(entry, timelines[:most], len(timelines)))
    return panels


def most_wanted(panels: list[EpisodePanel]) -> list[RecordedEpisode]:
    """The recordings in the order in which they get room: every run's failures before any run's successes."""
    places = [(worst_first(row)[:2], k, row.recorded) for panel in panels for k, row in enumerate(panel.rows)]
    places.sort(key=lambda place: place[:2])
    return [recorded for _, _, recorded in places if recorded and recorded.entry.length]


def worst_first(row: EpisodeRow) -> tuple[int, bool, float]:
    reward = row.value("reward")
    rank = _RANKS["failure" if row.damaged else row.outcome]
    return rank, not row.damaged, -math.inf if reward is None else reward


def _played(entries: list[RunEntry]) -> list[tuple[RunEntry, list[EpisodeRow]]]:
    played = []
    for entry in entries:
        if rows := [EpisodeRow(seed, record) for seed in entry.run.seeds for record in seed.episodes]:
            played.append((entry, sorted(rows, key=worst_first)))
    return played


def _is_recorded(row: EpisodeRow) -> bool:
    return bool(row.record.get("video")) or row.dataset_episode is not None


def _with_recordings(rows: list[EpisodeRow], library: Library) -> tuple[list[EpisodeRow], list[str]]:
    """The rows with what their seeds' datasets hold of them, and a note where a dataset has less or more."""
    rows, notes = list(rows), []
    wanted = [(k, index) for k, row in enumerate(rows) if (index := row.dataset_episode) is not None]
    for places in grouped(wanted, lambda place: rows[place[0]].seed.path).values():
        seed = rows[places[0][0]].seed
        recording = library.open(RunFolder(seed.path).dataset)
        if isinstance(recording, str):
            notes.append(f"{seed.label}'s recording can't be shown: {recording}")
            continue
        lost = 0
        for k, index in sorted(places, key=lambda place: place[1]):
            if (entry := recording.entries.get(index)) and entry.length == rows[k].record.get("length"):
                rows[k] = replace(rows[k], recorded=recording.episode(index, rows[k].record))
            else:
                lost += 1
        if lost:
            notes.append(f"{seed.label}'s dataset has changed: it lacks {count(lost, 'recorded episode')}.")
        elif (
            others := len(recording.entries) - sum("dataset_episode" in line for line in seed.episodes)
        ) > 0:
            more, command = count(others, "more episode"), f"rollwright report {recording.quoted_path}"
            notes.append(f"{seed.label} recorded {more}, such as those of training: {command}")
    return sorted(rows, key=worst_first), notes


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

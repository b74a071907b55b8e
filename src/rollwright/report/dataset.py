"""The page about a LeRobot dataset."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Any

from rollwright.compare.runs import Seed
from rollwright.compare.wording import listed
from rollwright.errors import UsageError
from rollwright.report.episodes import PAGE_ROWS, EpisodePanel, EpisodeRow, worst_first
from rollwright.report.verdicts import Banner
from rollwright.report.viewer.recording import Recording
from rollwright.text import count

_RANGE = re.compile(r"\s*([0-9]{1,15})\s*(?:-\s*([0-9]{1,15})\s*)?")


def dataset_page(path: Path, chosen: str | None) -> dict[str, Any]:
    """What dataset.html is filled with. `chosen` is the text of --episodes."""
    ranges = None if chosen is None else _ranges(chosen)
    recording = Recording(path)
    metadata, indices = recording.source.metadata, list(recording.entries)
    if ranges is not None:
        for wanted in ranges:
            if not any(index in wanted for index in indices):
                has = f"its episodes are {indices[0]} to {indices[-1]}" if indices else "it has none"
                raise UsageError(f"--episodes: {path} has no episode {wanted.start}; {has}")
        indices = [index for index in indices if any(index in wanted for wanted in ranges)]
    seed = Seed("", path)
    rows = [EpisodeRow(seed, episode.line, episode) for episode in map(recording.episode, indices)]
    rows.sort(key=worst_first)
    title, info = recording.source.folder.root.name, metadata.info
    facts = {
        "folder": str(path),
        "format": f"LeRobot {info.codebase_version}",
        "robot": info.robot_type,
        "episodes": f"{len(metadata.episodes):,}",
        "frames": f"{sum(entry.length for entry in metadata.episodes):,} at {info.fps:g} fps",
        "tasks": listed([task[:200] for task in metadata.tasks.values()]),
    }
    panel = EpisodePanel.of(title, "", rows, rows[:PAGE_ROWS], _video_notes(rows))
    return {
        "title": title,
        "banner": _banner(panel, rows, len(metadata.episodes)),
        "episodes": [panel],
        "facts": {name: text for name, text in facts.items() if text},
        "features": list(recording.source.features.values()),
    }


def _ranges(text: str) -> list[range]:
    ranges = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if not match or not (found := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise UsageError(f"--episodes takes numbers and ranges, such as 3,10-19; got {part!r:.50}")
        ranges.append(found)
    return ranges


def _banner(panel: EpisodePanel, rows: list[EpisodeRow], stored: int) -> Banner:
    outcomes = Counter(row.outcome for row in rows)
    damaged = sum(row.damaged for row in rows)
    words = {"failure": "failed", "assisted": "succeeded with a hand's help", "success": "succeeded"}
    words["void"] = "voided"
    told = [f"{outcomes[outcome]:,} {word}" for outcome, word in words.items() if outcomes[outcome]]
    if told and outcomes[""]:
        told.append(f"{outcomes['']:,} with no outcome")
    sentence = f"{', '.join(told)}." if told else "The dataset does not say which succeeded." if rows else ""
    if damaged:
        sentence += f" {damaged:,} with NaN or rows that can't be read."
    word = count(panel.total, "episode") + (f" of {stored:,}" if panel.total < stored else "")
    return Banner(word, "failed" if damaged else "unjudged", sentence)


def _video_notes(rows: list[EpisodeRow]) -> list[str]:
    whole = [row.recorded.entry.index for row in rows if row.recorded and not row.recorded.video_faults]
    if not (lacking := len(rows) - len(whole)):
        return []
    note = f"A video is missing or unusable in {lacking:,} of {count(len(rows), 'episode')}."
    if 0 < len(whole) < lacking:
        note += f" These have theirs: {listed([f'#{index}' for index in sorted(whole)])}."
    return [note]

"""All that the viewer shows of one episode, as JSON for `EpisodeViewer`."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.compare.wording import listed
from rollwright.datasets.folder import DatasetError
from rollwright.datasets.metadata import EpisodeEntry
from rollwright.datasets.reader import Source
from rollwright.report.outcomes import episode_facts, with_ticks
from rollwright.report.viewer.cameras import MOST_CAMERAS, embedded_video, linked_video
from rollwright.report.viewer.columns import Columns
from rollwright.report.viewer.marks import find_marks
from rollwright.report.viewer.packing import Lines
from rollwright.report.viewer.plots import plots
from rollwright.text import count, printable

MOST_PLOTS = 80
MOST_SUBTASKS = 500
MOST_FAULTS = 5
MOST_CHARACTERS = 400  # of any one text


def episode_view(
    source: Source, entry: EpisodeEntry, columns: Columns, line: Mapping[str, Any], page: Path, pictures: bool
) -> dict[str, Any]:
    """Links are relative to `page`. `pictures` says whether to embed those that lie in tables."""
    faults, timestamps, tasks = list(columns.faults), None, list(entry.tasks[:1])
    try:
        tasks = source.tasks(entry)
        timestamps = _timestamps(source, entry)
    except DatasetError as fault:
        faults.append(str(fault))
    subtasks = _subtasks(tasks, line, entry.length)
    drawn, plots_left_out = _drawn(columns)
    left_out = {
        "plot": plots_left_out,
        "large column": columns.too_large,
        "camera": list(columns.cameras)[MOST_CAMERAS:],
        "subtask": [subtask["text"] for subtask in subtasks[MOST_SUBTASKS:]],
    }
    notes = list(dict.fromkeys(faults))[:MOST_FAULTS]
    if (stride := drawn["lines"]["stride"]) > 1:
        notes.append(f"Thinned: each point has the lowest and highest of {stride:,} ticks.")
    notes += [f"{count(len(rest), noun)} left out: {listed(rest)}" for noun, rest in left_out.items() if rest]
    return _safe(
        {
            "task": next(iter(tasks), ""),
            "facts": episode_facts(line),
            "length": entry.length,
            "fps": source.metadata.info.fps,
            "timestamps": timestamps,
            "cameras": _cameras(source, entry, columns, page, pictures),
            "subtasks": subtasks[:MOST_SUBTASKS],
            "notes": notes,
            **drawn,
        }
    )


def _drawn(columns: Columns) -> tuple[dict[str, Any], list[str]]:
    """The plots and marks with their lines; and the names of the plots that are too many."""
    lines, every = Lines(), plots(columns)
    drawn = [
        {
            "name": plot.name,
            "lines": [{"role": role, "line": lines.add(values)} for role, values in plot.lines.items()],
            "marks": [{"kind": kind, "line": lines.add(flags)} for kind, flags in plot.marks.items()],
        }
        for plot in itertools.islice(every, MOST_PLOTS)
    ]
    marks = [
        {"kind": m.kind, "word": m.word, "label": m.label, "camera": m.camera, "line": lines.add(m.flags)}
        for m in find_marks(columns)
    ]
    return {"plots": drawn, "marks": marks, "lines": lines.pack()}, [plot.name for plot in every]


def _cameras(
    source: Source, entry: EpisodeEntry, columns: Columns, page: Path, pictures: bool
) -> list[dict[str, Any]]:
    cameras = []
    for name, camera in itertools.islice(columns.cameras.items(), MOST_CAMERAS):
        if camera.name in entry.clips:
            video = linked_video(source, entry, camera, page)
        elif pictures:
            video = embedded_video(source, entry, camera)
        else:
            video = {"problem": "Its pictures were left out, as the page has room for few. See --episodes."}
        cameras.append({"name": name, "height": camera.shape[0], "width": camera.shape[1], **video})
    return cameras


def _subtasks(tasks: list[str], line: Mapping[str, Any], length: int) -> list[dict[str, Any]]:
    """The planner's, or else each of the ticks' tasks if there are several."""
    starts = [(note["tick"], str(note.get("text"))) for note in with_ticks(line.get("subtasks"))]
    if not starts and len(set(tasks)) > 1:
        starts = [(tick, task) for tick, task in enumerate(tasks) if not tick or task != tasks[tick - 1]]
    starts.sort(key=lambda start: start[0])
    return [{"tick": tick, "text": text} for tick, text in starts if 0 <= tick < length]


def _timestamps(source: Source, entry: EpisodeEntry) -> list[float] | None:
    """The times that find the rows' frames, if they are not simply those of the ticks."""
    times, fps = source.rows(entry, "timestamp").astype(np.float64), source.metadata.info.fps
    if not entry.clips or (np.abs(times - np.arange(len(times)) / fps) < 0.04 / fps).all():
        return None
    if not (times[0] >= 0 and times[-1] < 1e9 and (times[1:] >= times[:-1]).all()):
        raise DatasetError("wrong column", "the timestamps don't rise from zero, so frames go by the tick")
    return times.round(4).tolist()


def _safe(value: Any, key: str = "") -> Any:
    """With each of a dataset's texts short and printable."""
    if isinstance(value, dict):
        return {key: _safe(part, key) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_safe(part) for part in value]
    if isinstance(value, str) and key not in ("src", "packed"):
        return printable(value if len(value) <= MOST_CHARACTERS else value[:MOST_CHARACTERS] + "…")
    return value

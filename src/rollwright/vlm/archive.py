"""What the model saw, on disk: a folder for each episode.

It holds:

- baseline-<n>.png and chunk-<n>/<n>.png: the frames.
- scores.jsonl: each score's `chunk`, `tick`, `score`, `delta`, `baseline`, `error`, `task` and `prompt`, and
  its `clip` as a list of files.
- clip-<n>.mkv: each instruction's last clip, as a lossless video that `rollwright score` can read.
- plans.jsonl and plan-<n>.png: each plan's `reason`, `prompt`, `frame` and `reply`.

A local model's `prompt` has the chat template around it. A server adds its own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.files import write_whole
from rollwright.imports import require
from rollwright.recording.frame_folders import append_line, next_episode, png
from rollwright.vlm.curve import ProgressCurve
from rollwright.vlm.pictures import lossless_video


class Archive:
    """Numbers its episodes after those that the folder already holds, and deletes nothing."""

    def __init__(self, folder: Path) -> None:
        require("PIL.Image", "vlm")
        require("av", "vlm")
        self._folder = folder
        self._next = next_episode(folder, 0)

    def new_episode(self) -> SavedEpisode:
        self._next += 1
        return SavedEpisode(self._folder / f"episode-{self._next - 1:04d}")


class SavedEpisode:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.name = f"{folder.parent.name}/{folder.name}"
        """Its path from the run's folder."""
        self._curve: ProgressCurve | None = None
        self._clip: list[np.ndarray] = []
        self._names: dict[int, str] = {}  # id of a frame in the clip to its file
        self._clips = self._plans = 0

    def add_score(
        self, curve: ProgressCurve, chunk: int, frames: Sequence[np.ndarray], record: Mapping[str, Any]
    ) -> None:
        """Save the newest point of `curve`, which added `frames`."""
        if curve is not self._curve:
            self.finish()
            self._curve = curve
        for number, frame in enumerate(frames):
            name = f"baseline-{self._clips:02d}" if record["baseline"] else f"chunk-{chunk:04d}/{number:03d}"
            self._names[id(frame)] = self._save(frame, name)
        clip = self._clip = curve.clip
        self._names = {id(frame): self._names[id(frame)] for frame in clip}
        details = {
            "error": curve.points[-1].error,
            "task": curve.task,
            "prompt": curve.prompt,
            "clip": [self._names[id(frame)] for frame in clip],
        }
        append_line(self._folder / "scores.jsonl", {"chunk": chunk, **record, **details})

    def add_plan(self, frame: np.ndarray, record: Mapping[str, Any]) -> None:
        append_line(
            self._folder / "plans.jsonl", {**record, "frame": self._save(frame, f"plan-{self._plans:02d}")}
        )
        self._plans += 1

    def finish(self) -> None:
        """Write the current instruction's last clip as a video."""
        clip, self._clip = self._clip, []
        if clip:
            write_whole(self._folder / f"clip-{self._clips:02d}.mkv", lossless_video(clip))
            self._clips += 1

    def _save(self, frame: np.ndarray, name: str) -> str:
        write_whole(self._folder / f"{name}.png", png(frame, "vlm"))
        return f"{name}.png"

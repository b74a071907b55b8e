"""Which points of a folder's files belong to the latest attempt: restarts, resumes and parallel writers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rollwright.events.clock import is_plausible
from rollwright.events.scan import FileScan, Span, is_clock


@dataclass
class FileGroup:
    """Files that were written side by side."""

    files: list[FileScan] = field(default_factory=list)
    steps: dict[str, Span] = field(default_factory=dict)
    scalar_times: Span = field(default_factory=Span)
    contested: set[str] = field(default_factory=set)
    """Tags of which two files hold the same steps."""

    def add(self, file: FileScan) -> None:
        self.files.append(file)
        self.scalar_times |= file.scalar_times
        for tag, span in file.steps.items():
            known = self.steps.get(tag, Span())
            if span.low <= known.high and known.low <= span.high:
                self.contested.add(tag)
            self.steps[tag] = known | span

    def is_concurrent_with(self, file: FileScan) -> bool:
        if file.opened >= self.scalar_times.high or any(file.path == other.path for other in self.files):
            return False
        # A new attempt can open its file while the old one is still dying.
        return file.scalar_times.low < self.scalar_times.high or not self.steps.keys() & file.steps.keys()

    def points(self) -> dict[str, np.ndarray]:
        merged = {}
        for tag in dict.fromkeys(tag for file in self.files for tag in file.points):
            parts = [file.points[tag] for file in self.files if tag in file.points]
            merged[tag] = parts[0] if len(parts) == 1 else _in_time_order(np.concatenate(parts))
        return merged


@dataclass
class Attempt:
    """A run from its last start, through any resumes."""

    groups: list[FileGroup] = field(default_factory=list)
    steps: dict[str, Span] = field(default_factory=dict)
    parts: dict[str, list[np.ndarray]] = field(default_factory=dict)
    silent: Path | None = None
    """A file without scalars that was opened after the last scalar was written."""

    def drop_from(self, cuts: Mapping[str, float]) -> None:
        for tag, cut in cuts.items():
            span = self.steps[tag]
            if cut <= span.low:
                del self.steps[tag]
                self.parts.pop(tag, None)
            elif cut <= span.high:
                self.steps[tag] = Span(span.low, cut - 1)
                self.parts[tag] = [part.compress(part["step"] < cut) for part in self.parts.get(tag, [])]

    def add(self, group: FileGroup) -> None:
        self.groups.append(group)
        for tag, span in group.steps.items():
            self.steps[tag] = self.steps.get(tag, Span()) | span
        for tag, points in group.points().items():
            self.parts.setdefault(tag, []).append(points)


def latest_attempt(files: list[FileScan]) -> Attempt:
    attempt = Attempt()
    first = {file.path: file.scalar_times.low for file in reversed(files)}  # a file's parts keep their order
    ordered = sorted(files, key=lambda file: (file.opened, first[file.path], file.path.name))
    for group in _groups(ordered):
        starts = [file.start for file in group.files if file.start is not None]
        if starts:
            attempt.drop_from(dict.fromkeys(attempt.steps, min(starts)))
        cuts = _resume_steps(attempt.steps, group.steps, announced=bool(starts))
        if cuts is None:
            attempt = Attempt()
        else:
            attempt.drop_from(cuts)
        attempt.add(group)
    written = [file.scalar_times.high if file.scalar_times else file.opened for file in ordered if file.steps]
    last = max(written, default=-math.inf)
    for file in ordered:
        # An empty file has only its name, in whole seconds, and doubt counts against the run.
        if not file.steps and (file.opened > last if file.event_times else file.opened + 1 > last):
            attempt.silent = file.path
    return attempt


def without_wrong_times(files: list[FileScan]) -> list[FileScan]:
    """Beside sound files, one with a wrong clock must neither come last nor seem to outlast them."""

    def is_wrong(file: FileScan) -> bool:
        return not all(map(is_plausible, filter(None, (file.opened, max(file.scalar_times.high, 0)))))

    def undated(file: FileScan) -> FileScan:
        doubt = f"{file.path.name} was written with a wrong clock, so its place among the files is unknown"
        opened = file.opened if is_plausible(file.opened) else 0
        return replace(file, opened=opened, event_times=Span(), scalar_times=Span(), doubts=[doubt])

    return files if all(map(is_wrong, files)) else [undated(f) if is_wrong(f) else f for f in files]


def _groups(files: list[FileScan]) -> list[FileGroup]:
    groups: list[FileGroup] = []
    for file in files:
        if not groups or not groups[-1].is_concurrent_with(file):
            groups.append(FileGroup())
        groups[-1].add(file)
    return groups


def _resume_steps(old: dict[str, Span], new: dict[str, Span], announced: bool) -> dict[str, float] | None:
    """For each old tag, the step from which the new group replaces it. None if that starts over.

    One log can have several step axes (frames, iterations, seconds), so tags are compared one by one.
    """
    if not old:
        return None
    shared = [tag for tag in old if tag in new]
    if not shared:
        from_the_top = new and min(s.low for s in new.values()) <= min(s.low for s in old.values())
        return None if from_the_top and not announced else {}
    # A clock restarts at a resume too, and so does a setting that is logged once, at step 0.
    voters = [tag for tag in shared if not is_clock(tag) and old[tag].high > 0] or shared
    resumed = [tag for tag in voters if not _starts_over(old[tag], new[tag])]
    if 2 * len(resumed) <= len(voters) and not announced:
        return None
    reached = np.array([old[tag].high for tag in resumed], float)
    resumed_at = np.array([new[tag].low for tag in resumed], float)
    cuts = {}
    for tag, span in old.items():
        cuts[tag] = new[tag].low if tag in new else math.inf
        if not is_clock(tag):
            # A reward comes only once an episode has ended, so the tags on its axis tell the step better.
            same_axis = (reached <= 2 * span.high) & (span.high <= 2 * reached)
            cuts[tag] = min(cuts[tag], float(resumed_at[same_axis].min(initial=math.inf)))
    return cuts


def _starts_over(old: Span, new: Span) -> bool:
    """The first episode ends at a slightly different step in each attempt."""
    return new.low <= old.low or new.low - old.low < min(old.low, (old.high - old.low) / 100)


def _in_time_order(points: np.ndarray) -> np.ndarray:
    return points.take(np.argsort(points["wall_time"], kind="stable"))

"""One pass over one event file."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rollwright.events.bulk import Column, decode_columns
from rollwright.events.clock import is_plausible
from rollwright.events.files import opened_at
from rollwright.events.records import Block, DamagedLogError, read_blocks
from rollwright.events.wire import Event, WireError, decode_event

POINT = np.dtype([("offset", "<i8"), ("step", "<i8"), ("value", "<f8"), ("wall_time", "<f8")])
_POINT = struct.Struct("<qqdd")
_YEAR_9000 = 2.2e11


@dataclass
class Span:
    """The least and the greatest of some numbers. False while it has seen none."""

    low: float = math.inf
    high: float = -math.inf

    def __bool__(self) -> bool:
        return self.low <= self.high

    def __or__(self, other: Span) -> Span:
        return Span(min(self.low, other.low), max(self.high, other.high))

    def include(self, low: float, high: float) -> None:
        self.low, self.high = min(self.low, low), max(self.high, high)


@dataclass
class FileScan:
    """A file's wanted points, and enough about all its tags to place it among other files."""

    path: Path
    opened: float
    """Unix time, by its name and its first event; 0 where neither tells."""
    points: dict[str, np.ndarray] = field(default_factory=dict)
    """Arrays of POINT, in the order written."""
    steps: dict[str, Span] = field(default_factory=dict)
    event_times: Span = field(default_factory=Span)
    scalar_times: Span = field(default_factory=Span)
    start: int | None = None
    """The lowest step of a START."""
    goes_back: bool = False
    """Whether some tag's steps do."""
    doubts: list[str] = field(default_factory=list)
    """What may make its numbers mislead."""


@dataclass
class _Tag:
    points: bytearray | None
    steps: Span = field(default_factory=Span)
    times: Span = field(default_factory=Span)
    last: tuple[int, int] = (-1, -(1 << 63))
    """The offset and the step of its last point."""


def is_clock(tag: str) -> bool:
    """Whether the tag's steps are seconds, which start again at a resume."""
    return tag.endswith("/time")


def time_span(times: np.ndarray) -> Span:
    times = times[(times > 0) & (times < _YEAR_9000)]
    return Span(float(times.min(initial=math.inf)), float(times.max(initial=-math.inf)))


def as_points(values: dict[int, float], steps: np.ndarray, times: np.ndarray) -> np.ndarray:
    """From a table's values, steps and times by row."""
    points, rows = np.empty(len(values), POINT), list(values)
    points["offset"], points["value"] = rows, list(values.values())
    points["step"], points["wall_time"] = steps[rows], times[rows]
    return points


def scan_of(path: Path, points: dict[str, np.ndarray], doubts: list[str]) -> FileScan:
    """Describe points that are already read."""
    steps = {tag: Span(int(each["step"].min()), int(each["step"].max())) for tag, each in points.items()}
    times = time_span(np.concatenate([[], *(each["wall_time"] for each in points.values())]))
    goes_back = any((np.diff(each["step"]) < 0).any() for each in points.values())
    return FileScan(path, times.low if times else 0, points, steps, times, times, None, goes_back, doubts)


def first_time(path: Path) -> float | None:
    """The time of the file's first event, where it can be read."""
    with contextlib.suppress(DamagedLogError, OSError):
        for block in read_blocks(path, 256):
            wall_time = _decode(path, block, int(block.starts[0]), int(block.ends[0])).wall_time
            return wall_time if wall_time and 0 < wall_time < _YEAR_9000 else None
    return None


def opening_time(path: Path) -> float:
    """By the file's name and its first event. One that can be true goes before one that can't."""
    return max(opened_at(path) or 0, first_time(path) or 0, key=lambda time: (is_plausible(time), time))


def scan_file(path: Path, wanted: Callable[[str], bool]) -> FileScan:
    scanner = _Scanner(path, wanted)
    for block in read_blocks(path):
        scanner.add_block(block)
    return scanner.finish()


class _Scanner:
    def __init__(self, path: Path, wanted: Callable[[str], bool]) -> None:
        self._scan = FileScan(path, opening_time(path))
        self._wanted = wanted
        self._tags: dict[tuple[str, bool], _Tag] = {}  # by name, and whether it is a declared scalar
        self._starts: list[tuple[int, int]] = []  # offset, step

    def add_block(self, block: Block) -> None:
        left = np.ones(len(block.starts), bool)
        if isinstance(block.data, bytes):
            for column in decode_columns(block.data, block.starts, block.ends):
                left[column.rows] = False
                self._add_column(column, block)
        for start, end in zip(block.starts[left].tolist(), block.ends[left].tolist(), strict=True):
            self._add_event(_decode(self._scan.path, block, start, end), block.offset + start)

    def finish(self) -> FileScan:
        scan = self._scan
        stores: dict[str, list[np.ndarray]] = {}
        for (name, _), tag in self._tags.items():
            scan.event_times |= tag.times
            if (name, True) in self._tags:
                scan.steps[name] = scan.steps.get(name, Span()) | tag.steps
                scan.scalar_times |= tag.times
                if tag.points is not None:
                    stores.setdefault(name, []).append(np.frombuffer(tag.points, POINT))
        offsets, steps = np.array(self._starts, np.int64).reshape(-1, 2).T
        lowest_from = np.minimum.accumulate(steps[::-1])[::-1]  # of each START and all that follow it
        for name, parts in stores.items():
            points = parts[0] if len(parts) == 1 else np.concatenate(parts)
            if (np.diff(points["offset"]) < 0).any():
                points = points.take(np.argsort(points["offset"], kind="stable"))
            if self._starts:
                following = np.searchsorted(offsets, points["offset"])
                below = points["step"] < lowest_from.take(following, mode="clip")
                points = points.compress(below | (following == len(offsets)))
            scan.points[name] = points
        scan.start = int(lowest_from[0]) if self._starts else None
        return scan

    def _tag(self, name: str, declared: bool) -> _Tag:
        if (name, declared) not in self._tags:
            self._tags[name, declared] = _Tag(bytearray() if self._wanted(name) else None)
        return self._tags[name, declared]

    def _follow(self, tag: _Tag, offset: int, step: int) -> None:
        """Points come by their form, not in the order written."""
        if (offset - tag.last[0]) * (step - tag.last[1]) < 0:
            self._scan.goes_back = True
        if offset > tag.last[0]:
            tag.last = offset, step

    def _add_column(self, column: Column, block: Block) -> None:
        tag = self._tag(column.scalar.tag, column.scalar.declared)
        tag.steps.include(int(column.steps.min()), int(column.steps.max()))
        tag.times |= time_span(column.wall_times)
        first, last = (block.offset + block.starts[column.rows[[0, -1]]]).tolist()
        self._follow(tag, first, int(column.steps[0]))
        self._follow(tag, last, int(column.steps[-1]))
        self._scan.goes_back |= bool((column.steps[1:] < column.steps[:-1]).any())
        if tag.points is not None:
            points = np.empty(len(column.rows), POINT)
            points["offset"] = block.starts[column.rows] + block.offset
            points["step"], points["wall_time"] = column.steps, column.wall_times
            with np.errstate(invalid="ignore"):  # widening a signalling NaN
                points["value"] = column.values
            tag.points += points.tobytes()

    def _add_event(self, event: Event, offset: int) -> None:
        step, wall_time = event.step or 0, event.wall_time or 0.0
        timed = 0 < wall_time < _YEAR_9000
        if timed:
            self._scan.event_times.include(wall_time, wall_time)
        if event.is_start:
            self._starts.append((offset, step))
        for scalar in event.scalars:
            tag = self._tag(scalar.tag, scalar.declared)
            tag.steps.include(step, step)
            self._follow(tag, offset, step)
            if timed:
                tag.times.include(wall_time, wall_time)
            if tag.points is not None:
                tag.points += _POINT.pack(offset, step, scalar.value, wall_time)


def _decode(path: Path, block: Block, start: int, end: int) -> Event:
    try:
        return decode_event(block.data, start, end)
    except (WireError, struct.error) as error:  # struct: the file shrank under us
        raise DamagedLogError(path, block.record_offset(start), f"a record is no event ({error})") from None

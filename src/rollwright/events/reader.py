"""Read the scalars of a log file, or of a run's folder."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rollwright.errors import RollwrightError, UsageError
from rollwright.events.attempts import latest_attempt, without_wrong_times
from rollwright.events.files import event_files, is_event_name, opened_at
from rollwright.events.formats import TEXT, OtherFormatError, format_of
from rollwright.events.restarts import split_at_restarts
from rollwright.events.scan import FileScan, Span, first_time, scan_file
from rollwright.events.tables.files import SUFFIXES, table_files
from rollwright.events.tables.scan import scan_tables


@dataclass(frozen=True, eq=False)
class Series:
    """One tag's points, in the order they were written."""

    steps: np.ndarray
    """int64; a step may repeat."""
    values: np.ndarray
    """float64; NaN and infinities are kept."""
    wall_times: np.ndarray
    """Unix seconds."""

    def __len__(self) -> int:
        return len(self.steps)


@dataclass(frozen=True)
class Log:
    """The latest attempt in a folder."""

    scalars: dict[str, Series] = field(default_factory=dict)
    """The tags that were asked for."""
    tags: dict[str, int] = field(default_factory=dict)
    """All scalar tags, each with its highest step."""
    files: list[Path] = field(default_factory=list)
    started: float | None = None
    ended: float | None = None
    """The times of the first and the last event."""
    last_scalar: float | None = None
    resumed: float | None = None
    """When the last resume began."""
    active_s: float | None = None
    """From first event to last, without the pauses before resumes."""
    silent: Path | None = None
    """The file of a newer attempt that logged nothing."""
    contested: list[str] = field(default_factory=list)
    """Tags that parallel files both logged, at the same steps."""
    doubts: list[str] = field(default_factory=list)
    """What may make its numbers mislead."""
    notes: list[str] = field(default_factory=list)
    """What was left out, and why."""

    def first_of(self, *tags: str) -> str | None:
        return next((tag for tag in tags if tag in self.scalars), None)


def read_scalars(path: str | os.PathLike[str], tags: Iterable[str] | None = None) -> dict[str, Series]:
    """Read every point of `tags` (default: all) from an event file, a table or a run's folder.

    A tag that was not logged is left out. Damage before a file's end raises `DamagedLogError`.

    A last record that is cut off is left out. Repeated steps are kept, and memory follows the tags asked for.

    In a folder, a later file that starts over replaces the earlier ones. One that resumes at a step replaces
    their points from that step on, as a START event does. Files that were written side by side are merged.
    """
    wanted = (
        (lambda tag: True) if tags is None else ({tags} if isinstance(tags, str) else set(tags)).__contains__
    )
    with _reading(path):
        if _tables(Path(path)):
            return read_log(path, wanted).scalars
        files, _ = _readable(_run_files(Path(path)))
        return _joined([scan_file(file, wanted) for file in files]).scalars


def read_log(path: str | os.PathLike[str], wanted: Callable[[str], bool] = lambda tag: True) -> Log:
    """The latest attempt, also within one file, from event files or else from CSV or JSON lines."""
    path = Path(path)
    with _reading(path):
        if tables := _tables(path):
            logs = [_latest([scan], wanted) for scan in scan_tables(tables, wanted)]
            return functools.reduce(_beside, logs)
        files, notes = _readable(_run_files(path))
        scans = [scan_file(file, wanted) for file in files]
        # All tags have a say in where a file starts over.
        scans = [scan_file(scan.path, lambda tag: True) if scan.goes_back else scan for scan in scans]
    log = _latest(scans, wanted)
    return replace(log, notes=[*notes, *log.notes])


@contextlib.contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RollwrightError(f"cannot read {error.filename or path}: {error.strerror or error}") from error


def _tables(path: Path) -> list[Path]:
    if path.is_file():
        is_table = path.suffix.lower() in SUFFIXES or not is_event_name(path.name)
        return [path] if is_table and (format_of(path) == TEXT or path.stat().st_size < 12) else []
    return table_files(path) if path.is_dir() and not event_files(path) else []


def _readable(files: list[Path]) -> tuple[list[Path], list[str]]:
    """Pass over an archive or a note named like an event file, unless it may be the newest attempt."""
    others = {file: kind for file in files if (kind := format_of(file))}
    if not is_event_name(files[0].name) and not others and first_time(files[0]) is None:
        others[files[0]] = "of a format that is not known"
    kept = [file for file in files if file not in others]
    for file, kind in others.items():
        if not kept or (opened_at(file) or 0) > (opened_at(kept[-1]) or 0):
            raise OtherFormatError(file, 0, kind)
    return kept, [f"{file.name} is {kind}, and was not read" for file, kind in others.items()]


def _latest(scans: list[FileScan], wanted: Callable[[str], bool]) -> Log:
    parts, notes = [], []
    for scan in scans:
        pieces = split_at_restarts(scan) if scan.goes_back else [scan]
        parts += [replace(p, points={tag: p.points[tag] for tag in p.points if wanted(tag)}) for p in pieces]
        if len(pieces) > 1:
            notes.append(f"the steps go back in {scan.path.name}: later points replace the earlier attempt's")
    return replace(_joined(parts), notes=notes)


def _beside(log: Log, other: Log) -> Log:
    """Two tables of one run, with different columns."""
    return replace(
        log if log.started or not other.started else other,
        scalars=other.scalars | log.scalars,
        tags=other.tags | log.tags,
        doubts=log.doubts + other.doubts,
        notes=log.notes + other.notes,
    )


def _joined(files: list[FileScan]) -> Log:
    files = without_wrong_times(files)
    attempt = latest_attempt(files)
    scalars = {}
    for tag, parts in attempt.parts.items():
        if any(len(part) for part in parts):
            columns = ([part[name] for part in parts] for name in ("step", "value", "wall_time"))
            scalars[tag] = Series(*map(np.concatenate, columns))
    groups = [group for group in attempt.groups if group.steps]
    spans = [_union(file.event_times for file in group.files) for group in groups]
    whole, written = _union(spans), _union(group.scalar_times for group in groups)
    return Log(
        scalars=dict(sorted(scalars.items())),
        tags={tag: int(span.high) for tag, span in sorted(attempt.steps.items())},
        files=[file.path for group in groups for file in group.files if file.steps],
        started=whole.low if whole else None,
        ended=whole.high if whole else None,
        last_scalar=written.high if written else None,
        resumed=spans[-1].low if len(spans) > 1 and spans[-1] else None,
        active_s=sum(span.high - span.low for span in spans) if spans and all(spans) else None,
        silent=attempt.silent,
        contested=sorted({tag for group in groups for tag in group.contested}),
        doubts=list(dict.fromkeys(doubt for file in files for doubt in file.doubts)),
    )


def _union(spans: Iterable[Span]) -> Span:
    return functools.reduce(Span.__or__, spans, Span())


def _run_files(path: Path) -> list[Path]:
    """Some trainers keep a run's files one folder down, as in `summaries/`."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UsageError(f"{path} is not a file or a folder")
    if files := event_files(path):
        return files
    inner = [folder for folder in sorted(path.iterdir()) if folder.is_dir() and event_files(folder)]
    if len(inner) > 1:
        names = ", ".join(folder.name for folder in inner[:5])
        raise UsageError(f"{path} holds {len(inner)} runs ({names}); name one of them")
    if not inner:
        raise UsageError(f"{path} holds no event files")
    return event_files(inner[0])

"""Read the scalars of an event file, or of a run's folder."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rollwright.errors import RollwrightError, UsageError
from rollwright.events.attempts import latest_attempt
from rollwright.events.files import event_files
from rollwright.events.scan import Span, scan_file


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

    def first_of(self, *tags: str) -> str | None:
        return next((tag for tag in tags if tag in self.scalars), None)


def read_scalars(path: str | os.PathLike[str], tags: Iterable[str] | None = None) -> dict[str, Series]:
    """Read every point of `tags` (default: all) from an event file or a run's folder.

    A tag that was not logged is left out. Damage before a file's end raises `DamagedLogError`.
    """
    if tags is None:
        return read_log(path).scalars
    return read_log(path, ({tags} if isinstance(tags, str) else set(tags)).__contains__).scalars


def read_log(path: str | os.PathLike[str], wanted: Callable[[str], bool] = lambda tag: True) -> Log:
    try:
        attempt = latest_attempt([scan_file(file, wanted) for file in _run_files(Path(path))])
    except OSError as error:
        raise RollwrightError(f"cannot read {error.filename or path}: {error.strerror or error}") from error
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

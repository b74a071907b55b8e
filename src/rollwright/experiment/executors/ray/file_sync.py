"""Files as they travel between machines, and the mirroring of a folder that is still being written."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rollwright.errors import RollwrightError
from rollwright.files import write_whole, writing

Change = tuple[str, int, bytes | None]
"""A file's relative path, the offset from which its content is given, and that content; None: deleted."""

# Each presumes all before it, and the first presumes the curves: an episode, for one, a final checkpoint.
_DATASET_TOTALS = ("dataset/meta/stats.json", "dataset/meta/info.json")
_DEPENDENTS = (
    *_DATASET_TOTALS,
    "checkpoint/replay/",
    "checkpoint/",
    "episodes.jsonl",
    "resume.json",
    "result.json",
)
_GROWING = (".txt", ".jsonl")


@dataclass(frozen=True)
class _Sent:
    stamp: tuple[int, int, int]
    length: int
    checksum: int


class Mirror:
    """Lists what has changed in a run's folder since the last call."""

    def __init__(self, folder: Path) -> None:
        """The other side is taken to hold what the folder holds now."""
        self._folder = folder
        self._sent: dict[str, _Sent] = {}
        for name in list_files(folder):
            if _grows(name):
                self._change_of(name)
            else:  # not read, as a replay may hold gigabytes
                self._sent[name] = _Sent(_stamp((folder / name).stat()), 0, 0)

    def changes(self) -> list[Change]:
        """In the order in which to apply them: a checkpoint after the curves up to it, the result last."""
        changes: list[Change] = []
        present = set()
        # Read in the opposite order, so that each file is at least as new as those that depend on it.
        for rank in range(len(_DEPENDENTS), -1, -1):
            for name in [name for name in list_files(self._folder) if _rank(name) == rank]:
                with contextlib.suppress(FileNotFoundError):  # replaced or removed meanwhile
                    changes += self._change_of(name)
                    present.add(name)
        gone = sorted(set(self._sent) - present)
        for name in gone:
            del self._sent[name]
        return [*sorted(changes, key=lambda change: _rank(change[0])), *((name, 0, None) for name in gone)]

    def _change_of(self, name: str) -> list[Change]:
        with (self._folder / name).open("rb") as file:
            stamp, before = _stamp(os.fstat(file.fileno())), self._sent.get(name)
            if before and before.stamp == stamp:
                return []
            content = file.read()
        self._sent[name] = _Sent(stamp, len(content), zlib.crc32(content))
        if (
            _grows(name)
            and before
            and before.length
            and zlib.crc32(content[: before.length]) == before.checksum
        ):
            return [(name, before.length, content[before.length :])]
        return [(name, 0, content)]


def list_files(folder: Path) -> Iterator[str]:
    """Without hidden files, which are locks and drafts."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if not name.startswith("."):
                yield Path(parent, name).relative_to(folder).as_posix()


def pack(folder: Path, names: Iterable[str]) -> list[Change]:
    return [(name, 0, (folder / name).read_bytes()) for name in names]


def apply_changes(folder: Path, changes: Iterable[Change]) -> None:
    for name, offset, content in changes:
        relative = PurePosixPath(name)
        if relative.is_absolute() or ".." in relative.parts:
            raise RollwrightError(f"refused a file from the cluster that lies outside its folder: {name!r}")
        path = folder / relative
        with writing(path):
            if content is None:
                path.unlink(missing_ok=True)
            elif offset == 0:
                write_whole(path, content)
            else:
                with path.open("r+b") as file:
                    file.seek(offset)
                    file.write(content)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_mtime_ns, status.st_size


def _grows(name: str) -> bool:
    return name.endswith(_GROWING) or "tfevents" in name


def _rank(name: str) -> int:
    return next((rank for rank, start in enumerate(_DEPENDENTS, 1) if name.startswith(start)), 0)

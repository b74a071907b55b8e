"""A dataset's folder: where its files lie, and the one way in which they are opened."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rollwright.errors import RollwrightError

INFO, STATS, TASKS = "meta/info.json", "meta/stats.json", "meta/tasks.parquet"
_NUMBERED = "chunk-{chunk_index:03d}/file-{file_index:03d}"
DATA = f"data/{_NUMBERED}.parquet"
EPISODES = f"meta/episodes/{_NUMBERED}.parquet"
VIDEO = f"videos/{{video_key}}/{_NUMBERED}.mp4"
# What LeRobot has no place for. The numbered files go with the data file of the same number.
OWN = "rollwright/dataset.json"
OWN_EXTRAS = f"rollwright/extras/{_NUMBERED}.parquet"
OWN_EPISODES = f"rollwright/episodes/{_NUMBERED}.jsonl"
DRAFTS = "rollwright/.drafts"  # hidden, so that what copies a run's folder leaves it out

MAX_JSON_BYTES = 64 << 20
_FIELD = re.compile(r"\{(\w+)(?::(0?\d?d))?\}")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


class DatasetError(RollwrightError):
    """A fault in a dataset. `rollwright dataset` groups faults by their `kind`."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(kind, detail)
        self.kind, self.detail = kind, detail

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


def fill(template: str, **fields: int | str) -> str:
    """A path from its template. Not `str.format`, with which a stranger's template could reach attributes."""
    return _FIELD.sub(lambda field: format(fields[field[1]], field[2] or ""), template)


class Folder:
    """Files are named relative to `root`, and every failure to read one is a DatasetError."""

    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.realpath(root))
        self._allowed = [self.root]
        # A Hugging Face cache links <repository>/snapshots/<commit>/... to its own blobs, or to shared ones.
        for parent in self.root.parents:
            if parent.name == "snapshots" and parent.parent.name.startswith("datasets--"):
                self._allowed += [parent.parent / "blobs", parent.parent.parent / "blobs"]

    def has(self, name: str) -> bool:
        return os.path.lexists(self.root / name)

    @contextmanager
    def reading(self, name: str, *errors: type[Exception], missing: str = "missing file") -> Iterator[Path]:
        """The file's real path. `errors` are those by which a library says that the file is damaged."""
        damaged: tuple[type[Exception], ...] = (OSError, ValueError, *errors)
        try:
            path = Path(os.path.realpath(self.root / name))
            climbs = os.path.isabs(name) or ".." in Path(name).parts
            if climbs or not any(path.is_relative_to(allowed) for allowed in self._allowed):
                raise DatasetError("path outside", f"{name} leads out of the dataset's folder")
            if not path.is_file():
                raise DatasetError(missing, name)
            with path.open("rb") as file:
                if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                    raise DatasetError("Git LFS pointer", f"{name} was not downloaded; run `git lfs pull`")
            yield path
        except RollwrightError:
            raise
        except damaged as error:
            raise DatasetError("unreadable file", f"{name}: {str(error)[:300]}") from error

    def json(self, name: str) -> Any:
        with self.reading(name, RecursionError) as path:
            _check_size(name, path.stat().st_size)
            return json.loads(path.read_bytes())

    def json_lines(self, name: str) -> Iterator[Any]:
        with self.reading(name, RecursionError) as path, path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_JSON_BYTES + 1), b""), 1):
                _check_size(f"a line of {name}", len(line))
                try:
                    if line.strip():
                        yield json.loads(line)
                except json.JSONDecodeError as error:  # which takes each line for the first
                    raise ValueError(f"{error.msg}: line {number} column {error.pos + 1}") from None


def _check_size(what: str, size: int) -> None:
    if size > MAX_JSON_BYTES:
        raise DatasetError("too large", f"{what} is over the limit of {MAX_JSON_BYTES >> 20} MiB")

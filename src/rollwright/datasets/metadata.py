"""The files under meta/, of v2.1 and v3.0, read into one form."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from rollwright.datasets.features import BOOKKEEPING, Feature, parse_features
from rollwright.datasets.folder import INFO, OWN, TASKS, DatasetError, Folder, fill
from rollwright.datasets.tables import read_table
from rollwright.errors import UsageError
from rollwright.files import check_format_version

VERSIONS = ("v2.1", "v3.0")
MAX_EPISODES = 1_000_000
Count = Annotated[int, Field(ge=0, lt=1 << 40)]
_NUMBERS = ("chunk_index", "file_index")
_COUNT: TypeAdapter[int] = TypeAdapter(Count)
_SECONDS: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, lt=1e9)])


class Info(BaseModel):
    codebase_version: str
    fps: Annotated[float, Field(ge=1e-3, le=1e6)]
    features: dict[str, Any]
    total_episodes: Count
    total_frames: Count
    total_tasks: Count | None = None
    chunks_size: Annotated[int, Field(gt=0)] = 1000
    data_path: str
    video_path: str | None = None
    robot_type: str | None = None


class _EpisodeRow(BaseModel):
    episode_index: Count
    length: Count
    tasks: list[str] | str = []
    dataset_from_index: Count | None = None
    dataset_to_index: Count | None = None


class _TaskRow(BaseModel):
    task_index: Count
    task: str


@dataclass(frozen=True, slots=True)
class Clip:
    """An episode's part of a video file."""

    file: str
    start_s: float = 0.0
    end_s: float = float("inf")


@dataclass(frozen=True, slots=True)
class EpisodeEntry:
    index: int
    length: int
    tasks: tuple[str, ...]
    file: str
    numbers: dict[str, int]  # that fill the template of `file`
    span: tuple[int | None, int | None]  # in the column `index`; v2.1 doesn't say
    clips: dict[str, Clip]


@dataclass(frozen=True, slots=True)
class Metadata:
    info: Info
    features: dict[str, Feature]
    extras: dict[str, Feature]
    tasks: dict[int, str]
    episodes: list[EpisodeEntry]
    own: dict[str, Any] | None
    """Our own file, in a dataset that we wrote."""
    unfinished: list[EpisodeEntry]
    """What our writer was storing when it was stopped, or is storing now. No part of the dataset."""


def read_metadata(folder: Folder) -> Metadata:
    if not (folder.has("meta") or folder.has("data")):
        raise UsageError(f"{folder.root} is not a LeRobot dataset: {_what_instead(folder.root)}")
    with _parsing(INFO):
        info = _info(folder)
        features = parse_features(info.features)
    features |= {name: feature for name, feature in BOOKKEEPING.items() if name not in features}
    if wrong := [
        name for name in BOOKKEEPING if not features[name].is_number or features[name].shape != (1,)
    ]:
        raise DatasetError("bad metadata", f"{INFO}: {wrong[0]} must be one number")
    own, extras = None, {}
    if folder.has(OWN):
        with _parsing(OWN):
            own = dict(folder.json(OWN))
            check_format_version(own, folder.root / OWN)
            extras = parse_features(own["extras"])
    tasks, episodes, unfinished = _tasks(folder, info), _episodes(folder, info, features), []
    # Our writer stores whole data files, whose episodes count once info.json says so. A copy that was made
    # meanwhile, as from a cluster's node, can have several such files.
    if own is not None:
        tasks = dict(itertools.islice(tasks.items(), info.total_tasks))
        kept, rest = episodes[: info.total_episodes], episodes[info.total_episodes :]
        files = {entry.file for entry in rest}
        whole = sum(entry.length for entry in kept) == info.total_frames
        if whole and not (kept and kept[-1].file in files):
            episodes, unfinished = kept, rest
    return Metadata(info, features, extras, tasks, episodes, own, unfinished)


@contextmanager
def _parsing(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "a value"
        raise DatasetError("bad metadata", f"{name}: {where}: {first['msg']}") from None
    except KeyError as error:
        raise DatasetError("bad metadata", f"{name} gives no {error}") from None
    except (TypeError, ValueError) as error:
        raise DatasetError("bad metadata", f"{name}: {error}") from None


def _info(folder: Folder) -> Info:
    stored = folder.json(INFO)
    if not isinstance(stored, dict):
        raise ValueError("expected a JSON object")
    if (version := stored["codebase_version"]) not in VERSIONS:
        raise UsageError(
            f"{folder.root} is a LeRobot {version!s:.20} dataset; Rollwright reads v2.1 and v3.0"
        )
    if (storage := stored.get("storage_format")) not in (None, "lerobot"):
        raise UsageError(f"{folder.root} is stored as {storage!s:.20}; Rollwright reads Parquet and MP4 only")
    return Info.model_validate(stored)


def _limited(rows: Iterable[Any], name: str, before: int = 0) -> Iterator[Any]:
    for count, row in enumerate(rows, before + 1):
        if count > MAX_EPISODES:
            raise DatasetError("too large", f"{name} goes past the limit of {MAX_EPISODES:,} rows")
        yield row


def _rows(table: Any) -> Iterator[dict[str, Any]]:
    for batch in table.to_batches(4096):
        yield from batch.to_pylist()


def _tasks(folder: Folder, info: Info) -> dict[int, str]:
    name = "meta/tasks.jsonl" if info.codebase_version == "v2.1" else TASKS
    if not info.total_tasks and not folder.has(name):
        return {}
    with _parsing(name):
        if name == TASKS:  # before LeRobot 0.5 the text was an index without a name
            rows = ({"task": row.get("__index_level_0__"), **row} for row in _rows(read_table(folder, name)))
            checked = map(_TaskRow.model_validate, rows)
        else:
            checked = map(_TaskRow.model_validate, folder.json_lines(name))
        return dict(sorted((row.task_index, row.task) for row in _limited(checked, name)))


def _episodes(folder: Folder, info: Info, features: dict[str, Feature]) -> list[EpisodeEntry]:
    videos = [name for name, feature in features.items() if feature.dtype == "video"]
    if videos and not info.video_path:
        raise DatasetError("bad metadata", f"{INFO} has videos and no video_path")
    if info.codebase_version == "v2.1":
        names = ["meta/episodes.jsonl"] if info.total_episodes or folder.has("meta/episodes.jsonl") else []
    else:
        found = folder.root.glob("meta/episodes/*/[!.]*.parquet")
        names = sorted(str(path.relative_to(folder.root)) for path in found)
        if info.total_episodes and not names:
            raise DatasetError("missing file", "meta/episodes holds no Parquet file")
    entries: list[EpisodeEntry] = []
    for name in names:
        if name.endswith(".jsonl"):
            rows = folder.json_lines(name)
        else:
            rows = _rows(read_table(folder, name, lambda column: not column.startswith("stats/")))
        with _parsing(name):
            entries += [_entry(row, info, videos) for row in _limited(rows, name, len(entries))]
    return sorted(entries, key=lambda entry: entry.index)


def _entry(stored: Any, info: Info, videos: list[str]) -> EpisodeEntry:
    row = _EpisodeRow.model_validate(stored)

    def numbers(prefix: str) -> dict[str, int]:
        if info.codebase_version == "v2.1":
            return {
                "episode_index": row.episode_index,
                "episode_chunk": row.episode_index // info.chunks_size,
            }
        return {key: _COUNT.validate_python(stored[f"{prefix}/{key}"]) for key in _NUMBERS}

    def clip(camera: str) -> Clip:
        file = _path(info.video_path or "", video_key=camera, **numbers(f"videos/{camera}"))
        if info.codebase_version == "v2.1":
            return Clip(file)
        ends = (stored[f"videos/{camera}/{end}_timestamp"] for end in ("from", "to"))
        return Clip(file, *map(_SECONDS.validate_python, ends))

    return EpisodeEntry(
        index=row.episode_index,
        length=row.length,
        tasks=(row.tasks,) if isinstance(row.tasks, str) else tuple(row.tasks),
        file=_path(info.data_path, **numbers("data")),
        numbers=numbers("data"),
        span=(row.dataset_from_index, row.dataset_to_index),
        clips={camera: clip(camera) for camera in videos},
    )


def _path(template: str, **fields: int | str) -> str:
    try:
        return fill(template, **fields)
    except (KeyError, ValueError):
        raise DatasetError(
            "bad metadata", f"{INFO}: {template!r:.200} may use only {', '.join(fields)}"
        ) from None


def _what_instead(root: Path) -> str:
    if not root.exists():
        return "there is no such folder"
    inside = itertools.chain(root.glob(f"*/{INFO}"), root.glob(f"runs/*/seed-*/dataset/{INFO}"))
    nearest = min(inside, default=None)
    return f"it has no {INFO}" + (f"; did you mean {nearest.parents[1]}?" if nearest else "")

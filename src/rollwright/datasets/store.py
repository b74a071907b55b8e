"""Puts finished episodes into a v3.0 folder, so that a kill at any moment leaves it whole.

Each file appears whole or not at all, and only `amend` writes a file with episodes in it twice. info.json is
replaced last, and only that makes the new episodes count: LeRobot and we both go by its totals.
"""

from __future__ import annotations

import itertools
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from rollwright.datasets import folder as files
from rollwright.datasets.amending import amend_files
from rollwright.datasets.encoding import Encoder, video_info
from rollwright.datasets.features import BOOKKEEPING, Feature
from rollwright.datasets.folder import DatasetError, Folder, fill
from rollwright.datasets.reader import Source
from rollwright.datasets.statistics import Stats, camera_stats, episode_stats, stacked
from rollwright.datasets.stats_file import StatsFile
from rollwright.datasets.tables import frame_table, nested, pa, parquet_bytes, read_table, to_numpy
from rollwright.errors import UsageError
from rollwright.files import FORMAT_VERSION, try_lock, write_json, write_whole, writing
from rollwright.jsonable import jsonable

FILES_IN_CHUNK = 1000
# LeRobot reads a task's text from the index of a pandas table.
_PANDAS = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in [("task_index", "int64", "int64"), ("task", "unicode", "object")]
    ],
}


@dataclass(frozen=True, slots=True)
class Schema:
    """What is fixed when a dataset is made. `features` are the user's, without LeRobot's bookkeeping."""

    fps: int
    features: dict[str, Feature]
    extras: dict[str, Feature]
    robot_type: str | None
    codec: str


class FinishedEpisode(NamedTuple):
    columns: dict[str, np.ndarray]
    tasks: list[str]  # at each tick
    videos: dict[str, Encoder]
    facts: dict[str, Any]


def _numbers(file: int) -> dict[str, int]:
    return {"chunk_index": file // FILES_IN_CHUNK, "file_index": file % FILES_IN_CHUNK}


class Store:
    """Holds the folder's lock until `release`. After an error it must not be used again."""

    def __init__(self, root: Path, schema: Schema, facts: dict[str, Any]) -> None:
        self._folder = Folder(root)
        self._root, self._schema = self._folder.root, schema
        self._drafts = drafts = self._root / files.DRAFTS
        self._draft_paths = (drafts / f"{number}.mp4" for number in itertools.count())
        self._own = {n: f for n, f in (schema.features | schema.extras).items() if not f.is_camera}
        self.row_bytes = sum(
            f.size * (np.dtype(f.dtype).itemsize if f.is_number else 8) for f in self._own.values()
        )
        self.episodes = self._frames = self._files = self._tasks_stored = 0
        self._tasks: dict[str, int] = {}
        self._features = schema.features | BOOKKEEPING
        self._numeric = {name: feature for name, feature in self._features.items() if feature.is_number}
        self._cameras = [name for name, feature in schema.features.items() if feature.is_camera]
        self._stats = StatsFile(self._features)
        with writing(self._root):
            self._root.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self._root, os.O_RDONLY)
        try:
            if not try_lock(self._lock):
                raise UsageError(f"another writer has {self._root} open")
            with writing(self._root):
                if self._folder.has(files.INFO):
                    self._reopen()
                else:
                    self._create(facts)
                self._remove_unfinished()
        except BaseException:
            os.close(self._lock)
            raise

    def _create(self, facts: dict[str, Any]) -> None:
        begun = (files.OWN, "rollwright/.dataset.json.", "meta/.info.json.")  # by a writer that was killed
        found = (str(path.relative_to(self._root)) for path in self._root.rglob("*") if not path.is_dir())
        if not all(name.startswith(begun) for name in found):
            raise UsageError(f"{self._root} is neither empty nor a dataset; choose another folder")
        extras = {name: feature.description() for name, feature in self._schema.extras.items()}
        write_json(
            self._root / files.OWN, {"format_version": FORMAT_VERSION, "extras": extras, "facts": facts}
        )
        self._write_info()

    def _reopen(self) -> None:
        source = Source(self._folder)
        stored = source.metadata
        if stored.own is None:
            raise UsageError(
                f"{self._root} holds a dataset that Rollwright didn't write; choose another folder"
            )
        self._check_same(source)
        self._tasks = {task: number for number, task in stored.tasks.items()}
        for entry in stored.episodes:
            self._files = entry.numbers["chunk_index"] * FILES_IN_CHUNK + entry.numbers["file_index"] + 1
            counts = source.own_line(entry).get("pixel_counts", {})
            if entry.index != self.episodes or set(counts) != set(self._cameras):
                raise DatasetError("counts disagree", f"another tool changed episode {self.episodes}")
            for camera in self._cameras:
                self._stats.pixel_counts[camera] += counts[camera]
            self.episodes, self._frames = self.episodes + 1, self._frames + entry.length
        if (self.episodes, self._frames) != (stored.info.total_episodes, stored.info.total_frames):
            raise DatasetError(
                "counts disagree", f"the totals in {self._root / files.INFO} are not its episodes'"
            )
        for columns in self._stored(list(self._numeric)):
            self._stats.add(columns)
        if self.episodes:
            self._write_tasks()
            self._write_stats(true=True)

    def _check_same(self, source: Source) -> None:
        stored, schema = source.metadata, self._schema
        codecs = (
            stored.info.features.get(name, {}).get("info", {}).get("video.codec") for name in self._cameras
        )
        there = {"fps": stored.info.fps, "robot_type": stored.info.robot_type, "codec": next(codecs, None)}
        here: dict[str, Any] = {
            "fps": schema.fps,
            "robot_type": schema.robot_type,
            "codec": schema.codec if self._cameras else None,
        }
        for kind, old, new in [
            ("feature", stored.features, self._features),
            ("extra", stored.extras, schema.extras),
        ]:
            there |= {f"{kind} {name}": feature.description() for name, feature in old.items()}
            here |= {f"{kind} {name}": feature.description() for name, feature in new.items()}
        for key in reversed(there | here):
            if there.get(key) != here.get(key):
                raise UsageError(
                    f"cannot add to {self._root}: {key} is {there.get(key)} there, and {here.get(key)} here"
                )

    def _remove_unfinished(self) -> None:
        """Remove what a killed writer left, in the reverse of the order in which it is written."""
        names = [] if self.episodes else [files.STATS, files.TASKS]
        for template in (files.EPISODES, files.DATA, files.OWN_EXTRAS, files.OWN_EPISODES):
            names += self._numbered_from(self._files, template)
        for camera in self._cameras:
            names += self._numbered_from(self.episodes, files.VIDEO, video_key=camera)
        for path in [*(self._root / name for name in names), *self._root.rglob(".*.tmp")]:
            path.unlink(missing_ok=True)
        shutil.rmtree(self._drafts, ignore_errors=True)
        self._drafts.mkdir()

    def _numbered_from(self, first: int, template: str, **fields: str) -> list[str]:
        """The files from that number on, the last first."""
        names = (fill(template, **fields, **_numbers(number)) for number in itertools.count(first))
        return list(itertools.takewhile(self._folder.has, names))[::-1]

    def _video(self, camera: str, episode: int) -> str:
        return fill(files.VIDEO, video_key=camera, **_numbers(episode))

    def encoders(self, burst: int = 1) -> dict[str, Encoder]:
        """One for each camera of a new episode."""
        schema = self._schema
        return {
            camera: Encoder(next(self._draft_paths), schema.features[camera], schema.fps, schema.codec, burst)
            for camera in self._cameras
        }

    def add(self, episodes: Sequence[FinishedEpisode]) -> None:
        """Store them in one data file, with a video file each. Their encoders must have ended."""
        first, lengths = self.episodes, np.array([len(episode.tasks) for episode in episodes])
        columns, extras = self._columns(episodes, lengths), self._schema.extras
        contents: dict[str, bytes | None] = {
            files.OWN_EPISODES: b"".join(_own_line(index, e) for index, e in enumerate(episodes, first)),
            files.OWN_EXTRAS: parquet_bytes(frame_table(columns, extras)) if extras else None,
            files.DATA: parquet_bytes(frame_table(columns, self._features)),
            files.EPISODES: self._episodes_table(episodes, lengths, columns),
        }
        folders = {self._root / "meta"}
        for index, episode in enumerate(episodes, first):
            for camera, video in episode.videos.items():
                with writing(path := self._root / self._video(camera, index)):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    video.path.replace(path)
                folders.add(path.parent)
                self._stats.pixel_counts[camera] += video.pixel_counts
        if self._tasks_stored != len(self._tasks):
            self._write_tasks()
        for template, content in contents.items():
            if content is not None:
                write_whole(path := self._root / fill(template, **_numbers(self._files)), content)
                folders.add(path.parent)
        self._stats.add(columns)
        self.episodes, self._frames = first + len(episodes), self._frames + int(lengths.sum())
        self._files += 1
        self._write_stats(true=False)
        for folder in folders:
            _sync(folder)
        self._write_info()
        _sync(self._root / "meta")

    def amend(self, index: int, last_row: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
        """Replace values in a stored episode's last row, and some of its facts. It may be done again."""
        numbers = Source(self._folder).metadata.episodes[index].numbers
        amend_files(self._folder, numbers, index, [(self._numeric[n], v) for n, v in last_row.items()], facts)
        self._stats.forget(last_row)
        for columns in self._stored(list(last_row)):
            self._stats.add(columns)
        self._write_stats(true=False)

    def _columns(self, episodes: Sequence[FinishedEpisode], lengths: np.ndarray) -> dict[str, np.ndarray]:
        ticks = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        tasks = list(itertools.chain.from_iterable(episode.tasks for episode in episodes))
        for task in dict.fromkeys(tasks):
            self._tasks.setdefault(task, len(self._tasks))
        return {
            **{name: _joined([e.columns[name] for e in episodes], f) for name, f in self._own.items()},
            "timestamp": (ticks / self._schema.fps).astype(np.float32),
            "frame_index": ticks,
            "episode_index": np.repeat(self.episodes + np.arange(len(episodes)), lengths),
            "index": self._frames + np.arange(len(ticks)),
            "task_index": np.fromiter(map(self._tasks.__getitem__, tasks), np.int64),
        }

    def _episodes_table(
        self, episodes: Sequence[FinishedEpisode], lengths: np.ndarray, columns: dict[str, np.ndarray]
    ) -> bytes:
        indices, ends = self.episodes + np.arange(len(episodes)), lengths.cumsum()
        table: dict[str, Any] = {
            "episode_index": indices,
            "tasks": pa.array([list(dict.fromkeys(episode.tasks)) for episode in episodes]),
            "length": lengths,
            "dataset_from_index": self._frames + ends - lengths,
            "dataset_to_index": self._frames + ends,
        }
        for key, number in _numbers(self._files).items():
            table[f"data/{key}"] = table[f"meta/episodes/{key}"] = np.full(len(episodes), number)
        stats: dict[str, Stats] = {}
        for camera in self._cameras:
            for key, numbers in zip(_numbers(0), np.divmod(indices, FILES_IN_CHUNK), strict=True):
                table[f"videos/{camera}/{key}"] = numbers
            table[f"videos/{camera}/from_timestamp"] = np.zeros(len(episodes))
            table[f"videos/{camera}/to_timestamp"] = lengths / self._schema.fps
            each = [camera_stats(e.videos[camera].pixel_counts, len(e.tasks)) for e in episodes]
            stats[camera] = stacked(each)
        for name, values in (stats | episode_stats(columns, self._features, lengths)).items():
            table |= {f"stats/{name}/{key}": nested(rows) for key, rows in values.items()}
        return parquet_bytes(pa.table(table))

    def _stored(self, names: list[str]) -> Iterator[dict[str, np.ndarray]]:
        for number in range(self._files):
            file = fill(files.DATA, **_numbers(number))
            table = read_table(self._folder, file, names.__contains__)
            if missing := set(names) - set(table.column_names):
                raise DatasetError("wrong column", f"{file} has no column {min(missing)}")
            yield {name: to_numpy(table[name], self._numeric[name], file) for name in names}

    def _write_stats(self, *, true: bool) -> None:
        """True quantiles need every row, so between episodes those of a large dataset come from a sample."""
        write_whole(self._root / files.STATS, self._stats.text(self._frames, self._stored if true else None))

    def _write_tasks(self) -> None:
        columns = {"task_index": np.arange(len(self._tasks)), "task": pa.array(list(self._tasks))}
        table = pa.table(columns, metadata={"pandas": json.dumps(_PANDAS)})
        write_whole(self._root / files.TASKS, parquet_bytes(table))
        self._tasks_stored = len(self._tasks)

    def _write_info(self) -> None:
        schema = self._schema
        features = {name: feature.description() for name, feature in self._features.items()}
        for camera in self._cameras:
            features[camera]["info"] = video_info(schema.features[camera], schema.fps, schema.codec)
        info = {
            "codebase_version": "v3.0",
            "robot_type": schema.robot_type,
            "fps": schema.fps,
            "total_episodes": self.episodes,
            "total_frames": self._frames,
            "total_tasks": len(self._tasks),
            "chunks_size": FILES_IN_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "splits": {"train": f"0:{self.episodes}"},
            "data_path": files.DATA,
            "video_path": files.VIDEO if self._cameras else None,
            "features": features,
        }
        write_json(self._root / files.INFO, info)

    def settle_quantiles(self) -> None:
        if self._stats.is_sampled:
            self._write_stats(true=True)

    def release(self) -> None:
        shutil.rmtree(self._drafts, ignore_errors=True)
        os.close(self._lock)


def _joined(parts: list[np.ndarray], feature: Feature) -> np.ndarray:
    rows = np.concatenate(parts)
    return rows.astype(feature.dtype, copy=False).reshape(-1, *feature.shape) if feature.is_number else rows


def _own_line(index: int, episode: FinishedEpisode) -> bytes:
    counts = {camera: video.pixel_counts.tolist() for camera, video in episode.videos.items()}
    line = {"episode_index": index, "facts": episode.facts, "pixel_counts": counts}
    try:  # several times as quick as `json`, which shows with short episodes
        return to_json(line, inf_nan_mode="strings") + b"\n"
    except ValueError:  # a lone surrogate
        return json.dumps(jsonable(line, nan_as_text=True)).encode() + b"\n"


def _sync(folder: Path) -> None:
    """A new name in a folder outlasts a power cut only once the folder is on disk."""
    with writing(folder):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

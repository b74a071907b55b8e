"""Any LeRobot dataset, episode by episode or column by column."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.datasets.decoding import check_size, picture_frame, to_rgb, video_frames
from rollwright.datasets.features import Feature
from rollwright.datasets.folder import OWN_EPISODES, OWN_EXTRAS, DatasetError, Folder, fill
from rollwright.datasets.metadata import EpisodeEntry, read_metadata
from rollwright.datasets.tables import read_table, to_numpy
from rollwright.errors import UsageError, did_you_mean

MAX_CAMERA_BYTES = 8 << 30  # of one episode, decoded at once


class NoSuchColumn(UsageError, KeyError):
    __str__ = UsageError.__str__  # KeyError's would put the message in quotes


class Dataset:
    """A LeRobot v2.1 or v3.0 dataset, as it was when opened. Only its metadata is read until you ask."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._source = source = Source(Folder(Path(path)))
        metadata = source.metadata
        fps = metadata.info.fps
        self.fps: float = int(fps) if fps.is_integer() else fps
        self.features: dict[str, dict[str, Any]] = {
            name: feature.description() for name, feature in source.features.items()
        }
        self.facts: dict[str, Any] = (metadata.own or {}).get("facts", {})

    def __len__(self) -> int:
        return len(self._source.metadata.episodes)

    def __getitem__(self, index: int) -> DatasetEpisode:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no episode {index}: the dataset has {len(self)}")
        return DatasetEpisode(self._source, self._source.metadata.episodes[index])

    def __iter__(self) -> Iterator[DatasetEpisode]:
        return (self[index] for index in range(len(self)))

    def column(self, name: str) -> np.ndarray:
        """Every episode's rows of one column, end to end."""
        feature = self._source.feature(name)
        if feature.is_camera:
            raise UsageError(f"{name} is a camera: read it an episode at a time")
        parts = [self._source.rows(entry, name) for entry in self._source.metadata.episodes]
        empty = np.empty((0, *feature.row_shape), feature.dtype if feature.is_number else object)
        return np.concatenate(parts) if parts else empty


class DatasetEpisode:
    """`episode[name]` is a column, with a row for each tick. Each call reads it into a new array.

    A feature of shape [1] gives (T,), but (T, 1) if its name starts with `action` or `observation`.
    """

    def __init__(self, source: Source, entry: EpisodeEntry) -> None:
        self._source, self._entry = source, entry
        self.index = entry.index

    def __len__(self) -> int:
        return self._entry.length

    def __contains__(self, name: object) -> bool:
        return name in self._source.features

    def __iter__(self) -> Iterator[str]:
        return iter(self._source.features)

    def __getitem__(self, name: str) -> np.ndarray:
        feature = self._source.feature(name)
        if not feature.is_camera:
            return self._source.rows(self._entry, name).copy()
        shape = (*feature.shape[:2], 3)
        if len(self) * shape[0] * shape[1] * 3 > MAX_CAMERA_BYTES:
            raise UsageError(
                f"{name} of episode {self.index} is over {MAX_CAMERA_BYTES >> 30} GiB decoded; "
                "read it with episode.frames(name)"
            )
        pictures = np.empty((len(self), *shape), np.uint8)
        for row, frame in enumerate(self.frames(name)):
            pictures[row] = frame
        return pictures

    def frames(self, camera: str, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """The (H, W, 3) RGB frames of the rows `start:stop`, decoded one at a time."""
        feature = self._source.feature(camera)
        if not feature.is_camera:
            raise UsageError(f"{camera} is not a camera")
        return to_rgb(self._source.frames(self._entry, feature, slice(start, stop)), feature)

    @property
    def task(self) -> str:
        """The task at the first tick."""
        listed = self._entry.tasks  # in no order, in LeRobot's datasets
        return listed[0] if len(listed) == 1 else next(iter(self.tasks), "")

    @property
    def tasks(self) -> list[str]:
        """The task at each tick."""
        return self._source.tasks(self._entry)

    @property
    def facts(self) -> dict[str, Any]:
        """What `finish` was given. Empty in a dataset that Rollwright didn't write.

        A run's recording has `phase` (training or evaluation), `line` as in episodes.jsonl, the small leaves
        of the `final_observation`, and in training `step` and `slot`.
        """
        return dict(self._source.own_line(self._entry).get("facts", {}))


class Source:
    """Finds an episode's rows and frames. Keeps what it read of the latest file, for the next episode."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.metadata = read_metadata(folder)
        self.features = self.metadata.extras | self.metadata.features
        self._latest: _DataFile | None = None

    def feature(self, name: str) -> Feature:
        if name not in self.features:
            hint = did_you_mean(str(name), self.features) or f"; it has {', '.join(self.features)}"
            raise NoSuchColumn(f"{self.folder.root} has no column {name!r}{hint}")
        return self.features[name]

    def rows(self, entry: EpisodeEntry, name: str) -> np.ndarray:
        """Perhaps a view of what is kept: don't change it."""
        file = self._file(entry)
        rows = file.column(name)[file.rows_of(entry.index)]
        if len(rows) != entry.length:
            raise DatasetError(
                "counts disagree",
                f"episode {entry.index} has {len(rows)} rows in {entry.file}, and a length of {entry.length}",
            )
        return rows

    def load(self, entry: EpisodeEntry, names: list[str]) -> None:
        """Read these columns in one go, which is quicker than `rows` for each."""
        self._file(entry).load(names)

    def frames(self, entry: EpisodeEntry, camera: Feature, rows: slice = slice(None)) -> Iterator[Any]:
        """As PyAV has them."""
        if camera.name in entry.clips:
            timestamps = self.rows(entry, "timestamp")[rows]
            frames = video_frames(self.folder, entry.clips[camera.name], timestamps, self.metadata.info.fps)
        else:
            frames = (
                picture_frame(self.folder, cell, entry.file) for cell in self.rows(entry, camera.name)[rows]
            )
        for frame in frames:
            check_size(frame, camera)
            yield frame

    def tasks(self, entry: EpisodeEntry) -> list[str]:
        try:
            return [self.metadata.tasks[number] for number in self.rows(entry, "task_index").tolist()]
        except KeyError as error:
            detail = f"episode {entry.index} has task_index {error}, which the list of tasks lacks"
            raise DatasetError("counts disagree", detail) from None

    def own_line(self, entry: EpisodeEntry) -> dict[str, Any]:
        return {} if self.metadata.own is None else self._file(entry).own_lines.get(entry.index, {})

    def _file(self, entry: EpisodeEntry) -> _DataFile:
        file = self._latest  # held here, as another thread may replace it
        if file is None or file.name != entry.file:
            file = self._latest = _DataFile(self, entry)
        return file


class _DataFile:
    def __init__(self, source: Source, entry: EpisodeEntry) -> None:
        self.name, self._numbers = entry.file, entry.numbers
        self._folder, self._metadata, self._features = source.folder, source.metadata, source.features
        self._joined = source.metadata.info.codebase_version != "v2.1"
        self._columns: dict[str, np.ndarray] = {}

    def column(self, name: str) -> np.ndarray:
        if name not in self._columns:
            self.load([name, "episode_index"] if self._joined else [name])
        return self._columns[name]

    def load(self, names: list[str]) -> None:
        wanted = set(names) - set(self._columns)
        if standard := wanted & set(self._metadata.features):
            self._read(self.name, standard)
        if extras := wanted - standard:
            self._read(fill(OWN_EXTRAS, **self._numbers), extras)
            if any(len(self._columns[name]) != len(self.column("episode_index")) for name in extras):
                self._columns = {}
                raise DatasetError("counts disagree", f"{self.name} and its extras differ in length")

    def _read(self, file: str, names: set[str]) -> None:
        table = read_table(self._folder, file, names.__contains__)
        for name in sorted(names):
            if name not in table.column_names:
                raise DatasetError("wrong column", f"{file} has no column {name}")
            self._columns[name] = to_numpy(table[name], self._features[name], file)

    def rows_of(self, episode: int) -> slice | np.ndarray:
        """By the rows' own `episode_index`: tools that edit datasets leave wrong offsets behind."""
        if not self._joined:
            return slice(None)
        order, episodes = self._by_episode
        return order[episodes.searchsorted(episode) : episodes.searchsorted(episode, "right")]

    @cached_property
    def _by_episode(self) -> tuple[np.ndarray, np.ndarray]:
        episodes = self.column("episode_index")
        order = np.argsort(episodes, kind="stable")
        return order, episodes[order]

    @cached_property
    def own_lines(self) -> dict[int, dict[str, Any]]:
        name = fill(OWN_EPISODES, **self._numbers)
        try:
            return {line["episode_index"]: line for line in self._folder.json_lines(name)}
        except (KeyError, TypeError):
            raise DatasetError("bad metadata", f"{name} has a line without an episode_index") from None

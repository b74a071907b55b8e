"""Writes a LeRobot v3.0 dataset, an episode at a time."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from rollwright.datasets.backlog import Backlog
from rollwright.datasets.encoding import CODECS, pixel_format
from rollwright.datasets.features import BOOKKEEPING, Feature, parse_features
from rollwright.datasets.store import FinishedEpisode, Schema, Store
from rollwright.errors import UsageError, did_you_mean
from rollwright.jsonable import jsonable

MAX_FPS = 1000
_CAMERA_NAME = re.compile(r"\w[\w. -]{0,199}")  # it names a folder


class DatasetWriter:
    """Makes the dataset at `path`, or adds to the one that it made there. Use it from one thread.

    `features` describe LeRobot's columns as info.json does: `{"dtype": ..., "shape": ..., "names": ...}`.
    `extras` are more columns, and `facts` any JSON about the dataset. Both are kept beside LeRobot's files.
    A `dtype` is a numpy name, `string`, or `video` for a uint8 RGB camera. `codec` is `h264` or `av1`; both
    are lossy. `timestamp` is always `frame_index / fps`, as LeRobot needs, so keep clock times in an extra.

    A kill or a full disk costs no stored episode. After either, a new writer goes on from `len(writer)`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        fps: int,
        features: Mapping[str, Mapping[str, Any]],
        extras: Mapping[str, Mapping[str, Any]] | None = None,
        facts: Mapping[str, Any] | None = None,
        robot_type: str | None = None,
        codec: str = "h264",
    ) -> None:
        self._schema = checked_schema(fps, features, extras or {}, robot_type, codec)
        self._store = Store(Path(path), self._schema, _facts(facts))
        self._backlog = Backlog(self._store)
        self._open: set[EpisodeWriter] = set()
        self._closed = False

    def __len__(self) -> int:
        """How many episodes are safely stored."""
        return self._backlog.stored

    def __bool__(self) -> bool:
        return True

    def episode(self, task: str) -> EpisodeWriter:
        """Begin one. Several may be open at once, and each gets its index when it is finished."""
        if self._closed:
            raise UsageError("the dataset's writer is closed")
        self._backlog.raise_failure()
        return EpisodeWriter(self, _text(task, "the task"))

    def flush(self) -> None:
        """Wait until every finished episode is safely stored."""
        self._backlog.flush()

    def close(self) -> None:
        """Store the finished episodes, discard the open ones, and make the quantiles exact."""
        if self._closed:
            return
        self._closed = True
        try:
            for episode in list(self._open):
                episode.discard()
        finally:
            self._backlog.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class EpisodeWriter:
    """An open episode. As a context manager it is finished at the end, or discarded after an exception."""

    def __init__(self, writer: DatasetWriter, task: str) -> None:
        schema = writer._schema
        self._open, self._backlog, self._task = writer._open, writer._backlog, task
        self._features = schema.features | schema.extras
        self._tasks: list[str] = []
        self._columns: dict[str, Any] = {
            name: bytearray() if feature.is_number else []
            for name, feature in self._features.items()
            if not feature.is_camera
        }
        self._videos = writer._store.encoders()
        self._torn = False
        self._open.add(self)

    def __len__(self) -> int:
        return len(self._tasks)

    def __bool__(self) -> bool:
        return True

    def add(self, row: Mapping[str, Any], *, task: str | None = None) -> None:
        """One tick: a value for each feature and extra, which is copied. `task` holds from this tick on."""
        self._check_names(row)
        self._append({name: _checked(row[name], f, ()) for name, f in self._features.items()}, 1, task)

    def extend(self, rows: Mapping[str, Any], *, task: str | None = None) -> None:
        """Several ticks: as `add`, with a first axis for time."""
        self._check_names(rows)
        first = next(iter(self._features))
        if isinstance(rows[first], str) or not hasattr(rows[first], "__len__"):
            raise UsageError(f"{first} needs a row for each tick; `add` takes a single tick")
        ticks = len(rows[first])
        self._append(
            {name: _checked(rows[name], f, (ticks,)) for name, f in self._features.items()}, ticks, task
        )

    def finish(self, facts: Mapping[str, Any] | None = None, *, wait: bool = True) -> int:
        """Store it with `facts`, any JSON, and return its index. On return it outlasts a kill.

        Without `wait` that happens about a second later, or at the writer's `flush`.
        """
        self._check_usable()
        if not self._tasks:
            raise UsageError("an episode needs at least one tick; discard it instead")
        columns = {name: _as_array(held, self._features[name]) for name, held in self._columns.items()}
        finished = FinishedEpisode(columns, self._tasks, self._videos, _facts(facts))
        self._open.remove(self)
        for video in self._videos.values():
            video.end()
        index = self._backlog.add(finished)
        if wait:
            self._backlog.flush(index + 1)
        return index

    def discard(self) -> None:
        """Leave no trace of it. Does nothing once it is finished or discarded."""
        if self in self._open:
            self._open.remove(self)
            for video in self._videos.values():
                video.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if error is None and self in self._open:
                self.finish()
        finally:
            self.discard()

    def _check_usable(self) -> None:
        if self not in self._open:
            raise UsageError("the episode is already finished or discarded")
        self._backlog.raise_failure()
        if self._torn:
            raise UsageError("an error left a tick of this episode half written; discard the episode")

    def _check_names(self, row: Mapping[str, Any]) -> None:
        self._check_usable()
        if row.keys() != self._features.keys():
            for name in row.keys() - self._features.keys():
                raise UsageError(
                    f"{name!r} is no feature of the dataset{did_you_mean(str(name), self._features)}"
                )
            raise UsageError(f"the row lacks {', '.join(name for name in self._features if name not in row)}")

    def _append(self, values: dict[str, Any], ticks: int, task: str | None) -> None:
        if task is not None:
            self._task = _text(task, "the task")
        self._torn = True
        for name, held in self._columns.items():
            held += values[name] if isinstance(held, list) else values[name].tobytes()
        for tick in range(ticks if self._videos else 0):
            for name, video in self._videos.items():
                video.add(values[name] if values[name].ndim == 3 else values[name][tick], copy=True)
        self._tasks += [self._task] * ticks
        self._torn = False


def _as_array(held: Any, feature: Feature) -> np.ndarray:
    if feature.is_number:
        return np.frombuffer(held, feature.dtype).reshape(-1, *feature.shape)
    return np.array(held, object)


def _checked(value: Any, feature: Feature, ticks: tuple[int, ...]) -> Any:
    """An array of the feature's dtype, or a list of texts. Only rounding to a shorter float may change it."""
    name = feature.name
    if feature.dtype == "string":
        texts = value if ticks else [value]
        if ticks and (
            isinstance(texts, str) or not isinstance(texts, Sequence | np.ndarray) or len(texts) != ticks[0]
        ):
            raise UsageError(f"{name} needs a list of {ticks[0]} texts")
        return [_text(text, name) for text in texts]
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise UsageError(f"{name} is no array: {error}") from None
    if array.shape != ticks + feature.shape and not (feature.shape == (1,) and array.shape == ticks):
        raise UsageError(f"{name} has shape {array.shape}, and must have {ticks + feature.shape}")
    if feature.is_camera:
        if array.dtype != np.uint8:
            raise UsageError(f"{name} is a camera and takes uint8 RGB, not {array.dtype}")
        return array
    if array.dtype == feature.dtype:
        return array
    if array.dtype.kind in "biuf":
        if feature.dtype.startswith("float"):
            return array.astype(feature.dtype)
        with np.errstate(invalid="ignore"):
            if np.array_equal(cast := array.astype(feature.dtype), array):
                return cast
    raise UsageError(f"{name} is {feature.dtype}, which can't hold these {array.dtype} values")


def _text(text: Any, what: str) -> str:
    if not isinstance(text, str):
        raise UsageError(f"{what} must be text, not {type(text).__name__}")
    return text.encode(errors="backslashreplace").decode()  # Parquet refuses a lone surrogate


def _facts(facts: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(facts, Mapping | None):
        raise UsageError(f"facts must be a mapping, not {type(facts).__name__}")
    return jsonable(facts or {}, nan_as_text=True)


def checked_schema(fps: Any, features: Any, extras: Any, robot_type: str | None, codec: str) -> Schema:
    if isinstance(fps, bool) or fps not in range(1, MAX_FPS + 1):
        raise UsageError(f"fps must be a whole number from 1 to {MAX_FPS}, as LeRobot needs, not {fps!r}")
    if codec not in CODECS:
        raise UsageError(f"codec must be {' or '.join(CODECS)}, not {codec!r}")
    try:
        robot = None if robot_type is None else _text(robot_type, "robot_type")
        schema = Schema(int(fps), parse_features(features), parse_features(extras), robot, codec)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if not schema.features:
        raise UsageError("a dataset needs at least one feature")
    for name, feature in schema.extras.items():
        if name in schema.features or feature.is_camera:
            raise UsageError(f"extra {name!r} can be neither a camera nor a feature too")
    for name, feature in (schema.features | schema.extras).items():
        _check_feature(feature, (features if name in features else extras)[name], codec)
    return schema


def _check_feature(feature: Feature, description: Mapping[str, Any], codec: str) -> None:
    name = feature.name
    if name in (*BOOKKEEPING, "task", "") or "/" in name or not name.isprintable():
        raise UsageError(
            f"{name!r} can't name a feature: LeRobot keeps task, {', '.join(BOOKKEEPING)} and '/'"
        )
    if feature.dtype == "video":
        if not _CAMERA_NAME.fullmatch(name):
            raise UsageError(f"camera {name!r} needs a name of letters, digits, spaces and . _ -")
        if feature.shape[2] != 3 or tuple(description["shape"]) != feature.shape:
            raise UsageError(f"camera {name!r} needs the shape [height, width, 3]")
        if codec == "av1" and (pixel_format(feature) != "yuv420p" or min(feature.shape[:2]) < 64):
            raise UsageError(f"camera {name!r}: av1 needs even sides of 64 or more; h264 takes any")
    elif not feature.is_number and (feature.dtype, feature.shape) != ("string", (1,)):
        raise UsageError(f"feature {name!r} must be of a numpy dtype such as float32, one string, or video")
    elif description.get("names") and feature.names is None:
        raise UsageError(f"feature {name!r} needs one name for each of its parts, or none")

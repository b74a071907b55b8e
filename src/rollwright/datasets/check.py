"""Reads all of a dataset, and names each fault."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rollwright.datasets import stuck
from rollwright.datasets.columns import ACTION, FRAME_LATE, LATE, REWARD, STATE
from rollwright.datasets.features import BOOKKEEPING, Feature
from rollwright.datasets.folder import DATA, INFO, STATS, DatasetError, fill
from rollwright.datasets.metadata import EpisodeEntry
from rollwright.datasets.reader import Source
from rollwright.datasets.statistics import Moments, as_matrix, in_blocks

EPISODE_STATS = "meta/episodes_stats.jsonl"
_TOLERANCE = 1e-3  # of a part's range; LeRobot sums in float32
_MOMENTS = ("min", "max", "mean", "std")


class Check:
    """After `run`, `faults` has the details of each kind found. `notes` are worth knowing, and no faults."""

    def __init__(self, source: Source) -> None:
        self.faults: dict[str, dict[str, None]] = {}  # each an ordered set
        self.notes: list[str] = []
        self._source, self._metadata = source, source.metadata
        self._fps = source.metadata.info.fps
        self._columns = [name for name, feature in source.features.items() if not feature.is_camera]
        self._moments: dict[str, Moments] = {}
        self._episodes_read: dict[str, int] = {}
        self._unrewarded = 0
        self._late: Counter[str] = Counter()  # rows, by the extra that marks them

    def run(self) -> Check:
        self._totals()
        episode_stats = self._episode_stats()
        first_row = 0
        for entry in self._metadata.episodes:
            columns = self._read(entry)
            self._numbering(entry, columns, first_row)
            self._values(entry, columns, episode_stats)
            first_row += entry.length
        for name, count in (+self._late).items():
            what = "came late" if name == LATE else f"have a late or repeated {name.removeprefix(FRAME_LATE)}"
            self.notes.append(f"{count:,} of {first_row:,} rows {what}")
        if self._unrewarded:
            self.notes.append(f"{self._unrewarded} episodes have missing rewards, which are NaN in {REWARD}")
        self._dataset_stats(required=episode_stats is None)
        for entry in self._metadata.episodes:  # again, now that each joint's range is known
            self._motion(entry)
        return self

    def _fault(self, kind: str, detail: str) -> None:
        self.faults.setdefault(kind, {})[detail] = None

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except DatasetError as error:
            self._fault(error.kind, error.detail)

    def _totals(self) -> None:
        metadata, folder = self._metadata, self._source.folder
        found = {
            "episodes": len(metadata.episodes),
            "frames": sum(entry.length for entry in metadata.episodes),
            "tasks": len(metadata.tasks),
        }
        for what, count in found.items():
            if (total := getattr(metadata.info, f"total_{what}")) not in (None, count):
                self._fault("counts disagree", f"{INFO} has total_{what} {total}, and meta/ lists {count}")
        for position, entry in enumerate(metadata.episodes):
            if entry.index != position:
                self._fault("counts disagree", f"episode {entry.index} stands where {position} should")
                break
        listed = {folder.root / entry.file for entry in metadata.episodes}
        strays = sorted(set(folder.root.glob("data/*/[!.]*.parquet")) - listed)
        numbers = (divmod(len(listed) + n, metadata.info.chunks_size) for n in range(len(strays) or 1))
        following = [folder.root / fill(DATA, chunk_index=chunk, file_index=file) for chunk, file in numbers]
        if metadata.own is not None and strays == following and "counts disagree" not in self.faults:
            self.notes.append(
                "a writer is at work, or was stopped while it stored an episode that is left out"
            )
            return
        for path in strays:
            self._fault("counts disagree", f"{path.relative_to(folder.root)} belongs to no episode")

    def _read(self, entry: EpisodeEntry) -> dict[str, np.ndarray]:
        with self._noting():
            self._source.load(entry, self._columns)
        columns = {}
        for name in self._columns:
            with self._noting():
                columns[name] = self._source.rows(entry, name)
        return columns

    def _numbering(self, entry: EpisodeEntry, columns: dict[str, np.ndarray], first_row: int) -> None:
        if not entry.length:
            self._fault("counts disagree", f"episode {entry.index} has no rows")
        if entry.span not in ((None, None), (first_row, first_row + entry.length)):
            rows = f"rows {entry.span[0]} to {entry.span[1]}, not {first_row} to {first_row + entry.length}"
            self._fault("counts disagree", f"meta/episodes puts episode {entry.index} at {rows}")
        if not entry.length or not columns.keys() >= BOOKKEEPING.keys():
            return
        ticks = np.arange(entry.length)
        for name, expected in [
            ("frame_index", ticks),
            ("index", first_row + ticks),
            ("episode_index", entry.index),
        ]:
            if np.any(columns[name] != expected):
                self._fault("counts disagree", f"episode {entry.index} has a wrong {name}")
        if np.any(np.abs(columns["timestamp"] * self._fps - ticks) > 0.5):
            self._fault(
                "counts disagree", f"the timestamps of episode {entry.index} are not at {self._fps:g} fps"
            )
        with self._noting():
            self._source.tasks(entry)

    def _values(
        self, entry: EpisodeEntry, columns: dict[str, np.ndarray], stats: dict[int, Any] | None
    ) -> None:
        if stats is not None and entry.index not in stats:
            self._fault("stale statistics", f"{EPISODE_STATS} lacks episode {entry.index}")
        facts = {}
        with self._noting():
            facts = self._source.own_line(entry).get("facts", {})
        for name, rows in columns.items():
            if "line" in facts and (name == LATE or name.startswith(FRAME_LATE)):
                self._late[name] += int(rows.sum())
            feature = self._metadata.features.get(name)  # in an extra, NaN may mean that nothing was measured
            if feature is None or not feature.is_number or not len(rows):
                continue
            if len(bad := np.flatnonzero(~np.isfinite(rows).reshape(len(rows), -1).all(axis=1))):
                where = f"{len(bad)} of {len(rows)} rows of episode {entry.index}, first in row {bad[0]}"
                if name == REWARD and "line" in facts and not np.isinf(rows).any():
                    self._unrewarded += 1  # a recording's way to say that a reward is missing
                else:
                    self._fault("NaN", f"{name} is NaN or infinite in {where}")
            _add(self._moments.setdefault(name, Moments(feature.shape[-1])), rows, feature)
            self._episodes_read[name] = self._episodes_read.get(name, 0) + 1
            if stats is not None and entry.index in stats and name not in BOOKKEEPING:
                moments = _add(Moments(feature.shape[-1]), rows, feature)
                self._compare(stats[entry.index], feature, moments, f"{EPISODE_STATS}, episode {entry.index}")

    def _episode_stats(self) -> dict[int, Any] | None:
        """v2.1 keeps its statistics by episode."""
        if self._metadata.info.codebase_version == "v2.1" and self._metadata.episodes:
            with self._noting():
                try:
                    return {
                        line["episode_index"]: line["stats"]
                        for line in self._source.folder.json_lines(EPISODE_STATS)
                    }
                except (KeyError, TypeError):
                    self._fault("bad metadata", f"{EPISODE_STATS} has a line without episode_index and stats")
        return None

    def _dataset_stats(self, *, required: bool) -> None:
        metadata = self._metadata
        required &= metadata.info.codebase_version != "v2.1"
        # Of a writer that was stopped, the statistics may already count the episode that is left out.
        if not metadata.episodes or metadata.unfinished or not (required or self._source.folder.has(STATS)):
            return
        with self._noting():
            stats = self._source.folder.json(STATS)
            for name, moments in self._moments.items():
                if name not in BOOKKEEPING and self._episodes_read[name] == len(metadata.episodes):
                    self._compare(stats, metadata.features[name], moments, STATS)
            if isinstance(stats, dict) and isinstance(stats.get(ACTION), dict) and "q01" not in stats[ACTION]:
                self.notes.append(f"{STATS} has no quantiles, which some of LeRobot's policies need")

    def _compare(self, stats: Any, feature: Feature, moments: Moments, where: str) -> None:
        true = moments.stats()
        try:
            stored = {key: np.array(stats[feature.name][key], float) for key in _MOMENTS}
            if len(feature.shape) > 1 and stored["mean"].shape in (feature.shape, (1, 1, 1)):
                return  # one for each element, as older LeRobot had it, or one for all, as for a camera
            stored = {key: value.reshape(true[key].shape) for key, value in stored.items()}
        except (KeyError, TypeError, ValueError, OverflowError):
            self._fault("stale statistics", f"{where}: none that fit {feature.name}")
            return
        size = np.fmax(np.abs(true["min"]), np.abs(true["max"]))
        for key in _MOMENTS:
            # A deviation from float32 sums of squares keeps only half of the digits.
            slack = _TOLERANCE * (true["max"] - true["min"]) + size * (5e-3 if key == "std" else 1e-4) + 1e-9
            off = np.flatnonzero(~(np.abs(stored[key] - true[key]) <= slack) & np.isfinite(true[key]))
            if len(off):
                part = f"{feature.name}[{feature.names[off[0]] if feature.names else off[0]}]"
                values = f"{stored[key][off[0]]:.6g}, and the rows give {true[key][off[0]]:.6g}"
                self._fault("stale statistics", f"{where}: the {key} of {part} is {values}")
                return

    def _motion(self, entry: EpisodeEntry) -> None:
        features = self._metadata.features
        measured, targets = self._vector(entry, STATE), self._vector(entry, ACTION)
        if measured is not None and targets is not None:
            joints = stuck.stuck_joints(
                features[STATE], features[ACTION], measured, targets, self._ranges(ACTION), self._fps
            )
            for joint, stretch in joints:
                self._fault("stuck joint", f"{joint} {_still(entry, stretch)}, while its target moves")
        for camera in (feature for feature in features.values() if feature.is_camera):
            with self._noting():
                for stretch in stuck.still_stretches(self._source.frames(entry, camera)):
                    if not stuck.is_long(stretch, entry.length, self._fps):
                        continue
                    if measured is None:
                        is_stuck = stretch.stop - stretch.start == entry.length
                    else:
                        is_stuck = bool(stuck.moved(measured[stretch], self._ranges(STATE)).any())
                    if is_stuck:
                        self._fault("stuck camera", f"{camera.name} {_still(entry, stretch)}")

    def _vector(self, entry: EpisodeEntry, name: str) -> np.ndarray | None:
        if name in self._moments and len(self._metadata.features[name].shape) == 1 and entry.length:
            with self._noting():
                return as_matrix(self._source.rows(entry, name), self._metadata.features[name])
        return None

    def _ranges(self, name: str) -> np.ndarray:
        return self._moments[name].max - self._moments[name].min


def _add(moments: Moments, rows: np.ndarray, feature: Feature) -> Moments:
    for matrix in in_blocks(rows, feature):
        moments.add(matrix)
    return moments


def _still(entry: EpisodeEntry, stretch: slice) -> str:
    return f"doesn't change in rows {stretch.start} to {stretch.stop - 1} of episode {entry.index}"

"""A run's dataset, kept in step with its episodes.jsonl.

An episode is stored first, with its line among its facts, and the line is appended only then. So no line
names an episode that a kill can take, and `restore_lines` appends those that a kill kept from the file.
"""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Mapping
from typing import Any

from rollwright.datasets.backlog import Backlog
from rollwright.datasets.columns import REWARD, SUCCESS, TIME, TRUNCATED
from rollwright.datasets.encoding import Encoder
from rollwright.datasets.folder import INFO
from rollwright.datasets.reader import Dataset
from rollwright.datasets.store import FinishedEpisode, Store
from rollwright.datasets.writer import checked_schema
from rollwright.errors import RollwrightError
from rollwright.jsonable import jsonable
from rollwright.recording.layout import RecordingLayout
from rollwright.recording.rows import EpisodeRows
from rollwright.results.folder import RunFolder, is_void

_log = logging.getLogger(__name__)
_LONG_S = 1.0  # an episode that took longer is stored at once; shorter ones share their files
_WAIT_S = 0.8  # the longest that a robot's next episode waits for the last to be stored


def task_succeeded(line: Mapping[str, Any]) -> bool | None:
    """The task's outcome, whoever acted."""
    return line.get("assisted_success") or line["success"]


def restore_lines(folder: RunFolder) -> None:
    """Append the lines of the episodes that were stored just before a kill."""
    lines = folder.read_lines()
    named = max((line.get("dataset_episode", -1) for line in lines), default=-1) + 1
    dataset = Dataset(folder.dataset) if (folder.dataset / INFO).exists() else ()
    if named > len(dataset):
        raise RollwrightError(
            f"{folder.episodes} names {named} recorded episodes, and {folder.dataset} holds {len(dataset)}; "
            "restore the dataset, or delete the run's folder to run it anew"
        )
    known = {None, *(line["index"] for line in lines if not is_void(line))}
    later = ({**dataset[n].facts["line"], "dataset_episode": n} for n in range(named, len(dataset)))
    if lost := [line for line in later if line["index"] not in known]:
        folder.append_episode(*lost)


class Recording:
    """Holds the dataset until `close`. `chunk` frames at a time must never wait for their encoder."""

    def __init__(
        self, folder: RunFolder, layout: RecordingLayout, facts: Mapping[str, Any], chunk: int | None
    ) -> None:
        self.layout, self._folder, self._burst = layout, folder, chunk or 1
        if layout.fps != layout.rate_hz:
            _log.warning(
                f"LeRobot needs a whole fps from 1 to 1,000, so the dataset says {layout.fps} for this env's "
                f"{layout.rate_hz:g} Hz. It still has a row for each tick, and the true rate as `rate_hz`"
            )
        schema = checked_schema(layout.fps, layout.features, layout.extras, None, "h264")
        self._store = Store(folder.dataset, schema, jsonable({**layout.facts, **facts}))
        self._backlog = Backlog(self._store)
        self._lines: deque[tuple[int, Mapping[str, Any]]] = deque()  # each after so many stored episodes

    def training_facts(self) -> list[dict[str, Any]]:
        """The `step` and `slot` of each training episode that earlier attempts stored."""
        facts = (episode.facts for episode in Dataset(self._folder.dataset))
        return [{key: one[key] for key in ("step", "slot")} for one in facts if one["phase"] == "training"]

    def encoders(self) -> dict[str, Encoder]:
        return self._store.encoders(burst=self._burst)

    def add(self, rows: EpisodeRows, facts: dict[str, Any]) -> int:
        """Begin to store an episode that has rows, and return its index. `facts` hold its `line`."""
        columns, tasks = rows.columns()
        line = facts["line"]
        self.layout.complete(columns, not line["terminated"], bool(task_succeeded(line)))
        if rows.final_observation is not None:
            facts["final_observation"] = rows.final_observation
        took_s = columns[TIME].item(-1) - columns[TIME].item(0)
        return self._backlog.add(FinishedEpisode(columns, tasks, rows.videos, facts), hurry=took_s > _LONG_S)

    def amend(self, index: int, line: Mapping[str, Any], withdrawn: bool) -> None:
        """Give a stored episode its corrected line. `withdrawn`: it would not have been kept with that."""
        self.flush()
        stored = Dataset(self._folder.dataset)[index]
        last_row: dict[str, Any] = {SUCCESS: bool(task_succeeded(line)), TRUNCATED: not line["terminated"]}
        if line["reward"] is not None and not stored[REWARD][:-1].any():  # as where the verdict is the reward
            last_row[REWARD] = line["reward"]
        elif is_void(line):
            last_row[REWARD] = math.nan
        self._store.amend(index, last_row, {"line": line, "withdrawn": withdrawn})

    def append_line(self, line: Mapping[str, Any], wait: bool) -> None:
        """It goes to episodes.jsonl once all that was added so far is stored."""
        self._lines.append((self._backlog.accepted, line))
        if wait:
            self._backlog.flush(timeout_s=_WAIT_S)
        self.catch_up()

    def catch_up(self) -> None:
        """Append the lines that are due, and raise the error that has stopped the storing, if one has."""
        lines, stored = self._lines, self._backlog.stored
        if lines and lines[0][0] <= stored:
            due = [lines.popleft()[1] for _ in range(sum(after <= stored for after, _ in lines))]
            try:
                self._folder.append_episode(*due)
            except BaseException:
                lines.clear()  # a later line would hide the gap from `restore_lines`
                raise
        self._backlog.raise_failure()

    def flush(self) -> None:
        try:
            self._backlog.flush()
        finally:
            self.catch_up()

    def close(self) -> None:
        self._backlog.close()

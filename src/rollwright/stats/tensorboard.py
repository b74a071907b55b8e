"""Stats as TensorBoard event files."""

from __future__ import annotations

import json
import os
import textwrap
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from rollwright.files import writing
from rollwright.jsonable import jsonable
from rollwright.stats.summary import Aggregation, StatsSummary

if TYPE_CHECKING:
    from rollwright.events.writer import EventWriter


class TensorBoardWriter:
    """Writes each category into `folder/<category>`, or with `subfolders=False` into `folder` itself.

    `clear_past_data` first deletes the event files there, and nothing else. `purge_from`, for a resume,
    keeps them and tells readers to drop their points from that step on.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        hidden_keys: Iterable[str] | None = (),
        clear_past_data: bool = False,
        *,
        purge_from: int | None = None,
        subfolders: bool = True,
    ) -> None:
        self._folder = Path(folder).absolute()
        self._hidden = {hidden_keys} if isinstance(hidden_keys, str) else set(hidden_keys or ())
        self._clear_past_data = clear_past_data
        self._purge_from = purge_from
        self._subfolders = subfolders
        self._files: dict[Path, EventWriter] = {}
        self._begun: set[Path] = set()  # one reporter may close a writer that another goes on using
        self._lock = threading.RLock()

    def open(self, category: str) -> None:
        """Start the file now, so that a run which dies before its first report leaves no stale curves."""
        with self._lock:
            self._file_of(category)

    def write_stats(self, category: str, stats: Mapping[str, StatsSummary], step: int) -> None:
        shown = {key: summary for key, summary in stats.items() if key not in self._hidden}
        with self._lock:
            file = self._file_of(category)
            file.add_scalars({key: summary.value for key, summary in shown.items()}, step)
            for key, summary in shown.items():
                if summary.aggregation is Aggregation.HISTOGRAM:
                    file.add_histogram(f"{key}_hist", summary.values, step)  # a tag has only one kind
            file.flush()

    def add_property(self, category: str, name: str, value: Any) -> None:
        if name in self._hidden:
            return
        plain = jsonable(value, nan_as_text=True)
        text = value if isinstance(value, str) else json.dumps(plain, indent=2, ensure_ascii=False)
        with self._lock:
            file = self._file_of(category)
            # Indented, it is a code block, so TensorBoard shows no Markdown or HTML that the text holds.
            file.add_text(name, textwrap.indent(text, "    "), self._purge_from or 0)
            file.flush()

    def close(self) -> None:
        with self._lock:
            while self._files:
                self._files.popitem()[1].close()

    def _file_of(self, category: str) -> EventWriter:
        folder = self._folder
        if self._subfolders:
            if PurePath(category).anchor or ".." in PurePath(category).parts:
                raise ValueError(f"the category {category!r} would name a folder outside {folder}")
            folder /= category
        if folder not in self._files:
            from rollwright.events.writer import EventWriter

            first = folder not in self._begun
            if first and self._clear_past_data:
                _delete_event_files(folder)
            self._files[folder] = EventWriter(folder, purge_from=self._purge_from if first else None)
            self._begun.add(folder)
        return self._files[folder]


def _delete_event_files(folder: Path) -> None:
    from rollwright.events.files import event_files

    with writing(folder):
        for path in event_files(folder):
            # Readers take any name with "tfevents" in it, such as tfevents-notes.txt: too wide for deleting.
            if "out.tfevents." in path.name:
                path.unlink(missing_ok=True)

"""The audit log: one JSON line for each command, approval and change of state.

A line has `format_version`, `time` in UTC, the `event`, and that event's details.
"""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from queue import SimpleQueue

from rollwright.files import FORMAT_VERSION, WriteError
from rollwright.robot.safety.messages import Note


class AuditLog:
    """Writes on a thread of its own, so that a slow or full disk never holds up the robot."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            raise WriteError(path, error) from error
        self.path = path
        self._warn = warn
        self._notes: SimpleQueue[tuple[float, Note] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._write, name="audit", daemon=True)
        self._thread.start()

    def add(self, note: Note) -> None:
        self._notes.put((time.time(), note))

    def close(self) -> None:
        self._notes.put(None)
        self._thread.join(5)

    def _write(self) -> None:
        failing = False
        while (entry := self._notes.get()) is not None:
            when, note = entry
            stamp = datetime.fromtimestamp(when, UTC).isoformat(timespec="milliseconds")
            line = {"format_version": FORMAT_VERSION, "time": stamp, "event": note.event, **note.details}
            try:
                self._file.write(json.dumps(line).encode() + b"\n")
                failing = False
            except OSError as error:
                if not failing:
                    self._warn(f"the audit log has a gap: {WriteError(self.path, error)}")
                failing = True
        self._file.close()

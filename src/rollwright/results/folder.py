"""The folder of one run and seed."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rollwright.files import FORMAT_VERSION, WriteError, write_json, write_whole
from rollwright.results.records import DamagedError, parse_object, read_record, read_stored
from rollwright.timing.summary import TimerStats

STATUSES = ("completed", "failed", "timed_out", "interrupted")
_STRICT = json.JSONEncoder(allow_nan=False)


def is_void(line: Mapping[str, Any]) -> bool:
    """Whether the operator said that this try at an episode is not to count."""
    return line.get("void") is True and "void_reason" in line


def timers_to_json(timers: Mapping[str, TimerStats]) -> dict[str, Any]:
    return {path: timers[path].to_json() for path in sorted(timers)}


def timers_from_json(stored: Any, source: Path) -> dict[str, TimerStats]:
    try:
        return {path: TimerStats.from_json(fields) for path, fields in stored.items()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(source, f"its timers are not valid ({error})") from error


class RunFolder:
    """`DIR/runs/<run>/seed-<n>`. Making one touches nothing on disk."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.checkpoint = self.path / "checkpoint"
        self.videos = self.path / "videos"
        self.dataset = self.path / "dataset"
        self.log = self.path / "log.txt"
        self.episodes = self.path / "episodes.jsonl"
        self.timings = self.path / "timings.json"
        self.bookmark = self.path / "resume.json"  # only while an evaluation is unfinished
        self.inputs = self.path / "inputs.json"  # only where the run names files of the user's
        self.result = self.path / "result.json"
        self._episodes_repaired = False

    def __repr__(self) -> str:
        return f"RunFolder({str(self.path)!r})"

    @classmethod
    def of(cls, experiment: Path, name: str, seed: int) -> RunFolder:
        return cls(experiment / "runs" / name / f"seed-{seed}")

    def append_episode(self, *records: Mapping[str, Any]) -> None:
        """Add a line for each. On a full disk the file is left as it was."""
        lines = "".join([_STRICT.encode(record) + "\n" for record in records]).encode()
        size = None
        try:
            if not self._episodes_repaired:
                self._repair_episodes()
            with self.episodes.open("ab") as file:
                size = file.tell()
                file.write(lines)
        except OSError as error:
            if size is not None:
                with contextlib.suppress(OSError):  # the next append repairs what this can't
                    os.truncate(self.episodes, size)
            self._episodes_repaired = False
            raise WriteError(self.episodes, error) from error

    def replace_episodes(self, change: Callable[[dict[str, Any]], Mapping[str, Any]]) -> None:
        """Pass each line through `change`. A kill leaves all the old lines, or all the new."""
        write_whole(self.episodes, "".join(_STRICT.encode(change(line)) + "\n" for line in self.read_lines()))

    def read_episodes(self) -> list[dict[str, Any]]:
        """Those that count, in the order they ended."""
        return [line for line in self.read_lines() if not is_void(line)]

    def read_voids(self) -> list[dict[str, Any]]:
        return list(filter(is_void, self.read_lines()))

    def read_lines(self) -> list[dict[str, Any]]:
        """All of episodes.jsonl, without a last line that a kill cut short."""
        lines = _whole_lines(read_stored(self.episodes) or b"").split(b"\n")
        source = str(self.episodes)
        return [parse_object(line, f"{source}:{n}") for n, line in enumerate(lines, 1) if line.strip()]

    def write_timings(self, snapshot: Mapping[str, TimerStats]) -> None:
        write_json(self.timings, {"format_version": FORMAT_VERSION, "timers": timers_to_json(snapshot)})

    def read_timings(self) -> dict[str, TimerStats]:
        """The stored timers by path; empty where none were written."""
        record = read_record(self.timings)
        return {} if record is None else timers_from_json(record.get("timers"), self.timings)

    def write_result(self, result: Mapping[str, Any]) -> None:
        write_json(self.result, {"format_version": FORMAT_VERSION, **result})
        if result["status"] == "completed":
            self.bookmark.unlink(missing_ok=True)

    def read_result(self) -> dict[str, Any] | None:
        """The content of result.json; None for a run that has not started."""
        result = read_record(self.result)
        if result is None:
            return None
        if result.get("status") not in STATUSES:
            raise DamagedError(self.result, f"status must be one of {', '.join(STATUSES)}")
        if not isinstance(result.get("metrics"), dict):
            raise DamagedError(self.result, "it has no metrics")
        return result

    def _repair_episodes(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        stored = read_stored(self.episodes) or b""
        whole = _whole_lines(stored)
        if len(whole) < len(stored):
            os.truncate(self.episodes, len(whole))
        elif whole and not whole.endswith(b"\n"):
            with self.episodes.open("ab") as file:
                file.write(b"\n")
        self._episodes_repaired = True


def _whole_lines(data: bytes) -> bytes:
    """Drop a last line without a newline, unless it lacks nothing else."""
    end = data.rfind(b"\n") + 1
    try:
        parse_object(data[end:], "")
    except DamagedError:
        return data[:end]
    return data

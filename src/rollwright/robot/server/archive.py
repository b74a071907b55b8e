"""The frames sent to a reward model, saved on the server with the task and the scores that came back."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import BoundedSemaphore
from typing import Any

import numpy as np

from rollwright.errors import RollwrightError
from rollwright.files import WriteError, write_whole
from rollwright.recording.frame_folders import append_line, next_episode, png


class FrameArchive:
    """A new folder for each episode, beside the earlier ones. A failure to write warns, and stops nothing.

    `episode-00001/` holds `chunk-0001-frame-000.png` and the like, and a `log.jsonl` with each chunk's task
    and files, and each status that the client pushed.
    """

    def __init__(self, root: Path, warn: Callable[[str], None]) -> None:
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WriteError(root, error) from error
        self._root = root
        self._warn = warn
        self._writer = ThreadPoolExecutor(1, "archive")
        self._room = BoundedSemaphore(16)  # chunks in memory; a slow disk then slows replies, never a tick
        self._folder: Path | None = None
        self._chunk = 0

    def add_frames(self, frames: Sequence[np.ndarray], task: str, starts_episode: bool) -> None:
        """Chunk 0 is the frame from the reset."""
        self._submit(self._write_frames, [frame.copy() for frame in frames], task, starts_episode)

    def add_status(self, values: Mapping[str, float], text: str) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        self._submit(lambda: self._append({"after_chunk": self._chunk, "values": finite, "text": text}))

    def close(self) -> None:
        self._writer.shutdown()

    def _submit(self, write: Callable[..., None], *arguments: Any) -> None:
        def guarded() -> None:
            try:
                write(*arguments)
            except (OSError, RollwrightError) as error:
                self._warn(f"frames were not saved: {error}")
            finally:
                self._room.release()

        self._room.acquire()
        self._writer.submit(guarded)

    def _write_frames(self, frames: Sequence[np.ndarray], task: str, starts_episode: bool) -> None:
        self._chunk = 0 if starts_episode else self._chunk + 1
        if starts_episode or self._folder is None:
            self._folder = None  # should the next line fail, nothing may land in the last episode's folder
            self._folder = self._new_folder()
        names = [f"chunk-{self._chunk:04}-frame-{index:03}.png" for index in range(len(frames))]
        for name, frame in zip(names, frames, strict=True):
            write_whole(self._folder / name, png(frame, "robot"))
        self._append({"chunk": self._chunk, "task": task, "frames": names})

    def _new_folder(self) -> Path:
        counter = itertools.count(next_episode(self._root, 1))
        while True:
            folder = self._root / f"episode-{next(counter):05}"
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                return folder

    def _append(self, record: dict[str, Any]) -> None:
        if self._folder is not None:
            append_line(self._folder / "log.jsonl", {"time": time.time(), **record})

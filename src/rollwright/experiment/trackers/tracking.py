"""The command's side: start a process for each tracker, pass its warnings on, and wait for it at the end."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from rollwright.experiment.trackers.spec import TrackerSpec
from rollwright.results.experiment import PLAN_FILE

FOLDER = "trackers"
_POLL_S = 0.05
_QUIET_S = 10.0  # of waiting, before the user is told what for


class Tracking:
    """Around an experiment's work. Nothing in it raises, or waits before the work is done.

    `keys` are the runs to follow, or None for all. `stop_level` tells how often the user has asked to stop.
    """

    def __init__(
        self,
        specs: Sequence[TrackerSpec],
        path: Path,
        keys: Sequence[str] | None,
        import_paths: Sequence[str],
        tell: Callable[[str], None],
        stop_level: Callable[[], int],
    ) -> None:
        self._path, self._tell, self._stop_level = path.absolute(), tell, stop_level
        self._specs = {spec.folder_name: spec for spec in specs}
        self._request = {"path": str(self._path), "keys": keys, "import_paths": list(import_paths)}
        self._processes: list[_Process] = []

    def __enter__(self) -> Self:
        for name, spec in self._specs.items():
            try:
                self._processes.append(_Process(spec, self._path / FOLDER / name, self._request, self._tell))
            except OSError as error:
                self._tell(f"warning: tracker {spec.label} could not start: {error}")
        return self

    def poll(self) -> None:
        for process in self._processes:
            process.listen()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        is_kept = (self._path / PLAN_FILE).exists()  # a folder whose runs were all refused is taken back
        try:
            if is_kept and (kind is None or issubclass(kind, Exception)):
                self._wait()
        finally:
            for process in self._processes:
                process.kill()
            if self._specs and not is_kept:
                shutil.rmtree(self._path / FOLDER, ignore_errors=True)

    def _wait(self) -> None:
        waiting = list(self._processes)
        level = min(self._stop_level(), 1)
        tell_at = time.monotonic() + _QUIET_S
        for process in waiting:
            process.ask_to_finish()
        while waiting := [process for process in waiting if not process.is_over(self._stop_level() > level)]:
            if time.monotonic() > tell_at:
                tell_at = float("inf")
                self._tell(f"waiting for {', '.join(p.spec.label for p in waiting)}; Ctrl+C gives up")
            time.sleep(_POLL_S)


class _Process:
    def __init__(self, spec: TrackerSpec, store: Path, request: dict, tell: Callable[[str], None]) -> None:
        self.spec, self._tell, self._log = spec, tell, store / "log.txt"
        self._heard_at, self._unread = 0.0, b""
        store.mkdir(parents=True, exist_ok=True)
        with self._log.open("ab") as log:
            # In a session of its own, so that Ctrl+C stops the runs and it can still tell how they ended.
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.process"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
                start_new_session=True,
            )
        assert self._child.stdin and self._child.stdout
        self._requests, self._replies = self._child.stdin, self._child.stdout
        os.set_blocking(self._replies.fileno(), False)
        self._send(json.dumps(request | {"spec": spec.model_dump(), "store": str(store)}))

    def listen(self) -> None:
        if received := self._replies.read():
            self._heard_at = time.monotonic()
            *lines, self._unread = (self._unread + received).split(b"\n")
            for line in filter(None, lines):
                self._tell(f"warning: tracker {self.spec.label}: {json.loads(line)}")

    def ask_to_finish(self) -> None:
        self._heard_at = time.monotonic()
        self._send("")

    def is_over(self, gives_up: bool) -> bool:
        exit_code = self._child.poll()
        self.listen()
        is_silent = time.monotonic() > self._heard_at + self.spec.timeout_s
        if exit_code is None and not (gives_up or is_silent):
            return False
        if exit_code != 0:
            what = "failed" if exit_code else "was given up"
            what += f" after {self.spec.timeout_s:g} s of silence" * (is_silent and not exit_code)
            self._tell(
                f"warning: tracker {self.spec.label} {what} (see {self._log}); "
                "the same command with --resume sends what it lacks"
            )
        return True

    def kill(self) -> None:
        if self._child.poll() is None:
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()
        self._replies.close()
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()

    def _send(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # its exit code will tell
            self._requests.write(f"{line}\n".encode())
            self._requests.flush()

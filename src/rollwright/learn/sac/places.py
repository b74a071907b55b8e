"""Where SAC's optimisation runs: between the loop's steps, or in a process of its own."""

from __future__ import annotations

import contextlib
import os
import queue
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollwright.connectors.connector import State
from rollwright.envs.subprocess.link import Link
from rollwright.errors import RollwrightError, UsageError
from rollwright.learn.sac.segments import Segment
from rollwright.learn.sac.spec import SacSpec
from rollwright.policies.saved import Checkpoint

if TYPE_CHECKING:
    from rollwright.learn.sac.optimization import Optimization

_UPDATES_A_TELLING = 100  # not a time, since the draws follow from the count at each call
_WAITING_SEGMENTS = 8  # while loading, so that a dataset is never in memory whole
_LOOK_S = 0.5


@dataclass(frozen=True)
class Progress:
    state: State
    """All of a checkpoint that has changed since the start."""
    losses: dict[str, float] = field(default_factory=dict)
    """Of the updates since the last progress."""
    out_of_reach: float = 0.0
    """After `load`: the share of the hand's ticks that the policy can't repeat."""


def catch_up(optimization: Optimization, haste: float, tell: Callable[[int], None]) -> dict[str, float]:
    """Make the updates that are owed, and `tell` their count as it rises. Returns the last ones' stats."""
    losses: dict[str, float] = {}
    while due := optimization.due(haste):
        losses = optimization.learn(min(due, _UPDATES_A_TELLING))
        tell(optimization.updates)
    return losses


class InProcess:
    def __init__(self, spec: SacSpec, start: Checkpoint, seed: int, folder: Path, device: str) -> None:
        from rollwright.learn.sac.optimization import Optimization

        self._optimization = Optimization(spec, start, seed, folder, device)

    def load(self, segments: Iterable[tuple[Segment, bool]], tell: Callable[[int], None]) -> Progress:
        """Take what was there before, each with whether it is a demonstration, and learn all that is due."""
        for segment, demonstration in segments:
            self._optimization.add(segment, demonstration)
        losses = catch_up(self._optimization, 1, tell)
        return Progress(self._optimization.get_state(), losses, self._optimization.out_of_reach())

    def advance(self, segments: Iterable[Segment]) -> Progress:
        optimization = self._optimization
        for segment in segments:
            optimization.add(segment, False)
        losses = optimization.learn(optimization.due())
        return Progress(optimization.get_state(), losses)

    def close(self) -> None:
        return


class OwnProcess:
    """`advance` never waits: it hands the segments to a thread, and returns the latest that was published."""

    def __init__(self, spec: SacSpec, start: Checkpoint, seed: int, folder: Path, device: str) -> None:
        self._first = {
            "path": sys.path,
            "spec": spec.model_dump(mode="json"),
            "config": start.config.model_dump(mode="json"),
            "state": {name: array for name, array in start.state.items() if not name.startswith("base.")},
            "trained": start.trained,
            "run": [seed, str(folder), device],
        }
        self._outbox: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._latest: Progress | None = None
        self._counts: deque[int] = deque()  # of updates, as the pretraining goes on
        self._fault: Exception | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def load(self, segments: Iterable[tuple[Segment, bool]], tell: Callable[[int], None]) -> Progress:
        """As `InProcess.load`, but it waits only for the pretraining."""
        self._start()
        for segment, demonstration in segments:
            self._outbox.put({"segment": segment.to_arrays(), "demonstration": demonstration})
            self._wait(lambda: self._outbox.qsize() < _WAITING_SEGMENTS)
        self._outbox.put({"loaded": True})
        while self._latest is None:
            self._wait(lambda: self._latest is not None or bool(self._counts))
            while self._counts:
                tell(self._counts.popleft())
        return self.advance(())

    def advance(self, segments: Iterable[Segment]) -> Progress:
        for segment in segments:
            self._outbox.put({"segment": segment.to_arrays(), "demonstration": False})
        with self._changed:
            if self._fault:
                raise self._fault
            assert self._latest is not None
            progress, self._latest = self._latest, Progress(self._latest.state)
        return progress

    def close(self) -> None:
        if process := self._process:
            self._outbox.put(None)
            process.kill()  # it holds nothing that is not stored
            process.communicate()
            self._process = None

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-m", "rollwright.learn.sac.worker", str(theirs.fileno())]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()], env=_environment()
            )
        self._outbox.put(self._first)
        for work in (self._send, self._receive):
            threading.Thread(target=work, args=[Link(ours)], name="learner link", daemon=True).start()

    def _wait(self, ready: Callable[[], bool]) -> None:
        with self._changed:
            while not (self._fault or ready()):
                self._changed.wait(_LOOK_S)
            if self._fault:
                raise self._fault

    def _send(self, link: Link) -> None:
        with contextlib.suppress(OSError):  # `_receive` says what became of it
            while (message := self._outbox.get()) is not None:
                link.send(message)
                with self._changed:
                    self._changed.notify_all()

    def _receive(self, link: Link) -> None:
        with link.socket:
            while not self._fault:
                try:
                    message = link.receive()
                except (EOFError, OSError):
                    message = {"error": "it ended without a word, as when memory runs out"}
                with self._changed:
                    if "state" in message:
                        self._latest = Progress(**message)
                    elif "updates" in message:
                        self._counts.append(message["updates"])
                    elif "fault" in message:
                        self._fault = UsageError(message["fault"])
                    else:
                        self._fault = RollwrightError(f"the learner's process failed: {message['error']}")
                    self._changed.notify_all()


def _environment() -> dict[str, str]:
    """Torch leaves one of the run's cores to the robot's client. numpy's small products get one thread."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    threads = str(max((int(share) if share.isdecimal() else os.cpu_count() or 1) - 1, 1))
    return {**os.environ, "OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": "1"}

"""Starting, asking and ending the processes that hold a run's envs."""

from __future__ import annotations

import contextlib
import itertools
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

from rollwright.data.space_json import space_from_json
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess.link import Link
from rollwright.envs.subprocess.memory import SharedArrays, nameless_file
from rollwright.envs.subprocess.waiting import Waiter
from rollwright.errors import RollwrightError, UsageError

_CLOSE_S = 5.0
_LEAST_START_S = 120.0  # a short limit on steps says nothing about imports


class WorkerError(RollwrightError):
    """A worker raised, died or hung."""


class Worker:
    """One process, and the slots that it steps."""

    def __init__(self, number: int, rows: slice, memory: int, spins: bool) -> None:
        self.number, self.rows = number, rows
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "rollwright.envs.subprocess.worker",
                    str(theirs.fileno()),
                    str(memory),
                ],
                stdin=subprocess.PIPE,
                pass_fds=(theirs.fileno(), memory),
            )
        self.pid = self._process.pid
        self._name = f"env worker {number} (pid {self.pid}, envs {rows.start} to {rows.stop - 1})"
        self._link, self._waiter = Link(ours), Waiter(ours, spins)

    def set_timeout(self, seconds: float) -> None:
        self._link.socket.settimeout(seconds)

    def ask(self, **request: Any) -> None:
        with contextlib.suppress(OSError):  # `answer` says what became of it
            self._link.send(request)

    def signal(self, number: int) -> None:
        try:  # noqa: SIM105 - `suppress` would cost each step a microsecond
            self._link.signal(number)
        except OSError:  # as in `ask`
            pass

    def has_answered(self) -> bool:
        return self._waiter.ready()

    def answer(self) -> Any:
        """A signal or a message."""
        timeout_s = self._link.socket.gettimeout()
        try:
            if not self._waiter.wait(timeout_s):
                raise TimeoutError
            reply = self._link.take()
        except TimeoutError:
            self._process.kill()
            raise WorkerError(
                f"{self._name} hangs: no answer in {timeout_s:g} s (env.worker_timeout_s)"
            ) from None
        except (EOFError, ConnectionError):
            code = self.end(_CLOSE_S)
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise WorkerError(f"{self._name} died: {cause}") from None
        if isinstance(reply, int):
            return reply
        if "fault" in reply:
            fault = UsageError(reply["fault"])
            fault.keys = reply["keys"] and tuple(reply["keys"])
            raise fault
        if "error" in reply:
            raise WorkerError(f"{self._name} raised {reply['error']}")
        return reply

    def hang_up(self) -> None:
        """The worker then closes its envs, even if it was in the middle of a reply."""
        with contextlib.suppress(OSError):  # already closed
            self._link.socket.shutdown(socket.SHUT_RDWR)

    def end(self, patience_s: float) -> int:
        """Wait a little for the process to end by itself, then kill it."""
        try:
            self._process.wait(patience_s)
        except subprocess.TimeoutExpired:
            self._process.kill()
        self._link.socket.close()
        if self._process.stdin:
            self._process.stdin.close()
        return self._process.wait()


class Pool:
    """A worker for the slots between each two `edges`. They make their envs while the caller goes on.

    Slots before the first edge are the caller's. Nobody spins unless there are `cores` for all who step.
    """

    def __init__(self, spec: EnvSpec, edges: Sequence[int], kwarg_seed: int, cores: int) -> None:
        self.workers: list[Worker] = []
        self.start_timeout_s = max(spec.worker_timeout_s, _LEAST_START_S)
        self._spec, self._edges, self._memory = spec, edges, nameless_file()
        count = len(edges) - 1
        try:
            for number, (first, stop) in enumerate(itertools.pairwise(edges)):
                worker = Worker(number, slice(first, stop), self._memory.fileno(), spins=count < cores)
                self.workers.append(worker)
                worker.set_timeout(self.start_timeout_s)
                worker.ask(
                    spec=spec.model_copy(update={"num_envs": stop - first, "workers": 0}).model_dump(
                        mode="json"
                    ),
                    path=sys.path,
                    edges=edges,
                    number=number,
                    kwarg_seed=kwarg_seed + first,
                    spins=count + bool(edges[0]) <= cores,
                )
        except BaseException:
            self.close()
            raise

    def connect(self) -> None:
        """Wait until all have made their envs, and learn what those are like."""
        first, *others = replies = self.answers()
        if any(other["spaces"] != first["spaces"] for other in others):
            raise UsageError("the workers' envs have different spaces")
        self.spaces = space_from_json(first["spaces"][0]), space_from_json(first["spaces"][1])
        self.signature, self.fps = first["signature"], first["fps"]
        self.has_curriculum = any(reply["curriculum"] for reply in replies)
        with self._memory:
            self.shared = SharedArrays(self._memory.fileno(), *self.spaces, self._edges, self._spec.chunk)
        for worker in self.workers:
            worker.set_timeout(self._spec.worker_timeout_s)

    def ask_all(self, **request: Any) -> None:
        for worker in self.workers:
            worker.ask(**request)

    def answers(self) -> list[Any]:
        return [worker.answer() for worker in self.workers]

    def hang_up(self) -> None:
        for worker in self.workers:
            worker.hang_up()

    def close(self, patience_s: float = _CLOSE_S) -> None:
        self.hang_up()
        self._memory.close()
        workers, self.workers = self.workers, []
        deadline = time.monotonic() + patience_s
        for worker in workers:
            worker.end(max(deadline - time.monotonic(), 0))

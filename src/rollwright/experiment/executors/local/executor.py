"""Each run in a process of its own on this machine."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rollwright.experiment.cores import SHARE_VARIABLE
from rollwright.experiment.executors import descendants
from rollwright.experiment.executors.interface import Ended, Event, Report, RunRequest
from rollwright.experiment.executors.local.channel import Channel, wait_for_any
from rollwright.experiment.executors.result import Ending, event_from_json, settle_lost

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass
class _Supervised:
    request: RunRequest
    channel: Channel
    supervisor: int | None = None


class LocalExecutor:
    def __init__(
        self,
        threads: int,
        locks: Sequence[int] = (),
        cwd: Path | None = None,
        import_paths: Sequence[str] = (),
    ) -> None:
        """`threads` is each run's share, unless the user has set one. Runs hold `locks` until they die."""
        share = os.environ.get("OMP_NUM_THREADS", str(threads))
        self._environment = {
            **dict.fromkeys(_THREAD_VARIABLES, share),
            **os.environ,
            SHARE_VARIABLE: str(threads),
        }
        self._locks, self._cwd, self._import_paths = locks, cwd, import_paths
        self._runs: dict[str, _Supervised] = {}
        self._forkserver, self._requests = self._start_forkserver()

    def start(self, request: RunRequest) -> None:
        if self._forkserver.poll() is not None:
            self._requests.close()
            self._forkserver, self._requests = self._start_forkserver()
        ours, theirs = Channel.pair()
        with contextlib.suppress(ConnectionError):  # `poll` sees the channel end
            socket.send_fds(self._requests, [b"+"], [theirs.fileno()])
        theirs.close()
        self._runs[request.key] = _Supervised(request, ours)
        ours.send({"request": request.to_json(), "pid": os.getpid(), "import_paths": self._import_paths})

    def poll(self, timeout_s: float) -> list[Event]:
        wait_for_any([run.channel for run in self._runs.values()], timeout_s)
        return [event for run in list(self._runs.values()) for event in self._events_of(run)]

    def answer(self, report: Report, go_on: bool) -> None:
        if run := self._runs.get(report.key):  # it may have run out of time meanwhile
            run.channel.send({"ticket": report.ticket, "go_on": go_on})

    def stop(self, hurry: bool) -> None:
        for run in self._runs.values():
            run.channel.send({"stop": "hurry" if hurry else "save"})

    def close(self) -> None:
        """Runs that are left end as if the command had been killed."""
        for run in self._runs.values():
            run.channel.hang_up()
        for run in self._runs.values():
            while run.channel.receive(wait=True):
                pass
            run.channel.close()
        self._runs.clear()
        self._requests.close()
        self._forkserver.kill()
        self._forkserver.wait()

    def _events_of(self, run: _Supervised) -> list[Event]:
        events = []
        for message in run.channel.receive():
            if "supervisor" in message:
                run.supervisor = message["supervisor"]
            else:
                events.append(event_from_json(message))
        if events and isinstance(events[-1], Ended):
            run.channel.receive(wait=True)  # until the supervisor has gone, and its locks with it
        elif run.channel.ended:
            if run.supervisor:
                descendants.end_descendants(run.supervisor)
            cause = (
                "the process that watched this run was killed" if run.supervisor else "no process could start"
            )
            events.append(settle_lost(run.request, Ending("failed", cause)))
        else:
            return events
        run.channel.close()
        del self._runs[run.request.key]
        return events

    def _start_forkserver(self) -> tuple[subprocess.Popen, socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = [theirs.fileno(), *self._locks]
            # -u: what Python or C prints reaches the log even if a crash follows. -P: nothing from the cwd.
            command = [sys.executable, "-u", "-P", "-m", f"{__package__}.forkserver", *map(str, descriptors)]
            forkserver = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=self._environment,
                cwd=self._cwd,
                start_new_session=True,
            )
        return forkserver, ours

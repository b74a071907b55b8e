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

from rollwright.experiment.executors import descendants
from rollwright.experiment.executors.interface import Ended, News, Order
from rollwright.experiment.executors.local.channel import Channel, wait_for_any
from rollwright.experiment.executors.result import Ending, news_from_json, settle_lost

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass
class _Kept:
    order: Order
    channel: Channel
    keeper: int | None = None


class LocalExecutor:
    def __init__(self, threads: int, locks: Sequence[int] = (), cwd: Path | None = None) -> None:
        """`threads` is each run's share, unless the user has set one. Runs hold `locks` until they die."""
        share = os.environ.get("OMP_NUM_THREADS", str(threads))
        self._environment = {**dict.fromkeys(_THREAD_VARIABLES, share), **os.environ}
        self._locks, self._cwd = locks, cwd
        self._kept: dict[str, _Kept] = {}
        self._nursery, self._requests = self._start_nursery()

    def start(self, order: Order) -> None:
        if self._nursery.poll() is not None:
            self._requests.close()
            self._nursery, self._requests = self._start_nursery()
        ours, theirs = Channel.pair()
        with contextlib.suppress(ConnectionError):  # `poll` sees the channel end
            socket.send_fds(self._requests, [b"+"], [theirs.fileno()])
        theirs.close()
        self._kept[order.key] = _Kept(order, ours)
        ours.send(order.to_json())

    def poll(self, timeout_s: float) -> list[News]:
        wait_for_any([kept.channel for kept in self._kept.values()], timeout_s)
        return [news for kept in list(self._kept.values()) for news in self._news_of(kept)]

    def stop(self, hurry: bool) -> None:
        for kept in self._kept.values():
            kept.channel.send({"stop": "hurry" if hurry else "save"})

    def close(self) -> None:
        """Runs that are left end as if the command had been killed."""
        for kept in self._kept.values():
            kept.channel.hang_up()
        for kept in self._kept.values():
            while kept.channel.receive(wait=True):
                pass
            kept.channel.close()
        self._kept.clear()
        self._requests.close()
        self._nursery.kill()
        self._nursery.wait()

    def _news_of(self, kept: _Kept) -> list[News]:
        news = []
        for message in kept.channel.receive():
            if "keeper" in message:
                kept.keeper = message["keeper"]
            else:
                news.append(news_from_json(message))
        if news and isinstance(news[-1], Ended):
            kept.channel.receive(wait=True)  # until the keeper has gone, and its locks with it
        elif kept.channel.ended:
            if kept.keeper:
                descendants.end_descendants(kept.keeper)
            cause = (
                "the process that watched this run was killed" if kept.keeper else "no process could start"
            )
            news.append(settle_lost(kept.order, Ending("failed", cause)))
        else:
            return news
        kept.channel.close()
        del self._kept[kept.order.key]
        return news

    def _start_nursery(self) -> tuple[subprocess.Popen, socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = [theirs.fileno(), *self._locks]
            # -u: what Python or C prints reaches the log even if a crash follows. -P: nothing from the cwd.
            command = [sys.executable, "-u", "-P", "-m", f"{__package__}.forkserver", *map(str, descriptors)]
            nursery = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=self._environment,
                cwd=self._cwd,
                start_new_session=True,
            )
        return nursery, ours

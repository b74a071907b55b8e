"""What runs on the cluster: the task that performs one order, and the mailbox that it reports to."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import tempfile
import time
from pathlib import Path
from typing import Any

from rollwright import __version__
from rollwright.errors import RollwrightError
from rollwright.experiment.executors.interface import Ended, Order, Update
from rollwright.experiment.executors.local.channel import Message
from rollwright.experiment.executors.local.executor import LocalExecutor
from rollwright.experiment.executors.ray.file_sync import Change, Mirror, apply_changes
from rollwright.experiment.executors.ray.sources import Sources, shipped_name
from rollwright.experiment.executors.result import news_to_json

Letter = tuple[int, list[Message], list[Change]]
"""The number of a task, its news, and the changes to its run's folder."""

EXCHANGE_S = 0.5
MIRROR_S = 1.0
MIRROR_SHARE = 0.1  # of the time, at most, goes to copying files


class Mailbox:
    """An actor on the command's machine, so that what a node has sent outlives the node."""

    def __init__(self) -> None:
        self._letters: list[Letter] = []
        self._stop: str | None = None

    def post(self, letter: Letter) -> str | None:
        self._letters.append(letter)
        return self._stop

    def fetch(self, stop: str | None) -> list[Letter]:
        self._stop = stop
        letters, self._letters = self._letters, []
        return letters


def perform_on_node(
    number: int, version: str, sent: Message, sources: Sources, own: list[Change], mailbox: Any
) -> None:
    """Perform the order as a local command would, in a scratch folder whose changes are sent home."""
    import ray

    if version != __version__:
        raise RollwrightError(f"a node has Rollwright {__version__}, and this machine has {version}")
    if ray.get(mailbox.post.remote((number, [], []))):
        return  # the command is stopping
    with tempfile.TemporaryDirectory(prefix="rollwright-", ignore_cleanup_errors=True) as scratch:
        order = _unpacked(Order.from_json(sent), Path(scratch), sources, own)
        mirror = Mirror(order.path)
        threads = max(math.floor(order.job.spec.resources.cpus), 1)
        with contextlib.closing(LocalExecutor(threads, cwd=Path(order.job.source_dir))) as executor:
            executor.start(order)
            mirror_at, ended, stop = 0.0, False, None
            while not ended:
                news = executor.poll(EXCHANGE_S)
                ended, start = any(isinstance(item, Ended) for item in news), time.monotonic()
                due = ended or start >= mirror_at
                letter = (number, [news_to_json(item) for item in news], mirror.changes() if due else [])
                asked = ray.get(mailbox.post.remote(letter))
                if order.clearance and any(isinstance(item, Update) and item.on_hardware for item in news):
                    Path(order.clearance).touch()  # if this node is lost now, the run is not started again
                if due:
                    mirror_at = start + max(MIRROR_S, (time.monotonic() - start) / MIRROR_SHARE)
                if asked != stop:
                    stop = asked
                    executor.stop(hurry=asked == "hurry")


def _unpacked(order: Order, scratch: Path, sources: Sources, own: list[Change]) -> Order:
    source_dir = scratch / "sources" / shipped_name(Path(order.job.source_dir))
    source_dir.mkdir(parents=True, exist_ok=True)
    sources.unpack(scratch / "sources")
    apply_changes(scratch, own)
    checkpoint = str(scratch / "checkpoint") if order.job.checkpoint else None
    job = order.job.model_copy(update={"source_dir": str(source_dir), "checkpoint": checkpoint})
    return dataclasses.replace(order, job=job, path=scratch / "run", clearance=str(scratch / "cleared"))

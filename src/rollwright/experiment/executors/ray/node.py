"""What runs on the cluster: the task that performs one request, and the mailbox that it reports to."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from rollwright import __version__
from rollwright.errors import RollwrightError
from rollwright.experiment.executors.interface import Ended, Event, Message, Report, RunRequest, Update
from rollwright.experiment.executors.local.executor import LocalExecutor
from rollwright.experiment.executors.ray.file_sync import Change, Mirror, apply_changes
from rollwright.experiment.executors.ray.sources import Sources, shipped_name
from rollwright.policies.frozen import SHIPPED_ROOT

Letter = tuple[int, list[Event], list[Change]]
"""The number of a task, its events, and the changes to its run's folder."""

EXCHANGE_S = 0.5
AWAITING_ANSWER_S = 0.02
MIRROR_S = 1.0
MIRROR_SHARE = 0.1  # of the time, at most, goes to copying files


class Mailbox:
    """An actor on the command's machine, so that what a node has sent outlives the node."""

    def __init__(self) -> None:
        self._letters: list[Letter] = []
        self._stop: str | None = None
        self._answers: dict[str, bool] = {}

    def answer(self, ticket: str, go_on: bool) -> None:
        self._answers[ticket] = go_on

    def take_answer(self, ticket: str) -> bool | None:
        return self._answers.pop(ticket, None)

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
    """Perform the request as a local command would, in a scratch folder whose changes are sent home."""
    import ray

    if version != __version__:
        raise RollwrightError(f"a node has Rollwright {__version__}, and this machine has {version}")
    if ray.get(mailbox.post.remote((number, [], []))):
        return  # the command is stopping
    with tempfile.TemporaryDirectory(prefix="rollwright-", ignore_cleanup_errors=True) as scratch:
        request = _unpacked(RunRequest.from_json(sent), Path(scratch), sources, own)
        os.environ[SHIPPED_ROOT] = str(Path(scratch, "sources").resolve())
        mirror = Mirror(request.path)
        threads = max(math.floor(request.config.spec.resources.cpus), 1)
        with contextlib.closing(LocalExecutor(threads, cwd=Path(request.config.source_dir))) as executor:
            executor.start(request)
            mirror_at, ended, stop = 0.0, False, None
            report: Report | None = None
            while not ended:
                if report and (go_on := ray.get(mailbox.take_answer.remote(report.ticket))) is not None:
                    executor.answer(report, go_on)
                    report = None
                events = executor.poll(AWAITING_ANSWER_S if report else EXCHANGE_S)
                report = next((event for event in reversed(events) if isinstance(event, Report)), report)
                ended, start = any(isinstance(event, Ended) for event in events), time.monotonic()
                due = ended or start >= mirror_at
                letter = (number, events, mirror.changes() if due else [])
                asked = ray.get(mailbox.post.remote(letter))
                if request.clearance and any(
                    isinstance(event, Update) and event.on_hardware for event in events
                ):
                    Path(request.clearance).touch()  # if this node is lost now, the run is not started again
                if due:
                    mirror_at = start + max(MIRROR_S, (time.monotonic() - start) / MIRROR_SHARE)
                if asked != stop:
                    stop = asked
                    executor.stop(hurry=asked == "hurry")


def _unpacked(request: RunRequest, scratch: Path, sources: Sources, own: list[Change]) -> RunRequest:
    source_dir = scratch / "sources" / shipped_name(Path(request.config.source_dir))
    source_dir.mkdir(parents=True, exist_ok=True)
    sources.unpack(scratch / "sources")
    apply_changes(scratch, own)
    checkpoint = str(scratch / "checkpoint") if request.config.checkpoint else None
    datasets = {name: str(scratch / "datasets" / name) for name in request.config.datasets}
    moved = {"source_dir": str(source_dir), "checkpoint": checkpoint, "datasets": datasets}
    config = request.config.model_copy(update=moved)
    return dataclasses.replace(
        request, config=config, path=scratch / "run", clearance=str(scratch / "cleared")
    )

"""The command's side of `--ray`."""

from __future__ import annotations

import dataclasses
import itertools
import logging
import os
import re
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollwright import __version__
from rollwright.errors import RollwrightError, UsageError
from rollwright.experiment.executors.interface import Ended, Event, Notice, Report, RunRequest, Update
from rollwright.experiment.executors.ray.file_sync import Change, apply_changes, list_files, pack
from rollwright.experiment.executors.ray.node import Letter, Mailbox, perform_on_node
from rollwright.experiment.executors.ray.sources import pack_sources
from rollwright.experiment.executors.result import Ending, PendingResult, settle_lost
from rollwright.experiment.file.plan import Plan
from rollwright.imports import require

MAX_MOVES = 5  # a run that takes down every node it lands on must end somewhere


@dataclass
class _Task:
    request: RunRequest
    ref: Any
    moves: int
    begun: bool = False
    on_hardware: bool | None = None
    """None until the run's env is built."""

    @property
    def may_drive_hardware(self) -> bool:
        if self.on_hardware is None:
            return self.begun and bool(self.request.config.spec.remotes)
        return self.on_hardware


class RayExecutor:
    def __init__(self, address: str, plan: Plan, tell: Callable[[str], None]) -> None:
        _knock(address)
        sources = pack_sources(plan)
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        ray = self._ray = require("ray", "ray")
        try:
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise UsageError(f"--ray {address}: cannot reach the cluster: {error}") from error
        here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
            ray.get_runtime_context().get_node_id(), soft=False
        )
        self._mailbox = ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=here).remote()
        self._function = ray.remote(max_retries=0)(perform_on_node)  # we decide what is tried again
        self._sources = ray.put(sources)
        self._tasks: dict[int, _Task] = {}
        self._numbers = itertools.count()
        self._stop: str | None = None
        self._warn_of_needs_too_large(plan, tell)

    def start(self, request: RunRequest, moves: int = 0) -> None:
        number, needs = next(self._numbers), request.config.spec.resources
        ref = self._function.options(name=request.key, num_cpus=needs.cpus, num_gpus=needs.gpus).remote(
            number, __version__, request.to_json(), self._sources, _own_files(request), self._mailbox
        )
        self._tasks[number] = _Task(request, ref, moves)

    def poll(self, timeout_s: float) -> list[Event]:
        refs = [task.ref for task in self._tasks.values()]
        if not refs:
            time.sleep(timeout_s)
            return []
        # A task posts all its letters before it ends, so ask which have ended first.
        over = set(self._ray.wait(refs, num_returns=len(refs), timeout=timeout_s)[0])
        try:
            letters = self._ray.get(self._mailbox.fetch.remote(self._stop))
        except (self._ray.exceptions.RayError, ConnectionError) as error:
            raise RollwrightError(
                f"lost the Ray cluster ({_gist(error)}); the same command with --resume continues"
            ) from error
        events = [event for letter in letters for event in self._read(letter)]
        for number in [number for number, task in self._tasks.items() if task.ref in over]:
            events.append(self._after_loss(self._tasks.pop(number)))
        for task in self._tasks.values():
            if self._stop and not task.begun:  # the mailbox knows of the stop, so it will never begin
                self._ray.cancel(task.ref)
        return events

    def answer(self, report: Report, go_on: bool) -> None:
        self._mailbox.answer.remote(report.ticket, go_on)

    def stop(self, hurry: bool) -> None:
        self._stop = "hurry" if hurry else "save"

    def close(self) -> None:
        self._ray.shutdown()  # the cluster ends a job's tasks, and each run ends with its task

    def _read(self, letter: Letter) -> list[Event]:
        number, events, changes = letter
        if (task := self._tasks.get(number)) is None:
            return []  # from a node that was given up
        task.begun = True
        apply_changes(task.request.path, changes)
        for event in events:
            if isinstance(event, Ended):
                del self._tasks[number]
            elif isinstance(event, Update) and event.on_hardware is not None:
                task.on_hardware = event.on_hardware
        return events

    def _after_loss(self, task: _Task) -> Event:
        """The task is over, and its run has not reported an end."""
        errors = self._ray.exceptions
        losses = (
            errors.WorkerCrashedError,
            errors.NodeDiedError,
            errors.LocalRayletDiedError,
            errors.ObjectLostError,
        )
        cause, lost = "it ended early", False
        try:
            self._ray.get(task.ref)
        except errors.RayError as error:
            cause, lost = _gist(error), isinstance(error, losses)
        if self._stop:
            ending = Ending("interrupted", "interrupted")
        elif not lost:
            ending = Ending("failed", f"Ray could not finish the task: {cause}")
        elif task.may_drive_hardware:
            why = "its node was lost, and a run that may have moved hardware is not started again"
            ending = Ending("failed", f"{why} ({cause})")
        elif task.moves >= MAX_MOVES:
            ending = Ending("failed", f"its node was lost {task.moves + 1} times ({cause})")
        else:
            moving = f"its node was lost, so it continues elsewhere ({cause})"
            PendingResult(task.request).note(moving)
            self.start(dataclasses.replace(task.request, resume=True), task.moves + 1)
            return Notice(task.request.key, moving)
        return settle_lost(task.request, ending, on_hardware=bool(task.on_hardware))

    def _warn_of_needs_too_large(self, plan: Plan, tell: Callable[[str], None]) -> None:
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        for cpus, gpus in {(run.spec.resources.cpus, run.spec.resources.gpus) for run in plan.runs.values()}:
            if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
                wanted = f"{cpus:g} CPUs and {gpus:g} GPUs"
                tell(f"note: no node has {wanted}; the runs that ask for that wait until one joins")


def _knock(address: str) -> None:
    """Ray itself keeps trying a wrong address for many minutes."""
    if found := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:([0-9]{1,5})", address):
        try:
            socket.create_connection((found[1], int(found[2])), timeout=20).close()
        except (OSError, OverflowError, UnicodeError) as error:
            raise UsageError(f"--ray {address}: cannot reach the cluster: {error}") from error


def _own_files(request: RunRequest) -> list[Change]:
    """The run's folder so far, without its videos, and what it takes from other runs, without replays."""
    kept = [name for name in list_files(request.path) if not name.startswith(("videos/", "dataset/videos/"))]
    files = [(f"run/{name}", 0, content) for name, _, content in pack(request.path, kept)]
    taken = {f"datasets/{name}": path for name, path in request.config.datasets.items()}
    taken |= {"checkpoint": request.config.checkpoint} if request.config.checkpoint else {}
    for place, path in taken.items():
        folder = Path(path)
        needed = [name for name in list_files(folder) if not name.startswith("replay/")]
        files += [(f"{place}/{name}", 0, content) for name, _, content in pack(folder, needed)]
    return files


def _gist(error: BaseException) -> str:
    cause = getattr(error, "cause", None) or error
    return f"{type(cause).__name__}: {next(iter(str(cause).strip().splitlines()), '')[:300]}"

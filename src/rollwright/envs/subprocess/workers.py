"""Envs stepped in worker processes, for slow envs and cameras."""

from __future__ import annotations

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from rollwright.data.space_json import space_from_json
from rollwright.data.trees import Array, Tree
from rollwright.envs.interface import BatchedEnv, Step, missing_rewards
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess.link import Link, SharedArrays, unpack_info
from rollwright.errors import RollwrightError, UsageError
from rollwright.timing import Timer

_CLOSE_S = 5.0
_LEAST_START_S = 120.0  # a short limit on steps says nothing about imports


class WorkerError(RollwrightError):
    """A worker raised, died or hung."""


class Worker:
    """One process, and the slots that it steps."""

    def __init__(self, number: int, rows: slice, spec: EnvSpec, memory: int, kwarg_seed: int) -> None:
        self.rows = rows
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
        self._name = f"env worker {number} (pid {self._process.pid}, envs {rows.start} to {rows.stop - 1})"
        self._link = Link(ours)
        self.set_timeout(max(spec.worker_timeout_s, _LEAST_START_S))
        share = spec.model_copy(update={"num_envs": rows.stop - rows.start, "workers": 0})
        self.ask(
            spec=share.model_dump(mode="json"),
            path=sys.path,
            first=rows.start,
            total=spec.num_envs,
            kwarg_seed=kwarg_seed + rows.start,
            seed=random.getrandbits(32),  # the run has seeded this generator
        )

    def set_timeout(self, seconds: float) -> None:
        self._link.socket.settimeout(seconds)

    def ask(self, **request: Any) -> None:
        with contextlib.suppress(OSError):  # `answer` says what became of it
            self._link.send(request)

    def answer(self) -> dict[str, Any]:
        try:
            reply = self._link.receive()
        except TimeoutError:
            self._process.kill()
            waited = self._link.socket.gettimeout()
            raise WorkerError(
                f"{self._name} hangs: no answer in {waited:g} s (env.worker_timeout_s)"
            ) from None
        except (EOFError, ConnectionError):
            code = self.end(_CLOSE_S)
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise WorkerError(f"{self._name} died: {cause}") from None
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


class WorkerEnvs(BatchedEnv):
    """`spec.num_envs` envs, shared out among `spec.workers` processes. They step between send and receive."""

    def __init__(self, spec: EnvSpec, kwarg_seed: int = 0) -> None:
        self.num_envs, self.tasks = spec.num_envs, [None] * spec.num_envs
        self._workers: list[Worker] = []
        self._has_teleop = spec.teleop is not None
        self._sim_step = Timer("sim_step")
        edges = [spec.num_envs * n // spec.workers for n in range(spec.workers + 1)]
        try:
            with _nameless_file() as memory:
                for number in range(spec.workers):
                    self._workers.append(
                        Worker(number, slice(*edges[number : number + 2]), spec, memory.fileno(), kwarg_seed)
                    )
                first, *others = [worker.answer() for worker in self._workers]
                if any(other["spaces"] != first["spaces"] for other in others):
                    raise UsageError("the workers' envs have different spaces")
                self.observation_space, self.action_space = map(space_from_json, first["spaces"])
                self.signature, self.fps = first["signature"], first["fps"]
                self._has_curriculum = any(reply["curriculum"] for reply in (first, *others))
                self.alike = None if all(reply["alike"] is None for reply in (first, *others)) else False
                self._shared = SharedArrays(
                    memory.fileno(), self.observation_space, self.action_space, spec.num_envs
                )
        except BaseException:
            self.close()
            raise
        for worker in self._workers:
            worker.set_timeout(spec.worker_timeout_s)
        self._started: set[Worker] = set()

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        asked = [worker for worker in self._workers if slots[worker.rows].any()]
        for worker in asked:
            worker.ask(
                method="reset", slots=slots[worker.rows].tolist(), seeds=seeds and list(seeds[worker.rows])
            )
        for worker in asked:
            worker.answer()
        self._started.update(asked)
        return self._observations()

    def send(self, actions: Tree) -> None:
        for shared, leaf in zip(
            self._shared.actions, self._shared.action_layout.flatten(actions), strict=True
        ):
            shared[...] = leaf
        for worker in self._started:
            worker.ask(method="step")

    def receive(self) -> Step:
        count = self.num_envs
        columns = np.zeros(count), np.zeros(count, bool), np.zeros(count, bool), np.zeros(count, np.int64)
        infos: list[Any] = [{}] * count
        with self._sim_step:
            replies = [(worker.rows, worker.answer()) for worker in self._workers if worker in self._started]
        for rows, reply in replies:
            infos[rows] = [unpack_info(info, self._shared) for info in reply["infos"]]
            for column, values in zip(columns, reply["columns"], strict=True):
                column[rows] = values
        ended = columns[1] | columns[2]
        return Step(
            self._observations(), *columns, infos, ended if ended.any() else None, missing_rewards(infos)
        )

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.hang_up()
        deadline = time.monotonic() + _CLOSE_S
        for worker in workers:
            worker.end(max(deadline - time.monotonic(), 0))

    def request_frames(self, camera: str, interval: int) -> None:
        self._tell_all(method="request_frames", camera=camera, interval=interval)

    def request_ticks(self) -> None:
        self._tell_all(method="request_ticks")

    def request_info(self, keys: Sequence[str]) -> None:
        self._tell_all(method="request_info", keys=list(keys))

    def set_training_steps(self, steps: int) -> None:
        if self._has_curriculum:
            self._tell_all(method="set_training_steps", steps=steps)

    def hand_over(self) -> None:
        self._tell_all(method="hand_over")

    def use_teleop(self, used: bool) -> None:
        if self._has_teleop:
            self._tell_all(method="use_teleop", used=used)

    def render(self, slot: int) -> np.ndarray:
        worker = next(worker for worker in self._workers if slot < worker.rows.stop)
        worker.ask(method="render", slot=slot - worker.rows.start)
        return worker.answer()["frame"]

    def _tell_all(self, **request: Any) -> None:
        for worker in self._workers:
            worker.ask(**request)
            worker.answer()

    def _observations(self) -> Tree:
        return self._shared.observation_layout.unflatten([leaf.copy() for leaf in self._shared.observations])


def _nameless_file() -> Any:
    """Memory that the kernel frees with its last user, even after `kill -9`."""
    return open(os.memfd_create("envs"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()

"""Workers that catch up with envs in the run's own process, so that they can take some of them over.

No env is asked to save its state. A worker makes its own copies, and repeats every request that the run's
envs have had, while the run goes on. With fewer envs it is faster, so each round is shorter than the last.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from rollwright.envs.subprocess.checksum import add_to_checksum
from rollwright.envs.subprocess.costs import has_room, is_faster
from rollwright.envs.subprocess.load import FreeCores
from rollwright.envs.subprocess.pool import Pool
from rollwright.errors import RollwrightError

COLD_STEPS = 2  # in which an env may load or compile something
_PATIENCE_S = 2.0  # with a worker that seems no faster, since its core may be busy only for a moment
_CLOSE_S = 1.0  # the run waits so long for workers that it has given up on
_LAST_ROUND_STEPS, _LAST_ROUND_S = 3, 0.01  # the run waits for a round as short as either


class Unfit(RollwrightError):
    """Why the envs should stay where they are."""


class History:
    """What the run's own envs were asked and have answered, until the workers hear of it."""

    def __init__(self, traits: list[str] | None) -> None:
        self.traits = traits
        """Of each env as it was made, where a worker's copy must have the same."""
        self.requests: list[dict[str, Any]] = []
        self.answers: list[Sequence[np.ndarray]] = []
        self.durations_s: list[float] = []
        """Of every step so far."""

    def step_s(self) -> float:
        return statistics.median(self.durations_s[COLD_STEPS:])


class Understudy:
    def __init__(self, pool: Pool, history: History, row_bytes: int) -> None:
        self.pool, self._history, self._row_bytes = pool, history, row_bytes
        self._is_connected = False
        self._edges = [pool.workers[0].rows.start, *(worker.rows.stop for worker in pool.workers)]
        self._free_cores = FreeCores()
        self._checksums = [0] * len(pool.workers)
        self._expected: list[int] = []
        self._durations_s: list[list[float]] = [[] for _ in pool.workers]
        self._deadline = time.monotonic() + pool.start_timeout_s

    def has_caught_up(self) -> bool:
        """Call it after each step. It raises a RollwrightError if the workers will never be of use."""
        history, workers = self._history, self.pool.workers
        while history.answers:
            arrays = history.answers.pop(0)
            for number, worker in enumerate(workers):
                rows = (array[worker.rows] for array in arrays)
                self._checksums[number] = add_to_checksum(self._checksums[number], rows)
        if not all(worker.has_answered() for worker in workers):
            if time.monotonic() > self._deadline:
                self.pool.close(_CLOSE_S)  # a hung one would miss a hang-up, and keep its core all run long
                raise Unfit(f"a worker gave no answer in {self.pool.start_timeout_s:g} s")
            return False
        if not self._is_connected:
            self.pool.connect()
            self._is_connected = True
            self._require_same_envs()
            self._start_round()
            return False
        self._end_round()
        worker_s, doubt = self.worker_s(), self._doubt()
        if doubt and worker_s * len(self._durations_s[0]) > _PATIENCE_S:
            raise Unfit(doubt)
        behind = len(history.durations_s) - len(self._durations_s[0])
        self._start_round()
        if is_last := not doubt and (behind <= _LAST_ROUND_STEPS or behind * worker_s <= _LAST_ROUND_S):
            self._end_round()
        return is_last

    def worker_s(self) -> float:
        """The slowest worker's step. It is a mean, since a busy core shows in a few long steps."""
        return max(statistics.fmean(durations_s[COLD_STEPS:]) for durations_s in self._durations_s)

    def close(self) -> None:
        """Workers that are still starting are not waited for."""
        if self._is_connected or any(worker.has_answered() for worker in self.pool.workers):
            self.pool.close()
        else:
            self.pool.close(patience_s=0)

    def _require_same_envs(self) -> None:
        """A counter may deal out tasks, which differ only after the steps that are compared."""
        if traits := self._history.traits:
            self.pool.ask_all(method="traits", view="all")
            theirs = [trait for reply in self.pool.answers() for trait in reply["traits"]]
            if theirs != traits[self._edges[0] :]:
                raise Unfit(
                    "a worker's copies of the envs were made with other private attributes; "
                    "if those don't change the task, set `env.alike: true`"
                )

    def _doubt(self) -> str | None:
        """Why they may not be faster. Processes that wait for each other lose far more on a shared core."""
        step_s, worker_s = self._history.step_s(), self.worker_s()
        if not is_faster(step_s, worker_s, self._edges, self._row_bytes):
            return f"a step takes {1e3 * step_s:.3g} ms here, and a worker's share {1e3 * worker_s:.3g} ms"
        if not has_room(free := self._free_cores.mean(), self._edges):
            return f"other programs leave only {free:.1f} cores free"
        return None

    def _start_round(self) -> None:
        self.pool.ask_all(method="repeat", requests=self._history.requests)
        self._history.requests, self._expected = [], self._checksums.copy()
        self._deadline = time.monotonic() + self.pool.start_timeout_s

    def _end_round(self) -> None:
        for reply, expected, known in zip(
            self.pool.answers(), self._expected, self._durations_s, strict=True
        ):
            if reply["uses_global_generators"]:
                raise Unfit(
                    "the env uses the global generator of `random` or numpy, so its results would change"
                )
            if reply["checksum"] != expected:
                raise Unfit("a worker's copy of the env gave other results for the same seeds and actions")
            if reply["altered"]:
                raise Unfit(
                    f"the env's info holds a value of type {reply['altered']}, which a worker would alter"
                )
            known += reply["durations_s"]

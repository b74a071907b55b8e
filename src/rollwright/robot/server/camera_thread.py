"""The one thread that calls a driver's `observe`: when asked, ahead of time, and to watch its cameras."""

from __future__ import annotations

import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np

from rollwright.robot.safety.freeze import FreezeWatch

OBSERVE_TIMEOUT_S = 5.0
WATCH_EVERY_S = 0.1
LAST_LOOK_S = 1.0  # a driver's `close` may be what ends one that hangs


class Look(NamedTuple):
    """One call of `observe`, which began no earlier than `asked_at`."""

    asked_at: float
    leaves: Future[list[np.ndarray]]


class Sample(NamedTuple):
    """An observation, whose arrays nobody changes."""

    leaves: list[np.ndarray]
    taken_at: list[float]
    """For each leaf, when the `observe` that first gave it began, in seconds since the epoch."""

    def with_leaves_of(self, older: Sample | None, indices: Collection[int]) -> Sample:
        sources = [older if older and index in indices else self for index in range(len(self.leaves))]
        return Sample(
            [source.leaves[index] for index, source in enumerate(sources)],
            [source.taken_at[index] for index, source in enumerate(sources)],
        )


class CameraThread:
    """Only `end` waits for the driver. `watches` has a leaf's index for each camera that must not freeze."""

    def __init__(
        self,
        observe: Callable[[], list[np.ndarray]],
        control_hz: float,
        max_age_s: float,
        watches: Mapping[int, FreezeWatch],
    ) -> None:
        self.watches = watches
        self.newest: Sample | None = None
        self._observe, self._dt, self._max_age_s = observe, 1 / control_hz, max_age_s
        self._thread = ThreadPoolExecutor(1, "camera")
        self._lock = threading.RLock()
        self._latest: deque[Look] = deque(maxlen=2)
        self._asked: deque[Look] = deque(maxlen=3)  # those that somebody waits for
        self._took_s = deque([0.0] * 5, maxlen=5)
        self._ahead_until = -math.inf
        self._driven_s = 0.0
        self._ended = False

    def backlog(self) -> int:
        """Observations that are waited for, up to 3, leaving out those that hang."""
        recent = time.monotonic() - OBSERVE_TIMEOUT_S
        return sum(look.asked_at > recent and not look.leaves.done() for look in list(self._asked))

    def ask(self, ready: bool = False) -> Look:
        """A look that begins after now. With `ready`, rather one that was begun ahead: if it is young enough,
        and newer than any that was handed out before."""
        with self._lock:
            now, usable = time.monotonic(), []
            if ready and now < self._ahead_until:
                oldest = max([now - self._max_age_s, *(look.asked_at for look in self._asked)])
                usable = [look for look in self._latest if look.asked_at > oldest]
            done = [look for look in usable if look.leaves.done()]
            self._asked.append(done[-1] if done else usable[0] if usable else self._look())
            return self._asked[-1]

    def refresh(self, since: float, then: Callable[[], None] | None = None) -> None:
        """Begin a look, unless one began after `since`. With `then`, it is waited for, and that called."""
        with self._lock:
            if self._latest and self._latest[-1].asked_at > since:
                return
            if then is None:
                self._look_unasked(0.0)
            else:
                self.ask().leaves.add_done_callback(lambda _: then())

    def row_ran(self, rows_left: int) -> None:
        """Look ahead if a slow camera would cost a tick; else watch the cameras, if that delays nothing."""
        with self._lock:
            now, usual_s = time.monotonic(), statistics.median(self._took_s)
            left_s = rows_left * self._dt
            self._driven_s += self._dt
            if self._dt / 2 < usual_s < self._max_age_s and left_s < self._max_age_s:
                self._ahead_until = now + left_s + self._max_age_s
                self._look_unasked(0.0)
            elif self.watches and left_s > 2 * usual_s:
                self._look_unasked(WATCH_EVERY_S)

    def end(self) -> None:
        """Begin no more looks unasked, and wait for the last: a device must not be read as it is closed."""
        with self._lock:
            self._ended, looks = True, [look.leaves for look in self._latest]
        wait(looks, LAST_LOOK_S)

    def _look_unasked(self, pause_s: float) -> None:
        """Never queued, so none piles up behind a camera that hangs. Its error waits in its future: a camera
        that stays broken fails the next look that somebody waits for."""
        last = self._latest[-1] if self._latest else None
        due = last is None or (last.leaves.done() and time.monotonic() - last.asked_at >= pause_s)
        if due and not self._ended:
            self._look()

    def _look(self) -> Look:
        look = Look(time.monotonic(), self._thread.submit(self._call))
        self._latest.append(look)
        look.leaves.add_done_callback(self._look_again)
        return look

    def _look_again(self, leaves: Future[list[np.ndarray]]) -> None:
        with self._lock:
            slow = self._took_s[-1] > self._dt / 2  # or a camera that has become quick would spin
            if (
                slow
                and time.monotonic() < self._ahead_until
                and not (leaves.cancelled() or leaves.exception())
            ):
                self._look_unasked(0.0)

    def _call(self) -> list[np.ndarray]:
        began, taken_at, driven_s = time.monotonic(), time.time(), self._driven_s
        leaves = self._observe()
        ended = time.monotonic()
        with self._lock:
            self._took_s.append(ended - began)
        old = [
            index for index, watch in self.watches.items() if not watch.see(leaves[index], ended, driven_s)
        ]
        self.newest = Sample(leaves, [taken_at] * len(leaves)).with_leaves_of(self.newest, old)
        return leaves

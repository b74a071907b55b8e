"""Finished episodes on their way to the disk, which a thread stores in groups."""

from __future__ import annotations

import threading

from rollwright.datasets.store import FinishedEpisode, Store

_LINGER_S = 1.0  # for more episodes to share the files with, unless someone is waiting
_MAX_BYTES = 32 << 20
_VIDEO_BYTES, _EPISODE_BYTES = 2 << 20, 16 << 10  # nominal, to bound how many can wait


class Backlog:
    """Numbers episodes in the order that they come. The first failure ends it, and every call raises that."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.accepted = self.stored = store.episodes
        self.failure: Exception | None = None
        self._waiting: list[FinishedEpisode] = []
        self._bytes = 0
        self._hurry = self._ended = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="store episodes", daemon=True)
        self._thread.start()

    def add(self, episode: FinishedEpisode, hurry: bool = False) -> int:
        """The episode's index. Waits if the disk has fallen behind. With `hurry` it waits for no company."""
        with self._changed:
            if self._bytes > _MAX_BYTES:
                self.flush()
            self.raise_failure()
            self._waiting.append(episode)
            self._bytes += self._store.row_bytes * len(episode.tasks)
            self._bytes += _EPISODE_BYTES + _VIDEO_BYTES * len(episode.videos)
            self.accepted += 1
            self._hurry |= hurry
            if hurry or len(self._waiting) == 1:
                self._changed.notify_all()
            return self.accepted - 1

    def flush(self, count: int | None = None, timeout_s: float | None = None) -> None:
        """Wait until the first `count` episodes are stored, or all."""
        with self._changed:
            goal = self.accepted if count is None else count
            self._hurry = bool(self._waiting)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self.stored >= goal or self.failure is not None, timeout_s)
            if self.stored < goal:
                self.raise_failure()

    def raise_failure(self) -> None:
        if self.failure is not None:
            raise self.failure

    def close(self) -> None:
        """Store what is waiting, make the quantiles exact, and give the folder up."""
        with self._changed:
            self._ended = True
            self._changed.notify_all()
        self._thread.join()
        try:
            self.raise_failure()
            self._store.settle_quantiles()
        finally:
            self._store.release()

    def _run(self) -> None:
        while group := self._take():
            try:
                self._store_group(group)
            except Exception as error:
                with self._changed:
                    self.failure = error
                    self._changed.notify_all()
                for episode in [*group, *self._waiting]:
                    for video in episode.videos.values():
                        video.discard()
                return

    def _take(self) -> list[FinishedEpisode]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended)
            self._changed.wait_for(lambda: self._hurry or self._ended, _LINGER_S)
            group, self._waiting, self._bytes, self._hurry = self._waiting, [], 0, False
            return group

    def _store_group(self, group: list[FinishedEpisode]) -> None:
        encoded = []
        try:
            for episode in group:
                for video in episode.videos.values():
                    video.wait()
                encoded.append(episode)
        finally:  # a video that failed costs none of the episodes before it
            if encoded:
                self._store.add(encoded)
                with self._changed:
                    self.stored += len(encoded)
                    self._changed.notify_all()

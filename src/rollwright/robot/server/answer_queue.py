"""Where the control loop leaves one session's answers, and the rows that come before them."""

from __future__ import annotations

from queue import SimpleQueue
from typing import Any, NamedTuple

from rollwright.robot.protocol.codec import ObservationCodec
from rollwright.robot.server.backends import Capture
from rollwright.robot.server.camera_thread import Sample

MAX_WAITING_BYTES = 192 << 20  # of rows' observations, and of the frames that a hand adds to a chunk's


class Row(NamedTuple):
    """When a row's tick began, in seconds since the epoch, and the newest observation at that time."""

    time: float
    sample: Sample


class Delivery(NamedTuple):
    content: Any
    observation: Capture | None
    frames: list[Capture | None]


class AnswerQueue:
    """One thread at a time puts, and the session's takes."""

    def __init__(self, codec: ObservationCodec) -> None:
        self.wants_rows = False
        self.frames: list[Capture | None] = []
        """None where the camera was too far behind."""
        self.last_observation: Capture | None = None
        """Of an episode that has ended, until it is reported."""
        self._cameras, self._size = codec.cameras, sum(codec.sizes)
        self._items: SimpleQueue[Row | Delivery] = SimpleQueue()
        self._last: Sample | None = None
        self._rows_put = self._rows_taken = 0

    @property
    def full(self) -> bool:
        return (self._rows_put - self._rows_taken) * self._size >= MAX_WAITING_BYTES

    @property
    def full_of_frames(self) -> bool:
        return len(self.frames) * self._size >= MAX_WAITING_BYTES

    def put_row(self, row: Row) -> None:
        """A paced arm does not wait for a slow link. Its rows then repeat their frames, with their times."""
        sample = row.sample.with_leaves_of(self._last, self._cameras) if self.full else row.sample
        self._last = sample
        self._rows_put += 1
        self._items.put(Row(row.time, sample))

    def put_answer(self, content: Any, observation: Capture | None) -> None:
        frames, self.frames, self.last_observation = self.frames, [], None
        self._items.put(Delivery(content, observation, frames))

    def take(self) -> Row | Delivery:
        item = self._items.get()
        self._rows_taken += isinstance(item, Row)
        return item

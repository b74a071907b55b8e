"""The rows that a server sends ahead of a reply, gathered into that reply's `Ticks`."""

from __future__ import annotations

from typing import Any

import numpy as np

from rollwright.data.trees import Tree
from rollwright.envs.ticks import Ticks
from rollwright.robot.errors import RobotError
from rollwright.robot.protocol.codec import ObservationCodec
from rollwright.robot.protocol.wire import read_array


class RowReader:
    """Belongs to one session. It decodes each row as it comes, while the arm is still moving."""

    def __init__(self, codec: ObservationCodec) -> None:
        self.repeated = False
        """Whether any row has had no new leaf at all."""
        self._codec = codec
        self._rows: list[tuple[Any, list[np.ndarray]]] = []
        self._last: dict[int, np.ndarray] = {}

    def add(self, reply: Any, blobs: list[Any]) -> None:
        repeated = {index: self._last[index] for index in reply.row.repeats}
        leaves = self._codec.decode_leaves(blobs, reply.jpegs, repeated)
        self.repeated |= len(repeated) == len(leaves)
        self._last = dict(enumerate(leaves))
        self._rows.append((reply.row, leaves))

    def clear(self) -> None:
        self._rows = []

    def take(self, reply: Any, executed: Tree) -> Ticks:
        """Any rows before the reply's own are those of a reply that was refused."""
        count, layout = reply.ticks, self._codec.layout
        if count > len(self._rows):
            message = f"only {len(self._rows)} of {count} rows were kept; ask for ticks before the episode"
            raise RobotError(message, "observation")
        rows = self._rows[len(self._rows) - count :]
        if count:
            self.clear()
        columns = map(np.stack, zip(*(leaves for _, leaves in rows), strict=True))
        return Ticks(
            observations=layout.unflatten(list(columns)) if count else layout.zeros(0),
            proposed=read_array(reply.proposed) if reply.HasField("proposed") else executed,
            executed=executed,
            rewards=np.array(reply.rewards, np.float64),
            intervention=np.array(reply.intervention or [False] * count, bool),
            times=np.array([row.time for row, _ in rows], np.float64),
            frame_times={
                layout.paths[index]: np.array([row.taken_at[index] for row, _ in rows], np.float64)
                for index in self._codec.cameras
            },
        )

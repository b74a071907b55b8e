"""Plays a LeRobot policy. LeRobot has one queue for a whole batch, so each slot's is kept here."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from rollwright.data.arrays import to_host
from rollwright.data.context import Context
from rollwright.data.finite import require_finite
from rollwright.data.trees import Tree, map_tree
from rollwright.datasets.columns import ActionColumn
from rollwright.errors import UsageError
from rollwright.policies.adapters.host import HostPolicy
from rollwright.policies.adapters.lerobot.features import Frame, Frames
from rollwright.policies.noise import EpisodeStreams

if TYPE_CHECKING:
    from rollwright.policies.adapters.lerobot.model import Model


@dataclass
class _Memory:
    """What LeRobot's `reset()` clears."""

    history: deque[Frame]
    ensembler: Any
    queue: deque[np.ndarray] = field(default_factory=deque)
    task: str | None = None
    """The one that the queue was made for."""


class LeRobotPolicy(HostPolicy):
    """An env with chunks gets a prediction's first `rows` at once. Any other gets them one a step.

    Slots are predicted one by one, so that no action depends on what the other slots do.
    """

    def __init__(self, model: Model, frames: Frames, actions: ActionColumn, rows: int, chunked: bool) -> None:
        self._model, self._frames, self._actions = model, frames, actions
        self._config, self._rows, self._chunked = model.folder.config, rows, chunked
        self._memories: dict[int, _Memory] = {}
        self._streams = EpisodeStreams()

    def act_on_host(self, observations: Tree, starts: np.ndarray, live: np.ndarray, context: Context) -> Tree:
        restarts = starts if (mask := context.restarts()) is None else to_host(mask)
        shape = (len(live), self._rows) if self._chunked else (len(live),)
        actions = np.zeros((*shape, self._actions.size), np.float32)
        for slot in np.flatnonzero(live).tolist():
            if starts[slot]:
                self._streams.start(slot, context.seeds[slot])
            if restarts[slot] or slot not in self._memories:
                self._memories[slot] = self._new_memory(self._frames(observations, slot))
            else:
                self._look(self._memories[slot].history, observations, slot, context)
            actions[slot] = self._next(slot, context.tasks[slot])
        leaves = self._actions.from_column(actions.reshape(-1, self._actions.size))
        return map_tree(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), leaves)

    def _new_memory(self, first: Frame) -> _Memory:
        ticks, ensembles = self._config.history, self._config.temporal_ensemble_coeff is not None
        return _Memory(deque([first] * ticks, ticks), self._model.new_ensembler() if ensembles else None)

    def _look(self, history: deque[Frame], observations: Tree, slot: int, context: Context) -> None:
        if self._chunked and self._rows > 1 and len(history) > 1:  # a history is of ticks, not of chunks
            if (ticks := context.infos[slot].get("ticks")) is None:
                raise UsageError(
                    f"the policy looks at the last {len(history)} ticks, and this env doesn't tell those of "
                    "a chunk; leave out env.chunk"
                )
            rows = range(1, len(ticks))[-len(history) :]  # the first row's was seen when the chunk was made
            history.extend(self._frames(ticks.observations, row) for row in rows)
        history.append(self._frames(observations, slot))

    def _next(self, slot: int, task: str | None) -> np.ndarray:
        memory = self._memories[slot]
        if not memory.queue or (task != memory.task and self._config.type == "smolvla"):
            predicted = self._model.predict(memory.history, task, self._streams.next_seed(slot))
            if memory.ensembler is not None:
                predicted = memory.ensembler.update(predicted)[:, None]
            rows = self._model.actions(predicted)[: self._rows]
            require_finite(rows, "the network's output")
            memory.queue, memory.task = deque([rows] if self._chunked else rows), task
        return memory.queue.popleft()

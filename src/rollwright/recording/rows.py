"""The rows of episodes that are under way, in memory."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from rollwright.datasets.columns import REWARD
from rollwright.envs.interface import Step
from rollwright.rollout.episodes import late_or_nan
from rollwright.rollout.tick_rewards import slot_reward, tick_rewards

if TYPE_CHECKING:
    from rollwright.datasets.encoding import Encoder

Block = dict[str, np.ndarray]
"""Some ticks in a row, by column."""


@dataclass(slots=True)
class EpisodeRows:
    """One episode so far. Its frames have gone to `videos`."""

    videos: dict[str, Encoder]
    seed: int | None = None
    blocks: list[tuple[str, Block]] = field(default_factory=list)
    """Each with the task under which it ran."""
    final_observation: dict[str, Any] | None = None
    _late: list[tuple[int, Future[float | None]]] = field(default_factory=list)
    """Rewards to come, each for the last row of a block."""
    _carried: float = 0.0
    """The reward of steps in which no row ran. It goes to the next row that runs, or the last."""

    def add(self, task: str, block: Block) -> None:
        if self._carried:
            block[REWARD][0] += self._carried
            self._carried = 0.0
        self.blocks.append((task, block))

    def rewards(self, own: np.ndarray, step: Step, slot: int) -> np.ndarray:
        """For the block that is added next: the env's `own`, unless the step's reward is another's."""
        total, late = slot_reward(step, slot)
        if late:
            self._late.append((len(self.blocks), late))
        if len(own):
            return tick_rewards(own, step, slot)
        self._carried += total
        return own

    def columns(self) -> tuple[Block, list[str]]:
        """All rows, and the task at each. A reward that has not come by now is missing."""
        blocks = [block for _, block in self.blocks]
        for number, future in self._late:
            blocks[min(number, len(blocks) - 1)][REWARD][-1] += late_or_nan(future, wait=False)
        if self._carried:
            blocks[-1][REWARD][-1] += self._carried
        tasks: list[str] = []
        for task, block in self.blocks:
            tasks += [task] * len(block[REWARD])
        if len(blocks) == 1:
            return blocks[0], tasks
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}, tasks

    def discard(self) -> None:
        for video in self.videos.values():
            video.discard()


class Tape:
    """Steps of one tick in all slots at once, as (T, N, ...) columns, so that no step walks the slots."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._columns: Block = {}
        self._length = self._room = 0
        self._firsts: dict[int, int] = {}  # each open slot's first row that was not yet taken

    def begin(self, slot: int) -> None:
        self._firsts[slot] = self._length

    def add(self, step: Mapping[str, Any]) -> None:
        """Each value is (N, ...), or one number for all slots."""
        if self._length == self._room:
            self._make_room(step)
        row = self._length
        for name, column in self._columns.items():
            column[row] = step[name]
        self._length = row + 1

    def take(self, slot: int) -> Block | None:
        """The slot's rows since `begin`, if there are any. No more are kept until it begins again."""
        # Ctrl+C can come between a take and the next begin.
        first, stop = self._firsts.pop(slot, self._length), self._length
        if first == stop:
            return None
        return {name: column[first:stop, slot].copy() for name, column in self._columns.items()}

    def _make_room(self, step: Mapping[str, Any]) -> None:
        first = min(self._firsts.values(), default=self._length)
        kept = self._length - first
        self._room = 2 * kept + 64
        old, self._columns = self._columns, {}
        for name, values in zip(step, map(np.asarray, step.values()), strict=True):
            self._columns[name] = np.empty((self._room, self._slots, *values.shape[1:]), values.dtype)
            if kept:
                self._columns[name][:kept] = old[name][first : self._length]
        self._firsts = {slot: row - first for slot, row in self._firsts.items()}
        self._length = kept

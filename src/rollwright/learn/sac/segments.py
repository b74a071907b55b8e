"""Runs of consecutive ticks: what the replay is fed, and what its files hold."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from rollwright.connectors.connector import State, join_states, state_under


class Ending(IntEnum):
    OPEN = 0
    """The episode goes on in the slot's next segment, unless the run was killed."""
    TERMINATED = 1
    """By the task, so nothing follows."""
    TRUNCATED = 2
    """By a time limit or any other cut, so the final observation's value follows."""
    VOID = 3
    """The operator struck the episode out, so none of it is learned from."""


@dataclass(frozen=True)
class Segment:
    """n ticks of one slot's episode, as the env gave and took them."""

    slot: int
    starts: bool
    """Whether its first tick is the episode's."""
    ending: Ending
    success: bool
    """Whether it ends an episode in which the task was done, whoever acted."""
    observations: list[np.ndarray]
    """The raw leaves before each tick. Unless it is open, the final observation follows them."""
    actions: np.ndarray
    """(n, A), as they were executed."""
    base: np.ndarray
    """(n, B): the frozen policy's rows, before any connector. B is 0 where there is none."""
    rewards: np.ndarray
    """(n,), NaN where one never came."""
    human: np.ndarray
    """(n,) bools."""

    def __len__(self) -> int:
        return len(self.rewards)

    def to_arrays(self) -> State:
        facts = np.array([self.slot, self.starts, self.ending, self.success], np.int64)
        leaves = join_states(observation={str(n): leaf for n, leaf in enumerate(self.observations)})
        columns = {name: getattr(self, name) for name in ("actions", "base", "rewards", "human")}
        return {"facts": facts, **leaves, **columns}

    @classmethod
    def from_arrays(cls, arrays: State) -> Self:
        slot, starts, ending, success = arrays["facts"].tolist()
        leaves = state_under("observation", arrays)
        return cls(
            slot,
            bool(starts),
            Ending(ending),
            bool(success),
            [leaves[str(n)] for n in range(len(leaves))],
            *(arrays[name] for name in ("actions", "base", "rewards", "human")),
        )

"""Runs of consecutive ticks: what the replay is fed, and what its files hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np

from rollwright.connectors.connector import State, join_states, state_under

CORRECTED = -2
"""The slot of a whole episode that comes again with another label, in place of the one with its key."""
_COLUMNS = ("actions", "base", "rewards", "human", "asked")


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
    asked: np.ndarray
    """(n,) bools: the policy was asked before this tick, so a chunk begins with it."""
    key: str = ""
    """Of the episode that it ends, if an operator can correct its label."""

    def __len__(self) -> int:
        return len(self.rewards)

    def to_arrays(self) -> State:
        facts = np.array([self.slot, self.starts, self.ending, self.success], np.int64)
        leaves = join_states(observation={str(n): leaf for n, leaf in enumerate(self.observations)})
        columns = {name: getattr(self, name) for name in _COLUMNS}
        key = {"key": np.frombuffer(self.key.encode(), np.uint8)} if self.key else {}
        return {"facts": facts, **leaves, **columns, **key}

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
            **{name: arrays[name] for name in _COLUMNS},
            key=arrays["key"].tobytes().decode() if "key" in arrays else "",
        )


def joined(parts: Sequence[Segment]) -> Segment:
    """One episode's consecutive segments as one."""
    leaves = [np.concatenate(leaf) for leaf in zip(*(part.observations for part in parts), strict=True)]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS
    }
    return replace(parts[-1], starts=parts[0].starts, observations=leaves, **columns)

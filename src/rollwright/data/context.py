"""What connectors and policies know about the slots, beside the data itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rollwright.data.trees import Array, Tree


@dataclass(slots=True)
class Context:
    """One step's facts about N slots. The loop reuses it: read it during the call, don't keep it."""

    starts: Array | None
    """(N,) bools: slots at the first step of an episode, whose memory must be cleared. None if no slot is."""
    seeds: list[int | None]
    """The seed of each slot's episode, where it has one."""
    tasks: list[str | None]
    """Each slot's instruction."""
    idle: Array | None = None
    """(N,) bools: slots with no episode, whose action is ignored. None if no slot is."""
    observation: Tree = None
    """The env's own observations, before any connector."""
    last_action: Tree = None
    """The actions that the env got last. None before the first; meaningless where an episode starts."""
    last_reward: Array | None = None
    """Their rewards, likewise."""
    training: bool = False
    """Whether statistics may learn from this step."""
    peek: bool = False
    """Whether this is only a look at a last observation, for its value. A peek changes no state."""
    rows_left: int = 0
    """The last step's: see `Step.rows_left`."""
    taken_over: Array | None = None
    """(N,) bools: slots in which a hand acted last. Their queued actions and smoothing must be dropped.

    None if there is no such slot.
    """
    infos: Sequence[Mapping[str, Any]] = ()
    """The last step's, one a slot. Empty before the first; meaningless where an episode starts."""

    def restarts(self) -> Array | None:
        """`starts | taken_over`: the slots in which no action that was planned earlier may run."""
        if self.starts is None or self.taken_over is None:
            return self.starts if self.taken_over is None else self.taken_over
        return self.starts | self.taken_over

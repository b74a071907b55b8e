"""What the trainer asks of an algorithm."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rollwright.connectors.connector import State
from rollwright.data.context import Context
from rollwright.learn.data.source import DataSource
from rollwright.policies.agent import Agent
from rollwright.rollout.observer import Observer

Data = TypeVar("Data")


@dataclass(frozen=True)
class RunFacts:
    """What a learner may need of its run, beside its keys."""

    seed: int
    folder: Path
    """Where the checkpoints go. It may not exist yet."""
    data: Sequence[DataSource] = ()
    """`train.data`."""
    on_robot: bool = False
    """Whether the env is hardware, or served."""


class StoredSteps(NamedTuple):
    """The ticks that a learner has kept from earlier attempts, which need not be collected again."""

    all: int = 0
    human: int = 0


@dataclass
class UpdateResult:
    """What became of a rollout's ticks."""

    masked: int = 0
    """Those whose reward is missing, in which a hand acted, or that a connector took out."""
    learned: int = 0
    """Those learned from, with any that had waited."""
    waiting: int = 0
    """Those of this rollout and earlier ones that are still too few for an update."""
    losses: dict[str, float] = field(default_factory=dict)
    """By stat name. Empty if no update was made."""
    score: float | None = None
    """Of the policy, from a learner that `scores_itself`, whenever it has a new one."""
    write_now: bool = False
    """Whether the rollout is too dear to wait for the next checkpoint."""


class Learner(ABC, Generic[Data]):
    """The trainer calls `begin_rollout`, steps the loop, and passes the result of `end_rollout` to `update`.

    With `overlap`, the next rollout runs during that update.
    """

    agent: Agent
    """What acts in the loop."""
    observer: Observer
    """What keeps the loop's transitions for it."""
    threads: int | None = None
    """The most BLAS threads that pay, if known."""
    update_path: str | None = None
    """What computes its updates: compiled, numpy or torch."""
    beside_env: bool = False
    """Whether it learns elsewhere, so that `update` takes no time."""
    ends_with_episodes: bool = False
    """Whether a rollout ends as soon as an episode does, so that it is kept before the next reset."""
    scores_itself: bool = False
    """Whether it says which checkpoint is best. If not, the return of the latest episodes does."""
    stored: StoredSteps = StoredSteps()

    def pretrain(self, tell: Callable[[int, int], None]) -> None:
        """Do what comes before the first move. `tell` takes the updates done, and all that are due."""
        return

    @abstractmethod
    def begin_rollout(self, actions_left: int, random: np.random.Generator) -> int:
        """Give `agent` a policy that no update will change. Return how many actions it takes in each slot."""

    @abstractmethod
    def end_rollout(self, context: Context) -> Data:
        """Hand over what was observed. The context holds the observations that follow."""

    @abstractmethod
    def update(self, data: Data, remaining: float, random: np.random.Generator, insist: bool) -> UpdateResult:
        """Learn. `remaining` falls from 1 to 0 over the run. `insist` is the last chance of any update."""

    @abstractmethod
    def get_state(self) -> State:
        """Copies of all that a checkpoint holds: weights, optimiser and connectors."""

    def finish(self) -> None:
        """The last update has been made. `get_state` is asked once more."""
        return

    def save(self) -> None:
        """A checkpoint is about to be written. Store what belongs beside it."""
        return

    def close(self) -> None:
        """Training has ended, in whatever way. `save` follows. It may be called twice."""
        return


class OfflineLearner(ABC):
    """Learns from datasets alone. The trainer counts its updates as steps."""

    threads: int | None = None
    update_path: str | None = None
    """Both as a `Learner`'s."""

    @abstractmethod
    def update(self, done: int, count: int, random: np.random.Generator) -> UpdateResult:
        """Make `count` updates, after the `done` that were made before."""

    @abstractmethod
    def get_state(self) -> State:
        """As a `Learner`'s."""

    def close(self) -> None:
        return

"""A connector, and a pipeline of them."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from gymnasium import spaces

from rollwright.data.arrays import read_only
from rollwright.data.context import Context
from rollwright.data.trees import Tree, map_tree
from rollwright.timing import Timer

State: TypeAlias = dict[str, np.ndarray]


@dataclass(frozen=True)
class EnvSpaces:
    """The env's own spaces, whatever connectors stand between."""

    observation: spaces.Space
    action: spaces.Space
    chunk: int | None = None
    """Where set, each action leaf has a first axis of this many ticks."""


class Connector(ABC):
    """A transform of N slots' data. It returns new arrays and never writes to those that it is given.

    Learn statistics only where `context.training` is set and `context.peek` is not, and skip the slots in
    `context.idle`. A checkpoint stores the class's name, so its module is needed wherever that is loaded.

    A training connector gets a dict of a rollout's columns, each of shape (steps, slots, ...): `observation`,
    `action`, `log_prob`, `reward`, `terminated`, `truncated`, `value`, `next_value` and `valid`, and after
    `gae` also `advantage` and `return`. A step that is not `valid` is not learned from.
    """

    keeps_cameras: bool = False
    """Whether camera leaves pass with their pixels unchanged. A frame stack before it is then stored once."""

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        """Take the space on the env's side of this piece, and return the one on the policy's side."""
        return space

    @abstractmethod
    def __call__(self, data: Tree, context: Context) -> Tree: ...

    def get_state(self) -> State:
        """What was learned and must be saved with the policy, as copies. Not an episode's memory."""
        return {}

    def set_state(self, state: State) -> None:
        return

    def merge_states(self, states: Sequence[State]) -> None:
        """Take on what several copies of this piece learned apart. By default the first one wins."""
        self.set_state(states[0])


class Pipeline:
    """Connectors in the order in which data passes them, each with its own timer and its own state."""

    def __init__(self, name: str, pieces: Sequence[Connector], *, toward_policy: bool = True) -> None:
        self.pieces = list(pieces)
        self._from_env = self.pieces if toward_policy else self.pieces[::-1]
        self._timer = Timer(name)
        names = [re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(piece).__name__).lower() for piece in pieces]
        self._timed = [
            (Timer(f"{name}_{names[:i].count(name) + 1}" if name in names[:i] else name), _guarded(piece))
            for i, (name, piece) in enumerate(zip(names, pieces, strict=True))
        ]

    def connect(self, space: spaces.Space, env: EnvSpaces) -> spaces.Space:
        for piece in self._from_env:
            space = piece.connect(space, env)
        self.space = space
        return space

    def __call__(self, data: Tree, context: Context) -> Tree:
        if self._timed:
            with self._timer:
                for timer, piece in self._timed:
                    with timer:
                        data = piece(data, context)
        return data

    def get_state(self) -> State:
        """Keys start with a piece's distance from the policy, so more pieces can join on the env's side."""
        return join_states(**{str(i): piece.get_state() for i, piece in enumerate(reversed(self._from_env))})

    def set_state(self, state: State) -> None:
        for place, piece in enumerate(reversed(self._from_env)):
            if own := state_under(str(place), state):
                piece.set_state(own)


def is_built_in(piece: Connector) -> bool:
    return type(piece).__module__.startswith("rollwright.")


def _guarded(piece: Connector) -> Callable[[Tree, Context], Tree]:
    """A user's piece gets its own dicts and read-only arrays, so that it can't change the raw data."""
    if is_built_in(piece):
        return piece

    def call(data: Tree, context: Context) -> Tree:
        try:
            return piece(map_tree(read_only, data), context)
        except ValueError as error:
            if "read-only" not in str(error):
                raise
            raise ValueError(
                f"{type(piece).__name__} writes to its input; a connector returns new arrays"
            ) from error

    return call


def state_under(prefix: str, state: Mapping[str, np.ndarray]) -> State:
    """The entries named `prefix.<key>`, by key."""
    return {key[len(prefix) + 1 :]: value for key, value in state.items() if key.startswith(prefix + ".")}


def join_states(**parts: Mapping[str, np.ndarray]) -> State:
    """The inverse of `state_under`."""
    return {f"{prefix}.{key}": value for prefix, part in parts.items() for key, value in part.items()}

"""A policy's connectors on recorded episodes: what it would have seen, and would have had to answer."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rollwright.connectors.actions import BoxConnector, Clip, DeltaToAbsolute, Rescale
from rollwright.connectors.connector import Connector, is_built_in
from rollwright.connectors.smooth import Smooth
from rollwright.connectors.structure import Select
from rollwright.data.context import Context
from rollwright.data.trees import Tree, leaf_at, map_tree, named_leaves
from rollwright.errors import UsageError
from rollwright.learn.data.episodes import RecordedEpisode
from rollwright.policies.config import PolicyConfig


def needed_leaves(config: PolicyConfig) -> list[str] | None:
    """The paths of the observation that the actor reads. None for all."""
    pipelines = config.pipelines()
    pieces = [*pipelines.observation.pieces, *pipelines.action.pieces]
    if not (pieces and isinstance(pieces[0], Select) and all(map(is_built_in, pieces))):
        return None
    kept = [*pieces[0].names.values(), *(p.position for p in pieces if isinstance(p, DeltaToAbsolute))]
    paths = (path for path, _ in named_leaves(config.env_spaces().observation))
    return [path for path in paths if any(not part or f"{path}/".startswith(f"{part}/") for part in kept)]


@dataclass(frozen=True)
class Decisions:
    """Successive rows of an episode, each as a step at which the policy is asked.

    With chunks of H a policy is asked every H ticks, so a frame stack holds frames that are H ticks apart.
    The H rows are therefore H slots, of which slot s plays the ticks s, s + H, ...
    """

    context: Context
    actions: Tree
    """The env's actions from each row on. Past the episode's end a chunk repeats the last."""
    ticks: np.ndarray
    """(slots, H): the tick of each row of each chunk, which may lie past the end."""
    count: int
    """How many of the slots lie within the episode."""


def decisions(episode: RecordedEpisode, chunk: int | None) -> Iterator[Decisions]:
    slots, last = chunk or 1, len(episode) - 1
    executed, rewards, tasks = episode.actions(), episode.rewards(), episode.tasks()
    starts: np.ndarray | None = np.ones(slots, bool)
    actions = reward = None
    for first, observation in zip(itertools.count(0, slots), episode.observations(slots)):
        ticks = first + np.arange(slots)[:, None] + np.arange(slots)
        within = np.minimum(ticks, last)
        rows, count = within[:, 0], min(slots, last + 1 - first)
        context = Context(starts, [None] * slots, [tasks[row] for row in rows])
        context.idle = None if count == slots else np.arange(slots) >= count
        context.observation = _rows(observation, rows - first)
        context.last_action, context.last_reward = actions, reward
        actions, reward, starts = _rows(executed, within if chunk else rows), rewards[within].sum(1), None
        reward = None if np.isnan(reward).any() else reward
        yield Decisions(context, actions, ticks, count)


def _rows(tree: Tree, rows: np.ndarray) -> Tree:
    return map_tree(lambda leaf: leaf[rows], tree)


class ActionInverse:
    """From the env's actions back to the policy's. Like a pipeline, it must see every step in order."""

    def __init__(self, pieces: Sequence[Connector]) -> None:
        self._pieces = pieces[::-1]
        self._smoothed: dict[tuple[int, int], np.ndarray] = {}
        self.cut: list[np.ndarray] = []
        """Of the last call: for each leaf under a clip, how far it lay beyond that clip's own bounds."""
        for piece in pieces:
            if not (isinstance(piece, Clip | Rescale | DeltaToAbsolute | Smooth) or hasattr(piece, "invert")):
                raise UsageError(
                    f"to learn from a dataset, the action connector {type(piece).__name__} needs the method "
                    "invert(actions, context), which turns what it gave back into what it was given"
                )

    def __call__(self, actions: Tree, context: Context) -> Tree:
        """The results may lie outside the policy's bounds: then it could not have done that."""
        self.cut = []
        for piece in self._pieces:
            if hasattr(piece, "invert"):
                actions = piece.invert(actions, context)
            elif isinstance(piece, BoxConnector):
                leaves = piece.layout.flatten(actions)
                for index, (low, high) in piece.bounds.items():
                    leaves[index] = self._invert(
                        piece, index, leaves[index].astype(float), low, high, context
                    )
                actions = piece.layout.unflatten(leaves)
        return actions

    def _invert(
        self,
        piece: BoxConnector,
        index: int,
        actions: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        context: Context,
    ) -> np.ndarray:
        if isinstance(piece, Smooth):
            return self._unsmoothed(piece, index, actions, context)
        if isinstance(piece, Clip):
            space = piece.layout.spaces[index]
            self.cut.append(np.clip(actions, space.low, space.high) - np.clip(actions, low, high))
        actions = np.clip(actions, low, high)
        if isinstance(piece, Rescale):
            return (actions - low) / np.where(high > low, high - low, 1) * 2 - 1
        if isinstance(piece, DeltaToAbsolute):
            position = leaf_at(context.observation, piece.position)
            moves = actions - (position[:, None] if piece.chunked else position)
            if piece.chunked and piece.cumulative:
                moves = np.diff(moves, axis=1, prepend=0)
            return moves / piece.scale
        return actions

    def _unsmoothed(self, piece: Smooth, index: int, actions: np.ndarray, context: Context) -> np.ndarray:
        rows, key = actions if piece.chunked else actions[:, None], (id(piece), index)
        last = rows[:, :1] if context.starts is not None else self._smoothed[key]
        before, self._smoothed[key] = np.concatenate([last, rows[:, :-1]], 1), rows[:, -1:]
        return (before + (rows - before) / piece.alpha).reshape(actions.shape)

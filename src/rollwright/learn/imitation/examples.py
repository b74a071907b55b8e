"""Episodes as examples: the network's input at each tick, and the chunk of actions that followed."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Connector, Pipeline, is_built_in
from rollwright.connectors.normalize import Normalize
from rollwright.data.context import Context
from rollwright.data.trees import Tree, map_tree
from rollwright.errors import UsageError, blamed_on
from rollwright.learn.data.connectors import ActionInverse, Decisions, decisions
from rollwright.learn.data.episodes import RecordedEpisode
from rollwright.learn.data.normalizers import settle
from rollwright.learn.data.store import RowStore
from rollwright.policies.agent import Pipelines
from rollwright.policies.networks.head import ActionHead

_log = logging.getLogger(__name__)
_BLOCK = 256  # rows
_WARNED_SHARE, _REFUSED_SHARE = 0.01, 0.25  # of the examples, whose actions the policy could not give


class Examples:
    """Each is a dict: `inputs`, the `continuous` entries and `choices` of a flat chunk, and a mask for each.

    The rows pass the connectors once, so a camera is decoded, shrunk and encoded once. Only the network's own
    normaliser and what follows it are applied to each minibatch, since its statistics are not known before.
    """

    def __init__(self, pipelines: Pipelines, own_normalizer: bool, human_only: bool, folder: Path) -> None:
        self._pipelines, self._human_only, self._store = pipelines, human_only, RowStore(folder)
        self._head = ActionHead(pipelines.actions)
        with blamed_on("connectors", "action"):
            self._inverse = ActionInverse(pipelines.action.pieces)
        pieces = pipelines.observation.pieces
        places = [place for place, piece in enumerate(pieces) if isinstance(piece, Normalize)]
        split = places[-1] if own_normalizer else len(pieces)
        self._once, self._each_batch = pieces[:split], pieces[split:]
        self._ticks = {
            name: _tick_of_entries(self._head, pipelines.chunk, boxes)
            for name, boxes in (("continuous", True), ("choices", False))
        }
        self._unreachable = 0
        self.training = self.validation = np.arange(0)
        """The examples' numbers."""

    def read(
        self, training: Sequence[RecordedEpisode], validation: Sequence[RecordedEpisode], new_statistics: bool
    ) -> None:
        """With `new_statistics`, the connectors first learn theirs from the training episodes."""
        for place, piece in enumerate(self._once if new_statistics else ()):
            self._teach(piece, self._through(self._once[:place], training))
        self.training, self.validation = self._add(training), self._add(validation)
        self._require_reachable()
        if new_statistics and self._each_batch and isinstance(normalizer := self._each_batch[0], Normalize):
            settle(normalizer, (block["inputs"] for block in self.blocks(self.training)))

    def take(self, numbers: np.ndarray) -> Tree:
        batch = self._store.take(numbers)
        context = Context(None, [None] * len(numbers), [None] * len(numbers))
        for piece in self._each_batch:
            batch["inputs"] = piece(batch["inputs"], context)
        known = batch.pop("known")
        return batch | {f"{name}_mask": known[:, ticks] for name, ticks in self._ticks.items()}

    def blocks(self, numbers: np.ndarray) -> Iterator[Tree]:
        """These examples as they are stored, a few at a time."""
        return (self._store.take(numbers[start : start + _BLOCK]) for start in range(0, len(numbers), _BLOCK))

    def _through(
        self, pieces: Sequence[Connector], episodes: Sequence[RecordedEpisode]
    ) -> Iterator[tuple[Tree, Decisions]]:
        pipeline = Pipeline("observation_connectors", pieces)
        for episode in episodes:
            for step in decisions(episode, self._pipelines.chunk):
                yield pipeline(step.context.observation, step.context), step

    @staticmethod
    def _teach(piece: Connector, steps: Iterator[tuple[Tree, Decisions]]) -> None:
        if isinstance(piece, Normalize):
            settle(piece, (_chosen(data, np.arange(step.count)) for data, step in steps))
        elif not is_built_in(piece) and piece.get_state():
            alone = Pipeline("observation_connectors", [piece])
            for data, step in steps:
                alone(data, replace(step.context, training=True))

    def _add(self, episodes: Sequence[RecordedEpisode]) -> np.ndarray:
        first, chunk = len(self._store), self._pipelines.chunk or 1
        for episode in episodes:
            usable = episode.interventions() if self._human_only else np.ones(len(episode), bool)
            assert usable is not None
            usable = np.pad(usable, (0, 2 * chunk))
            for inputs, step in self._through(self._once, [episode]):
                known = np.logical_and.accumulate(usable[step.ticks], 1)  # a chunk ends at its first gap
                targets = self._targets(self._inverse(step.actions, step.context), known)
                self._store.add(_chosen({"inputs": inputs, **targets, "known": known}, known[:, 0]))
        return np.arange(first, len(self._store))

    def _targets(self, actions: Tree, known: np.ndarray) -> dict[str, np.ndarray]:
        layout, count = self._head.layout, len(known)
        continuous, choices = [np.empty((count, 0))], [np.empty((count, 0), np.int64)]
        excesses = [np.zeros(known.shape), *self._inverse.cut]
        for leaf, values in zip(layout.spaces, layout.flatten(actions), strict=True):
            if isinstance(leaf, spaces.Box):
                clipped = np.clip(values, leaf.low, leaf.high)
                excesses.append(values - clipped)
                continuous.append(clipped.reshape(count, -1))
            else:
                choices.append((values - getattr(leaf, "start", 0)).reshape(count, -1))
        if self._pipelines.action.pieces:
            beyond = np.dstack([excess.reshape(*known.shape, -1) for excess in excesses])
            self._unreachable += int(((np.abs(beyond) > 1e-3).any(2) & known).any(1).sum())
        return {
            "continuous": np.concatenate(continuous, 1, dtype=np.float32),
            "choices": np.concatenate(choices, 1, dtype=np.int64),
        }

    def _require_reachable(self) -> None:
        share = self._unreachable / len(self._store)
        text = (
            f"{share:.0%} of the recorded actions lie beyond what the policy can give through its action "
            "connectors; raise delta_to_absolute's scale or smooth's alpha, or widen clip's bounds"
        )
        if share > _REFUSED_SHARE:
            with blamed_on("connectors", "action"):
                raise UsageError(text)
        if share > _WARNED_SHARE:
            _log.warning(f"{text}. They are clipped")


def _chosen(tree: Tree, rows: np.ndarray) -> Tree:
    return map_tree(lambda leaf: leaf[rows], tree)


def _tick_of_entries(head: ActionHead, chunk: int | None, boxes: bool) -> np.ndarray:
    """For each entry of the Box leaves, or of the others, its row in the chunk."""
    sizes = [math.prod(leaf.shape) for leaf in head.layout.spaces if isinstance(leaf, spaces.Box) == boxes]
    return np.array([entry * (chunk or 1) // size for size in sizes for entry in range(size)], int)

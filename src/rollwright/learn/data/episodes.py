"""The episodes of datasets, in the form that an env gives and takes."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rollwright.connectors.connector import State
from rollwright.data.layout import Layout
from rollwright.data.trees import Tree
from rollwright.datasets.columns import (
    DONE,
    INTERVENTION,
    REWARD,
    SUCCESS,
    TRUNCATED,
    ActionColumn,
    ObservationColumns,
    tick_space,
)
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import blamed_on
from rollwright.learn.data import fit
from rollwright.learn.data.source import LONE_LEAF, DataSource

if TYPE_CHECKING:
    from rollwright.datasets.reader import DatasetEpisode

CHECKSUM = "optimizer.checksum"  # where a checkpoint keeps that of its data


@dataclass(frozen=True)
class _Mapping:
    """How one dataset's columns fill an env's leaves. Only those at `paths` are read."""

    source: DataSource
    observation: ObservationColumns
    action: ActionColumn
    paths: Collection[str]


class RecordedEpisode:
    """Row t has the observation before action t. Each call reads the dataset anew."""

    def __init__(self, mapping: _Mapping, episode: DatasetEpisode) -> None:
        self._mapping, self._episode = mapping, episode
        self.name = f"episode {episode.index} of {mapping.source.name}"

    def __len__(self) -> int:
        return len(self._episode)

    def observations(self, block: int) -> Iterator[Tree]:
        """Leaves of shape (block, ...), and fewer rows in the last. A video is decoded as it is needed."""
        layout = self._mapping.observation.layout
        leaves = [self._blocks(path, block) for path in layout.paths]
        return map(layout.unflatten, zip(*leaves, strict=True))

    def final_observation(self) -> Tree | None:
        """After the last row, with leaves of shape (1, ...). None unless all that is read was kept."""
        columns, stored = self._mapping.observation, self._episode.facts.get("final_observation", {})
        if any(columns.names[path] not in stored for path in self._mapping.paths):
            return None
        return columns.layout.unflatten(
            columns.leaf(path, np.array([stored[columns.names[path]]], float))
            if path in self._mapping.paths
            else zeros
            for path, zeros in zip(columns.layout.paths, columns.layout.blank_leaves(1), strict=True)
        )

    def actions(self) -> Tree:
        """As they were executed: leaves of shape (T, ...) in the space of one tick."""
        return self._mapping.action.from_column(self.action_column())

    def action_column(self) -> np.ndarray:
        """(T, A)"""
        return self._finite(self._mapping.source.action_column).reshape(len(self), -1)

    def rewards(self) -> np.ndarray:
        """(T,), NaN where one is not known."""
        if REWARD not in self._episode:
            return np.full(len(self), np.nan)
        return self._mapping.source.finite_column(self._episode, REWARD, gaps=True).astype(float).ravel()

    def reward_source(self) -> str:
        """As an env's, where a model gave the rewards."""
        line = self._episode.facts.get("line", {})
        return "progress" if "scores" in line else "verdict" if "classifier_success" in line else "env"

    def interventions(self) -> np.ndarray | None:
        """(T,) bools: the ticks in which a hand acted. None if the dataset doesn't say."""
        return self._flags(INTERVENTION) if INTERVENTION in self._episode else None

    def tasks(self) -> list[str | None]:
        return [task or None for task in self._episode.tasks]

    def success(self) -> bool | None:
        return bool(self._flags(SUCCESS).any()) if SUCCESS in self._episode else None

    def terminated(self) -> bool:
        """Whether the task itself ended it. Where a dataset doesn't mark time limits, only a success did."""
        if DONE in self._episode and TRUNCATED in self._episode:
            return bool(self._flags(DONE)[-1] and not self._flags(TRUNCATED)[-1])
        return bool(self.success())

    def _blocks(self, path: str, block: int) -> Iterator[np.ndarray]:
        columns, starts = self._mapping.observation, range(0, len(self), block)
        if path not in self._mapping.paths:
            rows = columns.layout.blank_leaves(len(self))[columns.layout.paths.index(path)]
        elif path in columns.cameras:
            frames = self._episode.frames(columns.names[path])
            return (columns.leaf(path, np.array(list(itertools.islice(frames, block)))) for _ in starts)
        else:
            rows = columns.leaf(path, self._finite(columns.names[path]))
        return (rows[start : start + block] for start in starts)

    def _flags(self, column: str) -> np.ndarray:
        return self._mapping.source.flags(self._episode, column)

    def _finite(self, column: str) -> np.ndarray:
        return self._mapping.source.finite_column(self._episode, column)


def read_episodes(
    sources: Sequence[DataSource], env: BatchedEnv, chunk: int | None, paths: Collection[str] | None = None
) -> list[RecordedEpisode]:
    """All that are chosen, once each dataset was seen to fit the env. Else a UsageError shows both sides.

    `paths` are the observation's leaves that are needed, if not all. The others are zeros.
    """
    episodes = []
    for place, source in enumerate(sources):
        with blamed_on("train", "data", place):
            episodes += _fitted(source, env, chunk, paths)
    return episodes


def checksum(episodes: Sequence[RecordedEpisode]) -> int:
    """Of the actions, by which a resume tells whether the data is still the same."""
    total = 0
    for episode in episodes:
        total = zlib.crc32(episode.action_column().tobytes(), total)
    return total


def has_other_data(state: State, current: int) -> bool:
    """Whether a checkpoint learned from data with another checksum. A new run's start holds none."""
    return bool(state.get(CHECKSUM, current) != current)


def _fitted(
    source: DataSource, env: BatchedEnv, chunk: int | None, paths: Collection[str] | None
) -> list[RecordedEpisode]:
    space, actions = env.observation_space, tick_space(env.action_space, chunk)
    lone = Layout(space, "observation").is_leaf
    renamed = {
        "" if lone and path == LONE_LEAF else path: name
        for path, name in source.spec.columns.items()
        if path != "action"
    }
    columns = ObservationColumns(space, renamed)
    needed = [path for path in columns.names if paths is None or path in paths]
    misfits = [
        *fit.action_misfits(source, actions),
        *fit.signature_misfits(source, columns, env.signature, env.fps),
        *fit.column_misfits(source, columns, needed),
    ]
    fit.refuse(source, misfits)
    fit.refuse(source, list(fit.range_misfits(source, actions, env.signature)))
    mapping = _Mapping(source, columns, ActionColumn(actions), needed)
    return [RecordedEpisode(mapping, episode) for episode in source.episodes()]

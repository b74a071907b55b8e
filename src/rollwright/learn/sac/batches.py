"""Minibatches from the replay, in the network's terms."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from rollwright.connectors.smooth import Smooth
from rollwright.data.context import Context
from rollwright.data.layout import Layout
from rollwright.data.pictures import known_picture
from rollwright.data.trees import Tree
from rollwright.errors import blamed_on
from rollwright.learn.data.augmentation import Augmentation
from rollwright.learn.data.connectors import ActionInverse
from rollwright.learn.data.store import RowStore
from rollwright.learn.sac.actions import ActionRows
from rollwright.learn.sac.inputs import ReplayInputs
from rollwright.learn.sac.points import MOST_ENTRIES
from rollwright.learn.sac.replay import Replay
from rollwright.learn.sac.segments import Segment
from rollwright.learn.sac.start import output_range
from rollwright.policies.agent import Pipelines
from rollwright.policies.config import PolicyConfig
from rollwright.policies.correction import BaseInput, are_bounds, flat_bounds

RETURN_TICKS = 3  # bring news of an ending back sooner. With no endings they only add an old policy's errors.
WINDOW = 1_000_000  # the latest ticks that are drawn from
SUCCESS_WINDOW = 5000
SUCCESS_WEIGHT = 0.5  # of the policy's tick in a success, where a hand's has 1
IMAGE_SHIFT = 2
_STILL_SHARE = 0.04  # of a joint's range
_REACH, _REACH_SAMPLE = 1.05, 1000  # of the network's bounds; rows
SHIFTED_SHARE = 0.7  # of a correction's examples


class Batches:
    """Actions are the network's outputs scaled to lie from -1 to 1. A hand's may lie outside."""

    def __init__(
        self, config: PolicyConfig, pipelines: Pipelines, gamma: float, learns_scale: bool, folder: Path
    ) -> None:
        env, self._layout = config.env_spaces(), Layout(config.env_spaces().observation, "observation")
        self._env_rows = ActionRows(env.action, env.chunk)
        self._rows = ActionRows(pipelines.actions, env.chunk)
        self._centre, self._half = output_range(config)
        self._base_input = BaseInput(pipelines.actions, config.base.limit) if config.base else None
        base_width = self._rows.width if config.base else 0
        self.replay = Replay(self._env_rows.width, base_width, self._rows.chunk, gamma)
        self._inputs = ReplayInputs(
            pipelines, self._layout, self._env_rows, self.replay, learns_scale, folder
        )
        self._augment = Augmentation(pipelines.network_inputs, 0.0, IMAGE_SHIFT)
        self.has_pictures = self._augment.has_pictures
        with blamed_on("connectors", "action"):
            self._inverse = ActionInverse(pipelines.action.pieces) if pipelines.action.pieces else None
        self._smooths = any(isinstance(piece, Smooth) for piece in pipelines.action.pieces)
        low, high = flat_bounds(env.action)
        bounded = are_bounds(low, high)
        self._tolerance = _STILL_SHARE * np.median((high - low)[bounded]) if bounded.any() else 0.0
        self._raw = RowStore(folder)  # what the action connectors may read: all but the cameras
        self._kept = [n for n, leaf in enumerate(self._layout.spaces) if not known_picture(leaf)]

    def add(self, segment: Segment, demonstration: bool) -> None:
        self._inputs.add(segment, self.replay.add(segment, demonstration, self._holds_still(segment)))
        if self._inverse and self._kept:
            self._raw.add([segment.observations[n] for n in self._kept])

    def transitions(self, size: int, random: np.random.Generator) -> Tree:
        """Half are from the second buffer, if it has any.

        In the first, later ticks are likelier if the task ends episodes. Otherwise all are alike.
        """
        online, taught = self.replay.online.rows[-WINDOW:], self.replay.taught.rows
        count = size if not len(taught) else size // 2 * bool(len(online))
        recent = random.integers(len(online) or 1, size=(1 + self.replay.has_endings, count)).max(0)
        rows = np.concatenate([online[recent], random.choice(taught, size - count)])
        rows = self._half_aligned(rows, random)
        outcome = self.replay.outcome(rows, RETURN_TICKS if self.replay.has_endings else 1)
        return {
            "now": self._states(rows, random),
            "action": self._actions(self.replay.chunks(rows)),
            "next": self._states(outcome.next, random),
            **{name: getattr(outcome, name) for name in ("reward", "discount", "floor", "known")},
        }

    def examples(self, size: int, random: np.random.Generator, anchored: bool) -> Tree:
        """What to imitate: a hand's ticks, and the policy's own in its latest successes.

        Until there is a success, an `anchored` policy has all its latest ticks in their place. On a few
        ticks of a hand alone, it would forget what it knew.
        """
        taught, own = self.replay.taught.rows, self.replay.successful.rows[-SUCCESS_WINDOW:]
        if all_own := anchored and not len(own):
            own = self.replay.without_hand(self.replay.online.rows[-SUCCESS_WINDOW:])
        count = random.binomial(size, len(taught) / (len(taught) + SUCCESS_WEIGHT * len(own)))
        rows = np.concatenate([random.choice(taught, count), random.choice(own, size - count)])
        rows = self._half_aligned(rows, random)
        chunks = self.replay.chunks(rows)
        weights = np.repeat(self.replay.imitated(chunks, all_own)[..., None], self._rows.width, 2)
        weights, actions = self._rows.flat(weights), self._actions(chunks)
        errors = np.zeros_like(actions)
        if self._base_input:  # what was right stays right had the frozen policy erred as it did elsewhere
            errors = random.permutation(actions * (weights > 0)) * (random.random((size, 1)) < SHIFTED_SHARE)
        return {"now": self._states(rows, random, errors), "action": actions + errors, "weight": weights}

    def out_of_reach(self) -> float:
        """The share of the second buffer that a connector or a correction's limit keeps the actor from.

        It is that of the action's worst entry.
        """
        taught = self.replay.taught.rows
        if not (len(taught) and (self._inverse or self._base_input)):
            return 0.0
        chunks = self.replay.chunks(self.replay.askings(taught[:: len(taught) // _REACH_SAMPLE + 1]))
        return float((np.abs(self._actions(chunks)) > _REACH).mean(0).max())

    def unscaled(self, rows: np.ndarray) -> tuple[np.ndarray, int]:
        """A vector of inputs in their own units, and how many of its last entries are a frozen action."""
        mean, deviation = self._inputs.scale()
        states = self._inputs.take(rows) * deviation + mean
        base = self._base(rows) if self._base_input else states[:, :0]
        return np.concatenate([states, base], 1), base.shape[1]

    def deviation(self) -> np.ndarray:
        """By which each of those is divided for the network."""
        return np.concatenate([self._inputs.scale()[1], self._base_input.half if self._base_input else []])

    def _holds_still(self, segment: Segment) -> np.ndarray | bool:
        """For each tick, whether every entry of the action is a move of zero, or a target that is reached."""
        if not segment.human.any():
            return False
        count = len(segment)
        leaves = [segment.observations[n][:count].reshape(count, -1) for n in self._kept]
        targets = np.concatenate([np.zeros((count, 1)), *leaves], 1)[:, :MOST_ENTRIES]
        apart = targets[..., None] - segment.actions[:, None]
        return (np.abs(apart).min(1) <= self._tolerance).all(1)

    def _half_aligned(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Only at a chunk's start is a frozen policy's action what a correction will see."""
        if not self._base_input:
            return rows
        return np.where(random.random(len(rows)) < 0.5, self.replay.askings(rows), rows)

    def _states(
        self, rows: np.ndarray, random: np.random.Generator, errors: np.ndarray | float = 0.0
    ) -> Tree:
        """The `inputs`, and the `low` and `high` between which the action can lie.

        A frozen policy's action is shown as if it needed `errors` more of a correction.
        """
        inputs = self._inputs.take(rows)
        inputs = self._augment(inputs, random) if self.has_pictures else inputs
        if self._base_input is None:
            one = np.ones((len(rows), len(self._half)), np.float32)
            return {"inputs": inputs, "low": -one, "high": one}
        base = self._base(rows) - errors * self._half
        low, high = ((bound - base) / self._half for bound in self._base_input.bounds)
        low, high = low.clip(-1, 0), high.clip(0, 1)
        return {"inputs": self._base_input.added_to(inputs, base), "low": low, "high": high}

    def _base(self, rows: np.ndarray) -> np.ndarray:
        return self._rows.flat(self.replay.base(self.replay.chunks(rows)))

    def _actions(self, chunks: np.ndarray) -> np.ndarray:
        executed = self.replay.actions(chunks)
        if self._inverse:
            executed = self._before_connectors(self._inverse, executed, chunks[:, 0])
        if self._base_input:
            executed = executed - self.replay.base(chunks)
        return (self._rows.flat(executed) - self._centre) / self._half

    def _before_connectors(
        self, inverse: ActionInverse, executed: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        count = len(rows)
        leaves = self._layout.blank_leaves(count)
        for index, leaf in zip(self._kept, self._raw.take(rows) if self._kept else (), strict=True):
            leaves[index] = leaf
        context = Context(np.ones(count, bool), [None] * count, [None] * count)
        context.observation = self._layout.unflatten(leaves)
        if self._smooths:  # show it the tick before, from which the smoothing went on
            before = np.repeat(self.replay.back(rows, 1)[:, None], self._rows.chunk, 1)
            inverse(self._env_rows.actions(self.replay.actions(before)), context)
            context.starts = None
        return self._rows.of_actions(inverse(self._env_rows.actions(executed), context))

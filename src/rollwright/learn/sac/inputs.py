"""From the replay's raw observations to the network's inputs, with each frame kept once."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rollwright.connectors.connector import Connector, is_built_in
from rollwright.connectors.encoder_input import EncoderInput
from rollwright.connectors.history import FrameStack
from rollwright.connectors.moments import Moments
from rollwright.connectors.normalize import Normalize
from rollwright.connectors.structure import Flatten
from rollwright.data.context import Context
from rollwright.data.layout import Layout
from rollwright.data.trees import Tree, map_tree
from rollwright.learn.data.normalizers import fix_statistics
from rollwright.learn.data.store import RowStore
from rollwright.learn.sac.actions import ActionRows
from rollwright.learn.sac.replay import Replay
from rollwright.learn.sac.segments import Segment
from rollwright.policies.agent import Pipelines
from rollwright.policies.groups import LoneGroup

_CHEAP = Flatten | Normalize | EncoderInput | LoneGroup
FEW_EPISODES_SHARE, MANY_EPISODES_SHARE = 0.5, 0.05  # of the median deviation: the least by which to divide


class ReplayInputs:
    """A row passes the connectors that shrink, encode or remember once. The last ones, and a frame stack
    just before them, are applied to each minibatch. So the normaliser can go on learning, if it `learns`.
    """

    def __init__(
        self,
        pipelines: Pipelines,
        layout: Layout,
        actions: ActionRows,
        replay: Replay,
        learns: bool,
        folder: Path,
    ) -> None:
        self._layout, self._actions, self._replay, self._store = layout, actions, replay, RowStore(folder)
        pieces = pipelines.observation.pieces
        split = max((n + 1 for n, piece in enumerate(pieces) if not isinstance(piece, _CHEAP)), default=0)
        self._once, self._each_batch, self._frames = pieces[:split], pieces[split:], 0
        if self._once and isinstance(stack := self._once[-1], FrameStack):
            self._once, self._frames = self._once[:-1], stack.frames
        places = [n for n, piece in enumerate(self._each_batch) if isinstance(piece, Normalize)]
        self._normalizer_at = places[-1] if learns and places else None
        self._shape = pipelines.network_inputs.shape or ()
        self._moments: dict[int, Moments] = {}
        self._players: dict[int, _Player] = {}

    def add(self, segment: Segment, rows: np.ndarray) -> None:
        """`rows` are the numbers that the replay gave it."""
        observations = self._layout.unflatten(segment.observations)
        if self._once:
            if segment.starts or segment.slot not in self._players:
                self._players[segment.slot] = _Player(self._once, self._actions)
            observations = self._players[segment.slot].play(observations, segment)
        self._store.add(observations)
        if self._normalizer_at is not None:
            normalizer = self._each_batch[self._normalizer_at]
            assert isinstance(normalizer, Normalize)
            leaves = normalizer.layout.flatten(self._through(self._each_batch[: self._normalizer_at], rows))
            for index in normalizer.scales:
                self._moments[index] = self._moments.get(index, Moments.empty()) + Moments.of(leaves[index])
            least = FEW_EPISODES_SHARE if len(self._replay.taught.rows) else MANY_EPISODES_SHARE
            fix_statistics(normalizer, self._moments, least)

    def take(self, rows: np.ndarray) -> Tree:
        return self._through(self._each_batch, rows)

    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation by which a vector of inputs is normalised."""
        if isinstance(last := self._each_batch[-1], Normalize):
            return last.scales[0].shift[0], 1 / last.scales[0].factor[0]
        return np.zeros(self._shape, np.float32), np.ones(self._shape, np.float32)

    def _through(self, pieces: Sequence[Connector], rows: np.ndarray) -> Tree:
        if self._frames:
            stack = [rows]
            for _ in range(self._frames - 1):  # the policy is asked once a chunk
                stack.insert(0, self._replay.back(stack[0], self._actions.chunk))
            frames = self._store.take(np.stack(stack, 1).ravel())
            data = map_tree(lambda leaf: leaf.reshape(len(rows), self._frames, *leaf.shape[1:]), frames)
        else:
            data = self._store.take(rows)
        context = Context(None, [], [])
        for piece in pieces:
            data = piece(data, context)
        return data


class _Player:
    """Plays one episode to the connectors, as if the policy were asked at every tick.

    It is really asked once a chunk, so each tick of a chunk has its own copy of the pieces that may remember.
    """

    def __init__(self, pieces: Sequence[Connector], actions: ActionRows) -> None:
        def own(piece: Connector) -> Connector:
            return piece if is_built_in(piece) and not isinstance(piece, FrameStack) else copy.deepcopy(piece)

        self._actions, self._tick = actions, 0
        self._pieces = [list(map(own, pieces)) for _ in range(actions.chunk)]
        self._last: deque[tuple[np.ndarray, float]] = deque(maxlen=actions.chunk)

    def play(self, observations: Tree, segment: Segment) -> Tree:
        results = []
        for row in range(len(segment.observations[0])):
            context = self._context()
            context.observation = data = map_tree(lambda leaf: leaf[row : row + 1], observations)  # noqa: B023
            for piece in self._pieces[self._tick % self._actions.chunk]:
                data = piece(data, context)
            results.append(data)
            self._tick += 1
            self._last += zip(segment.actions[row : row + 1], segment.rewards[row : row + 1], strict=True)
        return map_tree(lambda *leaves: np.concatenate(leaves), *results)

    def _context(self) -> Context:
        if self._tick < self._actions.chunk:
            return Context(np.ones(1, bool), [None], [None])
        rows, rewards = zip(*self._last, strict=True)
        reward = None if np.isnan(rewards).any() else np.array([sum(rewards)])
        last_action = self._actions.actions(np.array([rows]))
        return Context(None, [None], [None], last_action=last_action, last_reward=reward)

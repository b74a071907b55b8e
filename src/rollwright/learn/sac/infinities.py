"""Whether an infinite observation would reach SAC's network or its statistics."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from rollwright.connectors.connector import Connector
from rollwright.connectors.normalize import Normalize
from rollwright.data.context import Context
from rollwright.data.trees import Tree, named_leaves
from rollwright.policies.saved import Checkpoint


class InfinityProbe:
    """A range sensor may well read infinity, if a connector drops or bounds it."""

    def __init__(self, start: Checkpoint) -> None:
        self._start = start

    def survives(self, observation: Tree) -> bool:
        """`observation` is a batch of one."""
        context = Context(np.ones(1, bool), [None], [None], observation=observation)
        for piece in self._pieces:
            observation = piece(observation, context)
        leaves = (np.asarray(leaf) for _, leaf in named_leaves(observation))
        return not all(np.isfinite(leaf).all() for leaf in leaves if leaf.dtype.kind == "f")

    @cached_property
    def _pieces(self) -> list[Connector]:
        """Its own, since they may remember. A normaliser bounds its output, but learns from its input."""
        pipelines = self._start.config.pipelines()
        pipelines.set_state(self._start.state)
        return [piece for piece in pipelines.observation.pieces if not isinstance(piece, Normalize)]

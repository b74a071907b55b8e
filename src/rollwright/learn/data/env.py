"""What stands in for the env of a run that only learns from datasets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import repeat_space
from rollwright.data.trees import Array, Tree
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError
from rollwright.learn.data.source import DataSource
from rollwright.policies.fit import RECORDED_BOUNDS


class DatasetEnv(BatchedEnv):
    """The spaces and the signature of the env that the first dataset was recorded on."""

    num_envs = 1

    def __init__(self, sources: Sequence[DataSource], chunk: int | None) -> None:
        source = sources[0]
        self.observation_space, self.tasks = source.observation_space(), [None]
        self.signature = signature = source.signature()
        if (actions := source.action_space()) is None:
            spans = [other.action_span() for other in sources]
            spans = [span for span in spans if span.shape == spans[0].shape]  # the others are refused later
            low, high = np.min(spans, (0, 1)), np.max(spans, (0, 1))
            actions = spaces.Box(low.astype(np.float32), high.astype(np.float32))
            signature[RECORDED_BOUNDS] = True
        self.action_space = actions if chunk is None else repeat_space(actions, chunk)
        self.fps = source.dataset.facts.get("rate_hz") or source.dataset.fps

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> NoReturn:
        self.receive()

    def send(self, actions: Tree) -> NoReturn:
        self.receive()

    def receive(self) -> NoReturn:
        raise UsageError("this run has no env to play; give it one of env.id, env.target and env.remote")

    def close(self) -> None:
        return

"""What acts while SAC trains: the latest published actor, with noise."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rollwright.connectors.connector import State, state_under
from rollwright.data.context import Context
from rollwright.data.trees import Tree
from rollwright.learn.sac.actions import ActionRows
from rollwright.policies.agent import Agent
from rollwright.policies.correction import CorrectedPolicy, flat_head
from rollwright.policies.interface import Policy
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import MlpPolicy
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import MlpSpec

MOST_DEVIATIONS = 3.0
CORRELATION = 0.8  # from tick to tick, with demonstrations: a sparse reward tells only of a change that lasts
_UNTIMED = nullcontext()


class Explorer(Agent):
    """Its statistics come with its weights, so it learns none while it acts."""

    def __init__(self, start: Checkpoint, correlated: bool) -> None:
        agent = start.agent()
        super().__init__(agent.pipelines, agent.policy)
        self._start, base = start, start.config.base
        self._head = flat_head(base.limit) if base else ActionHead(self.pipelines.actions)
        self._draws = _Draws(ActionRows(self.pipelines.actions, start.config.chunk), CORRELATION * correlated)

    def act(self, context: Context, inference: AbstractContextManager[Any] = _UNTIMED) -> tuple[Tree, Tree]:
        return super().act(replace(context, training=False), inference)

    def adopt(self, state: State, random: np.random.Generator) -> None:
        self.pipelines.set_state(state)
        noisy = _Noisy(
            self._means(state),
            np.exp(state["network.log_std"]),
            self._head,
            partial(self._draws, random=random),
        )
        if isinstance(self.policy, CorrectedPolicy):
            self.policy.correction = noisy
        else:
            self.policy = noisy

    def _means(self, state: State) -> Policy:
        network, head = self._start.config.network, flat_head(np.full(self._head.width, np.inf, np.float32))
        if isinstance(network, MlpSpec):
            return MlpPolicy(network, state_under("network", state), head)
        from rollwright.policies.networks.torch_network import TorchPolicy

        actor = replace(self._start, state=state).module("actor", self.pipelines.network_inputs, head.width)
        return TorchPolicy(actor, head, "cpu")


class _Draws:
    """Standard normal numbers for each env's next chunk, in the order of a network's outputs."""

    def __init__(self, rows: ActionRows, correlation: float) -> None:
        self._rows, self._correlation = rows, correlation
        self._last: np.ndarray | None = None

    def __call__(self, envs: int, random: np.random.Generator) -> np.ndarray:
        draws = random.standard_normal((envs, self._rows.chunk, self._rows.width), np.float32)
        for tick in draws.swapaxes(0, 1):
            if self._last is not None:
                tick[:] = self._correlation * self._last + (1 - self._correlation**2) ** 0.5 * tick
            self._last = tick
        return self._rows.flat(draws).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)


class _Noisy(Policy):
    def __init__(
        self, means: Policy, std: np.ndarray, head: ActionHead, draw: Callable[[int], np.ndarray]
    ) -> None:
        self._means, self._std, self._head, self._draw = means, std, head, draw

    def act(self, observations: Tree, context: Context) -> Tree:
        means = self._means.act(observations, context)
        return self._head.actions(means + self._std * self._draw(len(means)))

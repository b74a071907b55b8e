"""What acts while SAC trains: the latest published actor, with noise."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from rollwright.connectors.connector import State, state_under
from rollwright.data.context import Context
from rollwright.data.trees import Tree
from rollwright.policies.agent import Agent
from rollwright.policies.correction import CorrectedPolicy, flat_head
from rollwright.policies.interface import Policy
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import MlpPolicy
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import MlpSpec

MOST_DEVIATIONS = 3.0
_UNTIMED = nullcontext()


class Explorer(Agent):
    """Its statistics come with its weights, so it learns none while it acts."""

    def __init__(self, start: Checkpoint) -> None:
        agent = start.agent()
        super().__init__(agent.pipelines, agent.policy)
        self._start, base = start, start.config.base
        self._head = flat_head(base.limit) if base else ActionHead(self.pipelines.actions)

    def act(self, context: Context, inference: AbstractContextManager[Any] = _UNTIMED) -> tuple[Tree, Tree]:
        return super().act(replace(context, training=False), inference)

    def adopt(self, state: State, random: np.random.Generator) -> None:
        self.pipelines.set_state(state)
        noisy = _Noisy(self._means(state), np.exp(state["network.log_std"]), self._head, random)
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


class _Noisy(Policy):
    def __init__(self, means: Policy, std: np.ndarray, head: ActionHead, random: np.random.Generator) -> None:
        self._means, self._std, self._head, self._random = means, std, head, random

    def act(self, observations: Tree, context: Context) -> Tree:
        means = self._means.act(observations, context)
        noise = self._random.standard_normal(means.shape, np.float32).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        return self._head.actions(means + self._std * noise)

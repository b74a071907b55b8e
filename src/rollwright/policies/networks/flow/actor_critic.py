"""A flow as a network that learns by PPO. Importing this loads torch."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from torch import nn

from rollwright.data.arrays import to_device
from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.policies.interface import Sampler
from rollwright.policies.networks.flow.chain import Chain, VelocityField
from rollwright.policies.networks.flow.sde_spec import FlowSamplingSpec
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.torch_actor_critic import TorchTowers, any_leaf
from rollwright.policies.networks.torch_network import as_tensors


class FlowSampler(Sampler):
    """With a `limit`, no output is further than that from the plain flow's for the same starting noise."""

    def __init__(
        self,
        flow: VelocityField,
        chain: Chain,
        head: ActionHead,
        limit: torch.Tensor | None,
        generator: torch.Generator,
    ) -> None:
        self._flow, self._chain, self._head = flow, chain, head
        self._limit, self._generator = limit, generator
        self._draws: list[dict[str, torch.Tensor]] = []
        self._place: Array = None

    @torch.no_grad()
    def act(self, observations: Tree, context: Context) -> Tree:
        flow, chain = self._flow, self._chain
        if self._place is None:
            self._place = any_leaf(observations)
            self._head.move_to(self._place)
        features = flow.features(as_tensors(observations, self._generator.device))
        start, noisy, noise = chain.draw(len(self._place), self._generator)
        end, links = chain.walk(flow, features, start, noisy, noise)
        self._draws.append({**links, "noise": noise})
        outputs = flow.outputs(end)
        if (
            self._limit is not None
        ):  # like clipping to the bounds, this is the env's side: PPO scores the walk
            plain = flow.outputs(chain.walk(flow, features, start, noisy[:, :0], noise[:, :0])[0])
            outputs = outputs.clamp(plain - self._limit, plain + self._limit)
        return self._head.actions(to_device(outputs, self._place))

    def drawn(self, ticks: Array) -> tuple[Tree, Array]:
        action = map_tree(lambda *leaves: torch.cat(leaves), *self._draws)
        action["ticks"] = to_device(ticks.reshape(-1), action["step"])
        log_prob, _ = self._chain.likelihood(action.pop("noise"), action["step"], action["ticks"])
        return map_tree(
            lambda leaf: to_device(leaf.unflatten(0, ticks.shape), self._place), (action, log_prob)
        )


class FlowActorCritic(TorchTowers):
    """`flow` is a module that is a `VelocityField`. The critic and the noise's limit join its state dict.

    `rows` says for each entry of x in which row of the chunk it is played, or -1 if in none.
    """

    def __init__(
        self,
        flow: Any,
        rows: np.ndarray,
        critic: nn.Module,
        head: ActionHead,
        sampling: FlowSamplingSpec,
        noise_limit: np.ndarray | None,
        device: torch.device,
    ) -> None:
        self._chain, self._head = Chain(flow.steps, rows, sampling, device), head
        self._acting = copy.deepcopy(flow).to(device)  # with `overlap` it acts while the original learns
        flow.critic = critic
        flow.register_buffer("noise_limit", None if noise_limit is None else torch.tensor(noise_limit))
        super().__init__(flow, device, cuda_graph=False)

    def sampler(self, steps: int, random: np.random.Generator) -> Sampler:
        self._acting.load_state_dict(self.module.state_dict(), strict=False)
        generator = torch.Generator(self.device).manual_seed(int(random.integers(2**63)))
        return FlowSampler(self._acting, self._chain, self._head, self.module.noise_limit, generator)

    def score(self, inputs: Tree, action: Tree) -> tuple[torch.Tensor, torch.Tensor]:
        noise = self._chain.noise_of(self.module, self.module.features(inputs), action)
        return self._chain.likelihood(noise, action["step"], action["ticks"])

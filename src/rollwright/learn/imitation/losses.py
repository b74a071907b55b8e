"""What each kind of network minimises to imitate. Importing this loads torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from rollwright.connectors.connector import State, join_states
from rollwright.data.trees import Tree, map_tree
from rollwright.learn.torch_state import copied
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import FlowSpec, MlpSpec

_LEAST_NOISE = 0.2  # of the actions' deviation: with less, PPO's first update throws the policy away


class Loss(nn.Module, ABC):
    """Holds the network. `mean` and `scale` are those of the rows' continuous entries."""

    @abstractmethod
    def forward(self, batch: Tree) -> torch.Tensor:
        """The mean over the entries that are not masked. It draws from torch's own generator."""

    @abstractmethod
    def weights(self, sample: Iterable[Tree]) -> State:
        """Copies, as a checkpoint holds them under `network`. `sample` gives a few minibatches."""


class FlowMatching(Loss):
    """The squared error of the velocity on the straight path from the action to noise."""

    def __init__(
        self, start: Checkpoint, inputs: spaces.Space, mean: np.ndarray, scale: np.ndarray, draws: int
    ) -> None:
        super().__init__()
        self.flow, self._draws = start.flow(inputs, len(mean)), draws
        if not start.trained:
            self.flow.action_mean.copy_(torch.tensor(mean))
            self.flow.action_scale.copy_(torch.tensor(scale))

    def forward(self, batch: Tree) -> torch.Tensor:
        flow = self.flow
        rows = flow.features(batch["inputs"]), batch["continuous"], batch["continuous_mask"]
        if self._draws > 1:
            rows = map_tree(lambda leaf: leaf.repeat_interleave(self._draws, 0), rows)
        features, action, mask = rows
        action = (action - flow.action_mean) / flow.action_scale
        noise = torch.randn_like(action)
        t = 0.001 + 0.999 * torch.rand_like(action[:, 0]) ** (1 / 1.5)  # Beta(1.5, 1), as pi0 draws it
        velocity = flow.velocity(features, torch.lerp(action, noise, t[:, None]), t)
        return ((velocity - (noise - action)).square() * mask).sum() / mask.sum()

    def weights(self, sample: Iterable[Tree]) -> State:
        return copied(self.flow)


class Regression(Loss):
    """The squared error of each mean in deviations, and the cross-entropy of each choice.

    The built-in network learns outputs of unit scale, and a checkpoint gets its last layer in real units.
    """

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(
        self, start: Checkpoint, inputs: spaces.Space, mean: np.ndarray, scale: np.ndarray, head: ActionHead
    ) -> None:
        super().__init__()
        network, logits = start.config.network, (0, head.width - head.continuous)
        self.actor, self._head = start.module("actor", inputs, head.width), head
        self._mean, self._scale = np.pad(mean, logits), np.pad(scale, logits, constant_values=1)
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("scale", torch.tensor(scale))
        self._last = str(len(network.hidden)) if isinstance(network, MlpSpec) else None
        if self._last and start.trained:
            layer = self.actor.get_submodule(self._last)
            layer.weight.data /= torch.tensor(self._scale)
            layer.bias.data = (layer.bias.data - torch.tensor(self._mean)) / torch.tensor(self._scale)

    def forward(self, batch: Tree) -> torch.Tensor:
        errors, outputs = self._errors(batch)
        total = errors.square().sum()
        if self._head.sizes:
            self._head.move_to(outputs)
            chosen = self._head.logits(outputs).log_softmax(-1).gather(-1, batch["choices"][..., None])
            total = total - (chosen[..., 0] * batch["choices_mask"]).sum()
        return total / (batch["continuous_mask"].sum() + batch["choices_mask"].sum())

    @torch.no_grad()
    def weights(self, sample: Iterable[Tree]) -> State:
        """The exploration noise is what the network leaves unexplained."""
        actor = copied(self.actor)
        if self._last:
            actor[f"{self._last}.weight"] *= self._scale
            actor[f"{self._last}.bias"] = actor[f"{self._last}.bias"] * self._scale + self._mean
        errors = torch.cat([self._errors(batch)[0] for batch in sample])
        std = errors.square().mean(0).sqrt().clamp(min=_LEAST_NOISE) * self.scale
        return {**join_states(actor=actor), "log_std": std.log().cpu().numpy()}

    def _errors(self, batch: Tree) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.actor(batch["inputs"]).reshape(-1, self._head.width)
        means = outputs[:, : self._head.continuous]
        means = means * self.scale + self.mean if self._last else means
        return (means - batch["continuous"]) / self.scale * batch["continuous_mask"], outputs


def make_loss(start: Checkpoint, mean: np.ndarray, scale: np.ndarray, has_pictures: bool) -> Loss:
    pipelines = start.config.pipelines()
    if isinstance(start.config.network, FlowSpec):  # a picture's features cost more than several velocities
        return FlowMatching(start, pipelines.network_inputs, mean, scale, draws=4 if has_pictures else 1)
    return Regression(start, pipelines.network_inputs, mean, scale, ActionHead(pipelines.actions))

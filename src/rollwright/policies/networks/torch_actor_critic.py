"""Any torch actor and critic as a network that learns, on any device. Nothing here waits for the device."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from rollwright.connectors.connector import State
from rollwright.data.arrays import to_device
from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree, map_tree, named_leaves
from rollwright.policies.interface import Sampler
from rollwright.policies.networks.cuda_graph import Graphed
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.held_noise import HeldNoise
from rollwright.policies.networks.torch_distribution import likelihood, noise
from rollwright.policies.networks.torch_network import as_tensors

_NOISE_BLOCK = 64  # steps of noise drawn at once


class TorchTowers(ABC):
    """An actor and a critic that learn by autograd. A subclass gives the actor its distribution.

    `module` has a `critic`. A checkpoint stores its state dict, and parameters with `requires_grad` learn.
    """

    def __init__(self, module: nn.Module, device: torch.device, cuda_graph: bool) -> None:
        self.module: Any = module.to(device)
        self.device, self.cuda_graph = device, cuda_graph

    @abstractmethod
    def sampler(self, steps: int, random: np.random.Generator) -> Sampler: ...

    @abstractmethod
    def score(self, inputs: Tree, action: Tree) -> tuple[torch.Tensor, torch.Tensor]:
        """The (B,) log-probabilities of a sampler's draws, and the mean entropy."""

    def value(self, critic_inputs: Tree) -> torch.Tensor:
        return self.module.critic(critic_inputs).reshape(-1)

    @torch.no_grad()
    def log_probs(self, inputs: Tree, action: Tree) -> Array:
        return to_device(self.score(*as_tensors((inputs, action), self.device))[0], any_leaf(inputs))

    @torch.no_grad()
    def values(self, critic_inputs: Tree) -> Array:
        return to_device(self.value(as_tensors(critic_inputs, self.device)), any_leaf(critic_inputs))

    def graphed(self, function: Callable[[Tree], Any]) -> Callable[[Tree], Any]:
        return Graphed(function, self.device) if self.cuda_graph else function


class TorchSampler(Sampler):
    """Gives its results where the observations are: on the host for numpy.

    With `hold_steps`, the actor gives its last hidden layer behind its outputs.
    """

    def __init__(
        self,
        actor: Callable[[Tree], torch.Tensor],
        log_std: torch.Tensor,
        heads: tuple[ActionHead, ActionHead],
        steps: int,
        seed: int,
        hold_steps: int | None = None,
    ) -> None:
        self._actor, self._log_std, (self._head, self._env_head) = actor, log_std, heads
        self._block, self._generator = min(steps, _NOISE_BLOCK), torch.Generator(log_std.device)
        self._generator.manual_seed(seed)
        self._noise: Iterator[torch.Tensor] = iter(())
        self._outputs: list[torch.Tensor] = []
        self._samples: list[torch.Tensor] = []
        self._place: Array = None
        self._held = HeldNoise(self._head.continuous, hold_steps, self._normal) if hold_steps else None

    def act(self, observations: Tree, context: Context) -> Tree:
        if self._place is None:
            self._place = any_leaf(observations)
            self._env_head.move_to(self._place)
        if len(self._samples) % self._block == 0:
            shape = (self._block, len(self._place))
            self._noise = iter(noise(self._head, self._log_std, shape, self._generator))
        outputs, added = self._forward(observations, context), next(self._noise)
        if self._held:
            outputs, features = outputs[:, : self._head.width].clone(), outputs[:, self._head.width :]
            added[:, : self._head.continuous] = self._held.draw(features) * self._log_std.exp()
        self._outputs.append(outputs)
        self._samples.append(outputs + added)
        return self._env_head.actions(to_device(self._samples[-1], self._place))

    def drawn(self, ticks: Array) -> tuple[Tree, Array]:
        head, action = self._head, self._head.drawn(torch.cat(self._samples))
        log_prob, _ = likelihood(head, torch.cat(self._outputs), self._log_std, action)
        by_step = (len(self._samples), -1)
        return map_tree(lambda leaf: to_device(leaf.unflatten(0, by_step), self._place), (action, log_prob))

    def _forward(self, observations: Tree, context: Context) -> torch.Tensor:
        return self._actor(as_tensors(observations, self._log_std.device))

    def _normal(self, shape: tuple[int, ...]) -> torch.Tensor:
        return self._log_std.new_empty(shape).normal_(generator=self._generator)


class TorchActorCritic(TorchTowers):
    """The actor gives means and logits, and the module also holds the Gaussian's `log_std`."""

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        actions: spaces.Space,
        weights: State,
        device: torch.device,
        *,
        cuda_graph: bool = False,
        noise_hold_steps: int | None = None,
    ) -> None:
        super().__init__(nn.ModuleDict({"actor": actor, "critic": critic}), device, cuda_graph)
        self._head, self._env_head = ActionHead(actions), ActionHead(actions)
        self.module.log_std = nn.Parameter(torch.zeros(self._head.continuous, device=device))
        self.module.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
        self._head.move_to(self.module.log_std)
        self._hold_steps = noise_hold_steps
        self._acting: Any = copy.deepcopy(actor)  # with `overlap` it acts while the original learns
        self._act = self.graphed(self._outputs)

    def sampler(self, steps: int, random: np.random.Generator) -> Sampler:
        log_std, seed = self._begin_rollout(random)
        return TorchSampler(self._act, log_std, (self._head, self._env_head), steps, seed, self._hold_steps)

    def score(self, inputs: Tree, action: Tree) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.module.actor(inputs).reshape(-1, self._head.width)
        return likelihood(self._head, outputs, self.module.log_std, action)

    def _begin_rollout(self, random: np.random.Generator) -> tuple[torch.Tensor, int]:
        """Bring the acting copy up to date, and return a sampler's `log_std` and seed."""
        self._acting.load_state_dict(self.module.actor.state_dict())
        return self.module.log_std.detach().clone(), int(random.integers(2**63))

    @torch.no_grad()
    def _outputs(self, observations: Tree) -> torch.Tensor:
        if self._hold_steps:
            return self._acting.outputs_and_features(observations)
        return self._acting(observations).reshape(-1, self._head.width).clone()


def any_leaf(tree: Tree) -> Array:
    return next(named_leaves(tree))[1]

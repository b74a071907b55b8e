"""Any torch actor and critic as a PPO model, on any device. Nothing here waits for the device."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import astuple
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from rollwright.connectors.connector import State, join_states, state_under
from rollwright.data.arrays import to_device, to_host
from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree, map_tree, named_leaves
from rollwright.errors import UsageError
from rollwright.learn.adam import BETAS, EPSILON
from rollwright.learn.graphs import Graphed
from rollwright.learn.ppo.model import Objective, Sampler
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.torch_distribution import likelihood, noise
from rollwright.policies.networks.torch_network import as_tensors

_NOISE_BLOCK = 64  # steps of noise drawn at once


class TorchSampler(Sampler):
    """Gives its results where the observations are: on the host for numpy."""

    def __init__(
        self,
        actor: Callable[[Tree], torch.Tensor],
        log_std: torch.Tensor,
        heads: tuple[ActionHead, ActionHead],
        steps: int,
        seed: int,
    ) -> None:
        self._actor, self._log_std, (self._head, self._env_head) = actor, log_std, heads
        self._block, self._generator = min(steps, _NOISE_BLOCK), torch.Generator(log_std.device)
        self._generator.manual_seed(seed)
        self._noise: Iterator[torch.Tensor] = iter(())
        self._outputs: list[torch.Tensor] = []
        self._samples: list[torch.Tensor] = []
        self._place: Array = None

    def act(self, observations: Tree, context: Context) -> Tree:
        if self._place is None:
            self._place = _any_leaf(observations)
            self._env_head.move_beside(self._place)
        if len(self._samples) % self._block == 0:
            shape = (self._block, len(self._place))
            self._noise = iter(noise(self._head, self._log_std, shape, self._generator))
        self._outputs.append(self._actor(as_tensors(observations, self._log_std.device)))
        self._samples.append(self._outputs[-1] + next(self._noise))
        return self._env_head.actions(to_device(self._samples[-1], self._place))

    def drawn(self) -> tuple[Tree, Array]:
        head, samples = self._head, torch.cat(self._samples)
        action = {}
        if head.continuous:
            action["continuous"] = samples[:, : head.continuous].contiguous()
        if head.sizes:
            action["choices"] = head.logits(samples).argmax(-1)
        log_prob, _ = likelihood(head, torch.cat(self._outputs), self._log_std, action)
        by_step = (len(self._samples), -1)
        return map_tree(lambda leaf: to_device(leaf.unflatten(0, by_step), self._place), (action, log_prob))


class TorchModel:
    """The weights that learn are views of one flat tensor, in the order of the numpy model's.

    Every number that changes between minibatches is a tensor, so that a CUDA graph sees it change.
    """

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        actions: spaces.Space,
        device: torch.device,
        *,
        cuda_graph: bool = False,
    ) -> None:
        self._device, self._head, self._env_head = device, ActionHead(actions), ActionHead(actions)
        self._network: Any = nn.ModuleDict({"actor": actor, "critic": critic}).to(device)
        self._network.log_std = nn.Parameter(torch.zeros(self._head.continuous, device=device))
        self._acting = copy.deepcopy(actor)  # with `overlap` it acts while the original learns
        self._parameters = [p for _, p in sorted(self._network.named_parameters()) if p.requires_grad]
        self._flat = torch.cat([parameter.detach().reshape(-1) for parameter in self._parameters])
        views = self._flat.split([parameter.numel() for parameter in self._parameters])
        for parameter, view in zip(self._parameters, views, strict=True):
            parameter.data = view.view(parameter.shape)
        self._head.move_beside(self._flat)
        self.gradient, self._mean, self._square = (torch.zeros_like(self._flat) for _ in range(3))
        self._steps = torch.zeros((), dtype=torch.float64, device=device)
        self._objective, self._stride = _Scalars(3, device), _Scalars(2, device)
        work: list[Callable[[Tree], Any]] = [self._outputs, self._gradient_of_loss, self._adam_step]
        if cuda_graph:
            work = [Graphed(function, device) for function in work]
        self._act, self._differentiate, self._adam = work

    def sampler(self, steps: int, random: np.random.Generator) -> Sampler:
        self._acting.load_state_dict(self._network.actor.state_dict())
        log_std, seed = self._network.log_std.detach().clone(), int(random.integers(2**63))
        return TorchSampler(self._act, log_std, (self._head, self._env_head), steps, seed)

    @torch.no_grad()
    def values(self, critic_inputs: Tree) -> Array:
        values = self._network.critic(as_tensors(critic_inputs, self._device)).reshape(-1)
        return to_device(values, _any_leaf(critic_inputs))

    def find_gradient(self, minibatch: Tree, objective: Objective) -> Array:
        self._objective.set(*astuple(objective))
        return self._differentiate(as_tensors(minibatch, self._device))

    def descend(self, learning_rate: float, max_grad_norm: float | None) -> None:
        self._stride.set(learning_rate, torch.inf if max_grad_norm is None else max_grad_norm)
        self._adam(())

    def get_state(self) -> State:
        optimizer = {"mean": self._mean, "square": self._square, "steps": self._steps.long()}
        tensors = join_states(network=self._network.state_dict(), optimizer=optimizer)  # type: ignore[arg-type]
        return {name: np.array(to_host(tensor)) for name, tensor in tensors.items()}

    def set_state(self, state: State) -> None:
        self._network.load_state_dict({k: torch.tensor(v) for k, v in state_under("network", state).items()})
        if optimizer := state_under("optimizer", state):
            if optimizer["mean"].shape != self._mean.shape:
                raise UsageError("the checkpoint's optimiser was made for other trainable weights")
            for name, own in (("mean", self._mean), ("square", self._square), ("steps", self._steps)):
                own.copy_(torch.tensor(optimizer[name]))

    @torch.no_grad()
    def _outputs(self, observations: Tree) -> torch.Tensor:
        return self._acting(observations).reshape(-1, self._head.width).clone()

    @torch.enable_grad()
    def _gradient_of_loss(self, minibatch: Tree) -> torch.Tensor:
        network, (clip_range, value_coef, entropy_coef) = self._network, self._objective.tensors
        advantage = minibatch["advantage"]
        deviation, mean = torch.std_mean(advantage, correction=min(len(advantage) - 1, 1))
        advantage = (advantage - mean) / (deviation + 1e-8)

        outputs = network.actor(minibatch["observation"]).reshape(-1, self._head.width)
        log_prob, entropy = likelihood(self._head, outputs, network.log_std, minibatch["action"])
        log_ratio = log_prob - minibatch["log_prob"]
        ratio = log_ratio.exp()
        bounded = ratio.clamp(1 - clip_range, 1 + clip_range)
        policy_loss = -torch.minimum(ratio * advantage, bounded * advantage).mean()

        values = network.critic(minibatch.get("critic_observation", minibatch["observation"])).reshape(-1)
        value_loss = (values - minibatch["return"]).square().mean()

        loss = policy_loss + value_coef * value_loss - entropy_coef * entropy
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():
            torch.cat([gradient.reshape(-1) for gradient in gradients], out=self.gradient)
            kl, clipped = (ratio - 1 - log_ratio).mean(), (bounded != ratio).float().mean()
            return torch.stack([policy_loss, value_loss, entropy, kl, clipped])

    def _adam_step(self, _: Tree) -> None:
        learning_rate, max_norm = self._stride.tensors
        gradient = self.gradient * (max_norm / (self.gradient.norm() + 1e-6)).clamp(max=1)
        self._steps += 1
        self._mean.lerp_(gradient, 1 - BETAS[0])
        self._square.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        spread = (self._square / (1 - BETAS[1] ** self._steps)).sqrt_().add_(EPSILON)
        self._flat.addcdiv_(self._mean * (learning_rate / (1 - BETAS[0] ** self._steps)), spread, value=-1)


class _Scalars:
    """Host numbers on the device. Filling sends one as a kernel's argument, where a copy would wait."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.tensors = torch.zeros(count, device=device).unbind()
        self._numbers: tuple[float, ...] = ()

    def set(self, *numbers: float) -> None:
        if numbers != self._numbers:
            self._numbers = numbers
            for tensor, number in zip(self.tensors, numbers, strict=True):
                tensor.fill_(number)


def _any_leaf(tree: Tree) -> Array:
    return next(named_leaves(tree))[1]

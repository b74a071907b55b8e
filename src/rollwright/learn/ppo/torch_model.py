"""PPO's loss by autograd, for any torch network on any device. Nothing here waits for the device."""

from __future__ import annotations

import math
from dataclasses import astuple

import numpy as np
import torch

from rollwright.connectors.connector import State, join_states
from rollwright.data.arrays import to_host
from rollwright.data.trees import Array, Tree
from rollwright.errors import UsageError
from rollwright.learn.adam import BETAS, EPSILON
from rollwright.learn.ppo.model import Objective
from rollwright.policies.networks.torch_actor_critic import TorchTowers
from rollwright.policies.networks.torch_network import as_tensors


class TorchModel:
    """The weights that learn are views of one flat tensor, in the order of the numpy model's.

    Every number that changes between minibatches is a tensor, so that a CUDA graph sees it change.
    """

    def __init__(self, network: TorchTowers, optimizer: State) -> None:
        self.network, device = network, network.device
        learning = {name: p for name, p in sorted(network.module.named_parameters()) if p.requires_grad}
        self._parameters = list(learning.values())
        self._of_critic = torch.cat(
            [
                torch.full([p.numel()], name.startswith("critic."), device=device)
                for name, p in learning.items()
            ]
        )
        self._flat = torch.cat([parameter.detach().reshape(-1) for parameter in self._parameters])
        views = self._flat.split([parameter.numel() for parameter in self._parameters])
        for parameter, view in zip(self._parameters, views, strict=True):
            parameter.data = view.view(parameter.shape)
        self.gradient, self._mean, self._square = (torch.zeros_like(self._flat) for _ in range(3))
        self._steps = torch.zeros((), dtype=torch.int64, device=device)
        self._objective, self._stride = _Scalars(4, device), _Scalars(3, device)
        self._differentiate, self._adam = map(network.graphed, (self._gradient_of_loss, self._adam_step))
        if optimizer:
            if optimizer["mean"].shape != self._mean.shape:
                raise UsageError("the checkpoint's optimiser was made for other trainable weights")
            for name, own in (("mean", self._mean), ("square", self._square), ("steps", self._steps)):
                own.copy_(torch.tensor(optimizer[name]))

    def find_gradient(self, minibatch: Tree, objective: Objective) -> Array:
        self._objective.set(*astuple(objective))
        return self._differentiate(as_tensors(minibatch, self.network.device))

    def descend(self, actor_rate: float, critic_rate: float, max_grad_norm: float | None) -> None:
        self._stride.set(actor_rate, critic_rate, torch.inf if max_grad_norm is None else max_grad_norm)
        self._adam(())

    def get_state(self) -> State:
        optimizer = {"mean": self._mean, "square": self._square, "steps": self._steps}
        tensors = join_states(network=self.network.module.state_dict(), optimizer=optimizer)  # type: ignore[arg-type]
        return {name: np.array(to_host(tensor)) for name, tensor in tensors.items()}

    @torch.enable_grad()
    def _gradient_of_loss(self, minibatch: Tree) -> torch.Tensor:
        network, (clip_range, value_coef, entropy_coef, pull) = self.network, self._objective.tensors
        advantage = minibatch["advantage"]
        deviation, mean = torch.std_mean(advantage, correction=min(len(advantage) - 1, 1))
        advantage = (advantage - mean) / (deviation + 1e-8)

        log_prob, entropy = network.score(minibatch["observation"], minibatch["action"])
        log_ratio = log_prob - minibatch["log_prob"]
        ratio = log_ratio.exp()
        bounded = ratio.clamp(1 - clip_range, 1 + clip_range)
        policy_loss = -torch.minimum(ratio * advantage, bounded * advantage).mean()

        values = network.value(minibatch.get("critic_observation", minibatch["observation"]))
        value_loss = (values - minibatch["return"]).square().mean()

        loss = policy_loss + value_coef * value_loss - entropy_coef * entropy
        if "reference_log_prob" in minibatch:
            loss = loss + pull * (log_prob - minibatch["reference_log_prob"]).square().mean() / 2
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():
            torch.cat([gradient.reshape(-1) for gradient in gradients], out=self.gradient)
            kl, clipped = (ratio - 1 - log_ratio).mean(), (bounded != ratio).float().mean()
            return torch.stack([policy_loss, value_loss, entropy, kl, clipped])

    def _adam_step(self, _: Tree) -> None:
        actor_rate, critic_rate, max_norm = self._stride.tensors
        gradient = self.gradient * (max_norm / (self.gradient.norm() + 1e-6)).clamp(max=1)
        self._steps += 1
        self._mean.lerp_(gradient, 1 - BETAS[0])
        self._square.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        # 1 - beta**steps, in a form that is exact in float32: Apple's GPUs have no float64.
        first, second = (-torch.expm1(self._steps * math.log(beta)) for beta in BETAS)
        spread = (self._square / second).sqrt_().add_(EPSILON)
        rates = torch.where(self._of_critic, critic_rate / first, actor_rate / first)
        self._flat.addcdiv_(self._mean * rates, spread, value=-1)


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

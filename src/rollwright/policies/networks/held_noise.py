"""Exploration noise that is correlated in time, after gSDE (Raffin, Kober and Stulp, 2021).

Each slot holds a matrix of standard normal numbers for some steps, and its noise is the actor's last hidden
layer times that matrix. Unlike in gSDE, the layer is first scaled to length 1. For any observation the noise
is then standard normal, so an action has the same Gaussian as under independent noise, and `log_std` keeps
its meaning. As in gSDE, that density is not conditioned on the earlier actions of the same hold.

gSDE's own deviation is exp(log_std_init) times the layer's length. For normalised observations, that length
starts near 0.3 sqrt(width) with tanh and uniform weights, and from 0.1 to 0.9 sqrt(width) with others.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree
from rollwright.policies.interface import Sampler
from rollwright.policies.networks.distribution import noise
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import ACTIVATIONS, Weights, forward
from rollwright.policies.networks.mlp_actor_critic import MlpActorCritic, MlpSampler

_CONSTANT = 1e-3  # one more feature, so that a layer of zeros has a direction too


class HeldNoise:
    """`normal` draws an array of a shape, where the features are."""

    def __init__(self, size: int, hold_steps: int, normal: Callable[[tuple[int, ...]], Array]) -> None:
        self._size, self._hold_steps, self._normal, self._steps = size, hold_steps, normal, 0

    def draw(self, features: Array) -> Array:
        """(N, size) for features (N, F)."""
        if self._steps % self._hold_steps == 0:
            self._matrices = self._normal((len(features), 1 + features.shape[1], self._size))
        self._steps += 1
        mixed = (features[:, None] @ self._matrices[:, 1:])[:, 0] + _CONSTANT * self._matrices[:, 0]
        return mixed / ((features * features).sum(1)[:, None] + _CONSTANT**2) ** 0.5


class _HeldNoiseSampler(MlpSampler):
    def __init__(
        self,
        weights: Weights,
        activation: str,
        head: ActionHead,
        hold_steps: int,
        random: np.random.Generator,
    ) -> None:
        super().__init__(weights, activation, head, 1, random)
        self._held = HeldNoise(head.continuous, hold_steps, partial(random.standard_normal, dtype=np.float32))

    def act(self, observations: Tree, context: Context) -> Tree:
        head, features = self._head, observations
        if hidden := self._layers[:-1]:
            features = ACTIVATIONS[self._activation](forward(hidden, self._activation, observations))
        outputs = forward(self._layers[-1:], self._activation, features)
        added = noise(head, self._log_std, (len(outputs),), self._random)  # choices stay independent
        added[:, : head.continuous] = self._held.draw(features) * np.exp(self._log_std)
        self._outputs.append(outputs)
        self._samples.append(outputs + added)
        return head.actions(self._samples[-1])


class HeldNoiseMlp(MlpActorCritic):
    """Only its sampler differs."""

    def __init__(self, weights: Weights, activation: str, head: ActionHead, hold_steps: int) -> None:
        super().__init__(weights, activation, head)
        self._hold_steps = hold_steps

    def sampler(self, steps: int, random: np.random.Generator) -> Sampler:
        return _HeldNoiseSampler(self.weights, self.activation, self.head, self._hold_steps, random)

"""The built-in MLP as a PPO model, with its backward pass written out in numpy.

Small networks spend most of autograd's time on bookkeeping. A property test holds this to autograd.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from rollwright.connectors.connector import State, join_states, state_under
from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.learn.adam import Adam
from rollwright.learn.ppo.model import Objective, Sampler
from rollwright.policies.networks.distribution import Likelihood, noise
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import ACTIVATIONS, Layers, Weights, forward, layers_of

# From the activation's result, which they overwrite.
_SLOPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": lambda y: np.subtract(1, np.square(y, out=y), out=y),
    "relu": lambda y: np.sign(y, out=y),
    "elu": lambda y: np.add(np.minimum(y, 0, out=y), 1, out=y),
}
_NOISE_BLOCK = 256  # steps of noise drawn at once
_CACHED_NUMBERS = 2**14  # a layer's output of this size stays in the cache, and needs no fresh pages


class MlpSampler(Sampler):
    def __init__(
        self, weights: Weights, activation: str, head: ActionHead, steps: int, random: np.random.Generator
    ) -> None:
        self._layers = [(weight.copy(), bias.copy()) for weight, bias in layers_of(weights, "actor")]
        self._log_std, self._activation, self._head = weights["log_std"].copy(), activation, head
        self._block, self._random = min(steps, _NOISE_BLOCK), random
        self._noise: Iterator[np.ndarray] = iter(())
        self._outputs: list[np.ndarray] = []
        self._samples: list[np.ndarray] = []

    def act(self, observations: Tree, context: Context) -> Tree:
        if not self._samples:  # for a few rows, broadcasting a bias costs more than adding it
            self._layers = [(weight, np.tile(bias, (len(observations), 1))) for weight, bias in self._layers]
        if len(self._samples) % self._block == 0:
            self._noise = iter(
                noise(self._head, self._log_std, (self._block, len(observations)), self._random)
            )
        outputs = forward(self._layers, self._activation, observations)
        sample = outputs + next(self._noise)
        self._outputs.append(outputs)
        self._samples.append(sample)
        return self._head.actions(sample)

    def drawn(self) -> tuple[Tree, Array]:
        head, samples = self._head, np.concatenate(self._samples)
        action = {}
        if head.continuous:
            action["continuous"] = np.ascontiguousarray(samples[:, : head.continuous])
        if head.sizes:
            action["choices"] = head.logits(samples).argmax(-1)
        log_prob = Likelihood(head, np.concatenate(self._outputs), self._log_std, action).log_prob
        steps = len(self._samples)
        return map_tree(lambda leaf: leaf.reshape(steps, -1, leaf.shape[1]), action), log_prob.reshape(
            steps, -1
        )


class MlpModel:
    """All weights are views of one flat array, and so are their gradients."""

    def __init__(self, weights: Weights, activation: str, head: ActionHead) -> None:
        self._activation, self._head = activation, head
        size = sum(weight.size for weight in weights.values())
        self._flat, self._flat_gradient = np.zeros(size, np.float32), np.zeros(size, np.float32)
        self.weights, self.gradients = _views(self._flat, weights), _views(self._flat_gradient, weights)
        self._towers = {
            tower: (layers_of(self.weights, tower), layers_of(self.gradients, tower))
            for tower in ("actor", "critic")
        }
        self._adam = Adam(size)
        self.set_state(join_states(network=weights))

    def is_small(self, batch_size: int) -> bool:
        """Whether its products are too short for a second thread, which stalls them on a busy machine."""
        return batch_size * max(weight.size for weight in self.weights.values()) < 2**25

    def sampler(self, steps: int, random: np.random.Generator) -> Sampler:
        return MlpSampler(self.weights, self._activation, self._head, steps, random)

    def values(self, critic_inputs: Tree) -> Array:
        layers = self._towers["critic"][0]
        rows = max(_CACHED_NUMBERS // max(bias.size for _, bias in layers), 256)
        blocks = (critic_inputs[start : start + rows] for start in range(0, len(critic_inputs), rows))
        return np.concatenate([forward(layers, self._activation, block)[:, 0] for block in blocks])

    def find_gradient(self, minibatch: Tree, objective: Objective) -> Array:
        count = len(minibatch["advantage"])
        ones = np.ones(count, np.float32)  # a product with it sums faster than numpy's sum does
        advantage = minibatch["advantage"] - float(minibatch["advantage"] @ ones) / count
        advantage /= math.sqrt(float(advantage @ advantage) / max(count - 1, 1)) + 1e-8

        actor = self._forward(self._towers["actor"][0], minibatch["observation"])
        likelihood = Likelihood(self._head, actor.pop(), self.weights["log_std"], minibatch["action"])
        log_ratio = likelihood.log_prob - minibatch["log_prob"]
        ratio = np.exp(log_ratio)
        bounded = np.minimum(np.maximum(ratio, 1 - objective.clip_range), 1 + objective.clip_range)
        gain = ratio * advantage
        surrogate = np.minimum(gain, bounded * advantage)
        per_row = gain * (gain == surrogate) * (-1 / count)  # a row held back by the clip pulls no further
        of_outputs = likelihood.gradient(per_row, -objective.entropy_coef, self.gradients["log_std"])
        self._backward("actor", actor, of_outputs, ones)

        critic_inputs = minibatch.get("critic_observation", minibatch["observation"])
        critic = self._forward(self._towers["critic"][0], critic_inputs)
        error = critic.pop()[:, 0] - minibatch["return"]
        self._backward("critic", critic, error[:, None] * (2 * objective.value_coef / count), ones)

        kl = float((ratio - log_ratio) @ ones) / count - 1
        clipped = np.count_nonzero(bounded != ratio) / count
        return np.array(
            [-float(surrogate @ ones) / count, float(error @ error) / count, likelihood.entropy, kl, clipped]
        )

    def descend(self, learning_rate: float, max_grad_norm: float | None) -> None:
        gradient, scale = self._flat_gradient, 1.0
        if max_grad_norm is not None:
            scale = min(1.0, max_grad_norm / (math.sqrt(gradient @ gradient) + 1e-6))
        self._adam.step(self._flat, gradient, learning_rate, scale)

    def get_state(self) -> State:
        return join_states(network=_views(self._flat.copy(), self.weights), optimizer=self._adam.get_state())

    def set_state(self, state: State) -> None:
        for name, weight in self.weights.items():
            weight[...] = state[f"network.{name}"]
        if optimizer := state_under("optimizer", state):
            self._adam.set_state(optimizer)

    def _forward(self, layers: Layers, inputs: np.ndarray) -> list[np.ndarray]:
        """Each layer's input, and then the output."""
        activate, results = ACTIVATIONS[self._activation], [inputs]
        for weight, bias in layers:
            if len(results) > 1:
                activate(results[-1])
            results.append(results[-1] @ weight)
            results[-1] += bias
        return results

    def _backward(
        self, tower: str, inputs: list[np.ndarray], of_outputs: np.ndarray, ones: np.ndarray
    ) -> None:
        layers, gradients = self._towers[tower]
        for index in reversed(range(len(layers))):
            np.dot(inputs[index].T, of_outputs, out=gradients[index][0])
            np.dot(ones, of_outputs, out=gradients[index][1])
            if index:
                of_outputs = np.dot(of_outputs, layers[index][0].T)
                of_outputs *= _SLOPES[self._activation](inputs[index])


def _views(flat: np.ndarray, shaped_like: Weights) -> Weights:
    """Named pieces of `flat`, in the order of their sorted names."""
    views, start = {}, 0
    for name in sorted(shaped_like):
        views[name] = flat[start : start + shaped_like[name].size].reshape(shaped_like[name].shape)
        start += views[name].size
    return views

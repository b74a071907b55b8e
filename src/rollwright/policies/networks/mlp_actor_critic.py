"""The built-in MLP as a network that learns, with its backward pass written out in numpy.

Small networks spend most of autograd's time on bookkeeping. A property test holds this to autograd.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree
from rollwright.policies.interface import Sampler
from rollwright.policies.networks.distribution import NOISE_BLOCK, Likelihood, noise, ones_of, scored_draws
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import ACTIVATIONS, Weights, forward, layers_of

if TYPE_CHECKING:
    from rollwright.policies.networks.mlp_compiled import CompiledMlp

ActorBackward = Callable[[np.ndarray, float], None]
"""Takes a loss's slopes in each log-probability and in the entropy, and writes the actor's gradients."""
CriticBackward = Callable[[np.ndarray], None]
"""Takes a loss's slope in each value, and writes the critic's gradients."""

# From the activation's result, which they overwrite.
SLOPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": lambda y: np.subtract(1, np.square(y, out=y), out=y),
    "relu": lambda y: np.sign(y, out=y),
    "elu": lambda y: np.add(np.minimum(y, 0, out=y), 1, out=y),
}
_CACHED_NUMBERS = 2**14  # a layer's output of this size stays in the cache, and needs no fresh pages


class MlpSampler(Sampler):
    def __init__(
        self, weights: Weights, activation: str, head: ActionHead, steps: int, random: np.random.Generator
    ) -> None:
        self._layers = [(weight.copy(), bias.copy()) for weight, bias in layers_of(weights, "actor")]
        self._log_std, self._activation, self._head = weights["log_std"].copy(), activation, head
        self._block, self._random = min(steps, NOISE_BLOCK), random
        self._noise: Iterator[np.ndarray] = iter(())
        self._outputs: list[np.ndarray] = []
        self._samples: list[np.ndarray] = []

    def act(self, observations: Tree, context: Context) -> Tree:
        if not self._samples:  # for a few rows, broadcasting a bias costs more than adding it
            self._layers = [(weight, np.tile(bias, (len(observations), 1))) for weight, bias in self._layers]
            self._head = self._head.for_rows(len(observations))
        if len(self._samples) % self._block == 0:
            self._noise = iter(
                noise(self._head, self._log_std, (self._block, len(observations)), self._random)
            )
        outputs = forward(self._layers, self._activation, observations)
        sample = outputs + next(self._noise)
        self._outputs.append(outputs)
        self._samples.append(sample)
        return self._head.actions(sample)

    def drawn(self, ticks: Array) -> tuple[Tree, Array]:
        return scored_draws(self._head, self._log_std, np.array(self._outputs), np.array(self._samples))


class MlpActorCritic:
    """The `weights` are views of `flat`, and their `gradients` of `flat_gradient`."""

    def __init__(self, weights: Weights, activation: str, head: ActionHead) -> None:
        self.activation, self.head = activation, head
        size = sum(weight.size for weight in weights.values())
        self.flat, self.flat_gradient = np.zeros(size, np.float32), np.zeros(size, np.float32)
        self.weights, self.gradients = views(self.flat, weights), views(self.flat_gradient, weights)
        self.towers = {
            tower: (layers_of(self.weights, tower), layers_of(self.gradients, tower))
            for tower in ("actor", "critic")
        }
        """Each one's layers, and their gradients."""
        for name, weight in self.weights.items():
            weight[...] = weights[name]
        start, stop = (
            sum(w.size for name, w in weights.items() if name < end) for end in ("critic.", "critic/")
        )
        self.parts = [("actor", slice(start)), ("critic", slice(start, stop)), ("actor", slice(stop, size))]
        """Which tower each stretch of `flat` belongs to. The last holds `log_std`."""
        self._compiled: CompiledMlp | None = None

    def compile(self) -> None:
        """Act and find values through kernels from now on."""
        from rollwright.policies.networks.mlp_compiled import CompiledMlp

        actor, critic = (self.towers[tower][0] for tower in ("actor", "critic"))
        self._compiled = CompiledMlp(actor, critic, self.activation, self.head)

    def is_small(self, batch_size: int) -> bool:
        """Whether its products are too short for a second thread, which stalls them on a busy machine."""
        return batch_size * max(weight.size for weight in self.weights.values()) < 2**25

    def sampler(self, steps: int, random: np.random.Generator) -> Sampler:
        if self._compiled:
            return self._compiled.sampler(self.weights["log_std"], steps, random)
        return MlpSampler(self.weights, self.activation, self.head, steps, random)

    def log_probs(self, inputs: Tree, action: Tree) -> Array:
        return self.score(inputs, action)[0]

    def values(self, critic_inputs: Tree) -> Array:
        if self._compiled:
            return self._compiled.values(critic_inputs)
        layers = self.towers["critic"][0]
        rows = max(_CACHED_NUMBERS // max(bias.size for _, bias in layers), 256)
        blocks = (critic_inputs[start : start + rows] for start in range(0, len(critic_inputs), rows))
        return np.concatenate([forward(layers, self.activation, block)[:, 0] for block in blocks])

    def score(self, inputs: np.ndarray, action: Tree) -> tuple[np.ndarray, float, ActorBackward]:
        """The (B,) log-probabilities of a sampler's draws, the mean entropy, and the way back."""
        results = self._forward("actor", inputs)
        likelihood = Likelihood(self.head, results.pop(), self.weights["log_std"], action)

        def backward(per_row: np.ndarray, per_entropy: float) -> None:
            of_outputs = likelihood.gradient(per_row, per_entropy, self.gradients["log_std"])
            self._backward("actor", results, of_outputs)

        return likelihood.log_prob, likelihood.entropy, backward

    def value(self, critic_inputs: np.ndarray) -> tuple[np.ndarray, CriticBackward]:
        """The (B,) values, and the way back."""
        results = self._forward("critic", critic_inputs)
        return results.pop()[:, 0], lambda per_row: self._backward("critic", results, per_row[:, None])

    def copy_weights(self) -> Weights:
        return views(self.flat.copy(), self.weights)

    def _forward(self, tower: str, inputs: np.ndarray) -> list[np.ndarray]:
        """Each layer's input, and then the output."""
        activate, results = ACTIVATIONS[self.activation], [inputs]
        for weight, bias in self.towers[tower][0]:
            if len(results) > 1:
                activate(results[-1])
            results.append(results[-1] @ weight)
            results[-1] += bias
        return results

    def _backward(self, tower: str, inputs: list[np.ndarray], of_outputs: np.ndarray) -> None:
        (layers, gradients), ones = self.towers[tower], ones_of(len(of_outputs))
        for index in reversed(range(len(layers))):
            np.dot(inputs[index].T, of_outputs, out=gradients[index][0])
            np.dot(ones, of_outputs, out=gradients[index][1])
            if index:
                of_outputs = np.dot(of_outputs, layers[index][0].T)
                of_outputs *= SLOPES[self.activation](inputs[index])


def views(flat: np.ndarray, shaped_like: Weights) -> Weights:
    """Named pieces of `flat`, in the order of their sorted names."""
    pieces, start = {}, 0
    for name in sorted(shaped_like):
        pieces[name] = flat[start : start + shaped_like[name].size].reshape(shaped_like[name].shape)
        start += pieces[name].size
    return pieces

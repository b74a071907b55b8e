"""SAC's two critics. Each gives a distribution of the return, over evenly spaced values."""

from __future__ import annotations

import itertools

import numpy as np

from rollwright.learn.sac.layers import Tower, passes_of
from rollwright.learn.sac.parameters import Parameters
from rollwright.policies.networks.mlp import layers_of

BINS = 51
HEADROOM = 1.5  # of the values that a critic can give, over the returns that were seen
_TOWER = "critics"


def support(least_return: float, greatest_return: float) -> np.ndarray:
    """The values. None can run away, and the loss is of one size whatever the rewards' units."""
    return HEADROOM * np.linspace(least_return, greatest_return, BINS, dtype=np.float32)


def projected(returns: np.ndarray, probabilities: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(B, BINS): each return's probability goes to the two values beside it, so that the mean holds."""
    place = np.clip((returns - values[0]) / (values[1] - values[0]), 0, BINS - 1)
    below = np.minimum(np.floor(place), BINS - 2)
    upper = probabilities * (place - below)
    bins = (below.astype(np.intp) + BINS * np.arange(len(place))[:, None]).ravel()
    shares = np.bincount(bins, (probabilities - upper).ravel(), place.size)
    shares[1:] += np.bincount(bins, upper.ravel(), place.size - 1)
    return shares.reshape(place.shape).astype(np.float32)


class Critics:
    def __init__(
        self, features: int, actions: int, width: int, learning_rate: float, random: np.random.Generator
    ) -> None:
        first, sizes = {}, [features + actions, width, width, BINS]
        for number, (fan_in, fan_out) in enumerate(itertools.pairwise(sizes)):
            first[f"{_TOWER}.{number}.weight"] = random.uniform(-1, 1, (2, fan_in, fan_out)) / fan_in**0.5
            first[f"{_TOWER}.{number}.bias"] = np.zeros((2, 1, fan_out))
        self.parameters = Parameters(first, learning_rate)
        self._layers, gradients, targets = (
            layers_of(arrays, _TOWER)
            for arrays in (self.parameters.weights, self.parameters.gradients, self.parameters.averages)
        )
        self._passes, self._targets = (
            passes_of(Tower(layers, gradients, "relu", normalized=True)) for layers in (self._layers, targets)
        )
        self._features = features

    def expected(self, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(2, B, BINS): the probabilities, by the moving average of the weights."""
        return _softmax(self._targets.forward(_joined(features, actions)))

    def __call__(self, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(2, B, BINS): the probabilities. `backward` and `action_slopes` go back from the latest call."""
        self._actions = actions
        return _softmax(self._passes.forward(_joined(features, actions)))

    def backward(self, slopes: np.ndarray, to_features: bool) -> np.ndarray | None:
        """Takes a loss's slopes in the logits, and writes the gradients."""
        slopes = self._passes.backward(slopes, to_weights=True)
        return self._to_inputs(slopes, slice(self._features)) if to_features else None

    def action_slopes(self, slopes: np.ndarray) -> np.ndarray:
        slopes = self._to_inputs(self._passes.backward(slopes, to_weights=False), slice(self._features, None))
        return slopes / np.hypot(self._actions, 1)

    def _to_inputs(self, slopes: np.ndarray, inputs: slice) -> np.ndarray:
        return (slopes @ self._layers[0][0][:, inputs].swapaxes(1, 2)).sum(0)


def _joined(features: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """A hand's action may lie far outside a correction's bounds, so it is drawn in."""
    return np.concatenate([features, np.arcsinh(actions)], 1)


def _softmax(logits: np.ndarray) -> np.ndarray:
    logits -= logits.max(-1, keepdims=True)
    np.exp(np.maximum(logits, -30, out=logits), out=logits)  # lower ones would end in subnormal numbers
    logits /= (logits @ np.ones(BINS, np.float32))[..., None]
    return logits

"""Dense layers with their backward pass written out, in numpy or compiled.

SAC makes an update for each tick, and autograd would spend most of it on bookkeeping.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from rollwright.kernels import compiler
from rollwright.kernels.dense import activate, activate_backward, dense, dense_backward
from rollwright.kernels.norms import rms_norm, rms_norm_backward
from rollwright.kernels.program import Call, Program, zeros
from rollwright.policies.networks.mlp import ACTIVATIONS, Layers
from rollwright.policies.networks.mlp_actor_critic import SLOPES


@dataclass(frozen=True)
class Tower:
    """Weights of (E, in, out) with biases of (E, 1, out) are E networks on the same input."""

    layers: Layers
    gradients: Layers
    activation: str
    normalized: bool = False
    """Each hidden layer's rows are scaled to a root mean square of 1 before the activation."""


def passes_of(tower: Tower) -> Passes | CompiledPasses:
    return Passes(tower) if compiler.obstacle() else CompiledPasses(tower)


class Passes:
    """The reference. What `forward` and `backward` return is the caller's until the next `forward`."""

    def __init__(self, tower: Tower) -> None:
        self._tower = tower

    def forward(self, x: np.ndarray) -> np.ndarray:
        *hidden, (last_weight, last_bias) = self._tower.layers
        self._inputs, self._norms = [x], []
        for weight, bias in hidden:
            x = x @ weight
            x += bias
            if self._tower.normalized:
                factor = (_row_means(x, x) + 1e-5) ** -0.5
                self._norms.append((x, factor))
                x = x * factor
            self._inputs.append(ACTIVATIONS[self._tower.activation](x))
        return x @ last_weight + last_bias

    def backward(self, slopes: np.ndarray, to_weights: bool) -> np.ndarray:
        """Once, from a loss's slopes in the outputs to those in the first layer's sums."""
        tower, ones = self._tower, np.ones(slopes.shape[-2], np.float32)
        for index, x in reversed(list(enumerate(self._inputs))):
            if to_weights:
                np.matmul(x.swapaxes(-1, -2), slopes, out=tower.gradients[index][0])
                tower.gradients[index][1].flat = ones @ slopes
            if index:
                slopes = slopes @ tower.layers[index][0].swapaxes(-1, -2)
                slopes *= SLOPES[tower.activation](x)
                if tower.normalized:
                    sums, factor = self._norms[index - 1]
                    sums *= _row_means(slopes, sums) * factor**2
                    slopes -= sums
                    slopes *= factor
        return slopes


class CompiledPasses:
    """The same, recorded once for each size of batch."""

    def __init__(self, tower: Tower) -> None:
        self._recorded = functools.cache(functools.partial(_Recording, tower))

    def forward(self, x: np.ndarray) -> np.ndarray:
        self._latest = latest = self._recorded(len(x))
        latest.inputs[:] = x
        latest.forward()
        return latest.sums[-1]

    def backward(self, slopes: np.ndarray, to_weights: bool) -> np.ndarray:
        self._latest.slopes[-1][:] = slopes
        self._latest.backward[to_weights]()
        return self._latest.slopes[0]


class _Recording:
    def __init__(self, tower: Tower, rows: int) -> None:
        *copies, width, _ = tower.layers[0][0].shape
        self.inputs = zeros(rows, width)
        self.sums, self.slopes = (
            [zeros(*copies, rows, w.shape[-1]) for w, _ in tower.layers] for _ in range(2)
        )
        forward, without, with_weights = zip(
            *(self._calls(tower, n) for n in np.ndindex(*copies)), strict=True
        )
        self.forward = Program(chain(*forward))
        self.backward = {False: Program(chain(*without)), True: Program(chain(*with_weights))}

    def _calls(self, tower: Tower, copy: Any) -> tuple[list[Call], list[Call], list[Call]]:
        """Forward, and backward without and with the weights' gradients."""
        forward, without, with_weights = list[Call](), list[Call](), list[Call]()
        x = self.inputs
        for index, ((weight, bias), gradients) in enumerate(zip(tower.layers, tower.gradients, strict=True)):
            weight, sums, slopes = weight[copy], self.sums[index][copy], self.slopes[index][copy]
            y, back = sums, list[Call]()
            forward += dense(x, weight, bias[copy].ravel(), sums)
            if index < len(tower.layers) - 1:
                if tower.normalized:
                    y, scales = zeros(*sums.shape), zeros(len(sums))
                    forward += rms_norm(sums, y, scales)
                    back = rms_norm_backward(sums, scales, slopes)
                forward += activate(y, tower.activation)
                back = activate_backward(y, slopes, tower.activation) + back
            below = self.slopes[index - 1][copy] if index else None
            written = gradients[0][copy], gradients[1][copy].ravel()
            without = back + dense_backward(x, weight, slopes, below) + without
            with_weights = back + dense_backward(x, weight, slopes, below, *written) + with_weights
            x = y
        return forward, without, with_weights


def _row_means(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)[..., None] / a.shape[-1]

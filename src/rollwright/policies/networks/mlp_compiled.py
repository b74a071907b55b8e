"""The built-in MLP's acting and values, each as one call of kernels. A property test holds them to numpy."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree
from rollwright.kernels.code import Code
from rollwright.kernels.dense import dense
from rollwright.kernels.program import Floats, Int, Ints, Kernel, Program, zeros
from rollwright.policies.interface import Sampler
from rollwright.policies.networks.distribution import NOISE_BLOCK, noise, scored_draws
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import Layers

_FEW_ROWS, _MOST_ROWS = 16, 256  # of the critic's passes: what stays in the cache


class Forward:
    """A tower's pass over so many rows, from `inputs` to `outputs`, with the weights of that moment."""

    def __init__(self, layers: Layers, activation: str, rows: int) -> None:
        self.inputs = x = zeros(rows, len(layers[0][0]))
        calls = []
        for index, (weight, bias) in enumerate(layers, 1):
            out = zeros(rows, len(bias))
            calls += dense(x, weight, bias, out, activation if index < len(layers) else None)
            x = out
        self.outputs, self.program = x, Program(calls)


class CompiledMlp:
    """Follows the weights in `actor` and `critic`. Only its latest sampler may act."""

    def __init__(self, actor: Layers, critic: Layers, activation: str, head: ActionHead) -> None:
        self._actor, self._activation, self._head = actor, activation, head
        self._frozen = [(zeros(*weight.shape), zeros(*bias.shape)) for weight, bias in actor]
        self._acting: dict[int, tuple[Forward, ActionHead]] = {}
        self._few, self._many = (Forward(critic, activation, rows) for rows in (_FEW_ROWS, _MOST_ROWS))

    def sampler(self, log_std: np.ndarray, steps: int, random: np.random.Generator) -> Sampler:
        for (weight, bias), live in zip(self._frozen, self._actor, strict=True):
            weight[...], bias[...] = live
        return _CompiledSampler(self, log_std.copy(), min(steps, NOISE_BLOCK), random)

    def acting(self, rows: int) -> tuple[Forward, ActionHead]:
        if rows not in self._acting:
            self._acting[rows] = Forward(self._frozen, self._activation, rows), self._head.for_rows(rows)
        return self._acting[rows]

    def values(self, inputs: np.ndarray) -> np.ndarray:
        values = np.empty(len(inputs), np.float32)
        for start in range(0, len(inputs), _MOST_ROWS):
            block = inputs[start : start + _MOST_ROWS]
            forward = self._few if len(block) <= _FEW_ROWS else self._many
            forward.inputs[: len(block)] = block
            forward.program()
            values[start : start + _MOST_ROWS] = forward.outputs[: len(block), 0]
        return values


class _CompiledSampler(Sampler):
    """Draws the noise of `MlpSampler`, a block of steps at a time, and adds each step's outputs in place."""

    def __init__(
        self, mlp: CompiledMlp, log_std: np.ndarray, block: int, random: np.random.Generator
    ) -> None:
        self._mlp, self._log_std, self._block, self._random = mlp, log_std, block, random
        self._blocks: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # outputs, samples, steps taken
        self._coming: Iterator[np.ndarray] = iter(())

    def act(self, observations: Tree, context: Context) -> Tree:
        if (sample := next(self._coming, None)) is None:
            self._begin_block(len(observations))
            sample = next(self._coming)
        self._inputs[...] = observations
        self._program()
        return self._head.actions(sample)

    def drawn(self, ticks: Array) -> tuple[Tree, Array]:
        outputs = np.concatenate([block[: taken[0]] for block, _, taken in self._blocks])
        samples = np.concatenate([block[: taken[0]] for _, block, taken in self._blocks])
        return scored_draws(self._head, self._log_std, outputs, samples)

    def _begin_block(self, rows: int) -> None:
        forward, self._head = self._mlp.acting(rows)
        samples = noise(self._head, self._log_std, (self._block, rows), self._random)
        outputs, taken = np.empty_like(samples), np.zeros(1, np.int64)
        draw = _draw(forward.outputs, outputs, samples, taken, forward.outputs.size)
        self._inputs, self._program = forward.inputs, Program([forward.program.call, draw])
        self._blocks.append((outputs, samples, taken))
        self._coming = iter(samples)  # which also keeps the kernel from writing past their end


@Kernel
def _draw(code: Code, latest: Floats, outputs: Floats, samples: Floats, taken: Ints, count: Int) -> None:
    outputs, samples = outputs + taken[0] * count, samples + taken[0] * count
    for span in code.spans(count):
        outputs[span] = latest[span]
        samples[span] += latest[span]
    taken[0] += 1

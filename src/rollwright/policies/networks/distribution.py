"""The action distribution in numpy: a diagonal Gaussian beside independent choices."""

from __future__ import annotations

import functools
import math

import numpy as np

from rollwright.data.arrays import read_only
from rollwright.data.trees import Tree, map_tree
from rollwright.policies.networks.head import ActionHead

NOISE_BLOCK = 256  # steps of noise drawn at once
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


def noise(
    head: ActionHead, log_std: np.ndarray, shape: tuple[int, ...], random: np.random.Generator
) -> np.ndarray:
    """(*shape, width) to add to outputs. The largest of logits plus Gumbel noise is a fair draw."""
    normal = random.standard_normal((*shape, head.continuous), np.float32) * np.exp(log_std)
    waits = random.standard_exponential((*shape, head.width - head.continuous), np.float32)
    return np.concatenate([normal, -np.log(np.maximum(waits, 1e-30))], axis=-1)


def scored_draws(
    head: ActionHead, log_std: np.ndarray, outputs: np.ndarray, samples: np.ndarray
) -> tuple[Tree, np.ndarray]:
    """`Sampler.drawn`, from the (T, N, width) outputs and the same with their noise."""
    action = head.drawn(samples.reshape(-1, head.width))
    log_prob = Likelihood(head, outputs.reshape(-1, head.width), log_std, action).log_prob
    return map_tree(lambda leaf: leaf.reshape(*samples.shape[:2], *leaf.shape[1:]), (action, log_prob))


class Likelihood:
    """The `log_prob` (B,) of actions under a batch of outputs, the mean `entropy`, and their gradient."""

    def __init__(self, head: ActionHead, outputs: np.ndarray, log_std: np.ndarray, action: Tree) -> None:
        self._head = head
        parts, self.entropy = [], 0.0
        if head.continuous:
            self._precision = np.exp(-log_std)
            self._z = (action["continuous"] - outputs[:, : head.continuous]) * self._precision
            self._z_squared = self._z * self._z
            constant = float(log_std.sum()) + head.continuous * _LOG_ROOT_TAU
            parts.append(_row_sums(self._z_squared) * -0.5 - constant)
            self.entropy += constant + head.continuous / 2
        if head.sizes:
            # (widest, B, groups): numpy reduces a short first axis far faster than a short last one.
            logits = np.ascontiguousarray(head.logits(outputs).transpose(2, 0, 1))
            logits = logits - logits.max(0)
            weights = np.exp(logits)
            total = weights.sum(0)
            self._p, self._log_p = weights / total, logits - np.log(total)
            self._chosen = action["choices"] == np.arange(len(logits))[:, None, None]
            self._entropies = -(self._p * self._log_p).sum(0)
            parts.append(_row_sums((self._log_p * self._chosen).sum(0)))
            self.entropy += float(self._entropies.sum()) / len(outputs)
        self.log_prob = sum(parts[1:], parts[0])

    def gradient(self, per_row: np.ndarray, per_entropy: float, of_log_std: np.ndarray) -> np.ndarray:
        """Of `per_row @ log_prob + per_entropy * entropy`: by the outputs, and into `of_log_std`."""
        head, count, parts = self._head, len(per_row), []
        if head.continuous:
            parts.append(self._z * self._precision * per_row[:, None])
            of_log_std[:] = per_row @ self._z_squared + (per_entropy - float(per_row.sum()))
        if head.sizes:
            of_logits = (self._chosen - self._p) * per_row[:, None]
            if per_entropy:
                of_logits -= (per_entropy / count) * self._p * (self._log_p + self._entropies)
            flat = of_logits.transpose(1, 2, 0).reshape(count, -1)
            parts.append(
                flat if flat.shape[1] == head.width - head.continuous else flat[:, head.real.ravel()]
            )
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


@functools.lru_cache(16)
def ones_of(count: int) -> np.ndarray:
    """A product with these sums faster than numpy's sum does."""
    return read_only(np.ones(count, np.float32))


def _row_sums(matrix: np.ndarray) -> np.ndarray:
    return matrix[:, 0] if matrix.shape[1] == 1 else matrix @ np.ones(matrix.shape[1], matrix.dtype)

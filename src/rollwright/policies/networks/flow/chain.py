"""A flow's noisy walk from noise to an action, and its log-probability. Importing this loads torch."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np
import torch

from rollwright.data.trees import Tree, map_tree
from rollwright.errors import UsageError
from rollwright.policies.networks.flow.sde import noisy_steps
from rollwright.policies.networks.flow.sde_spec import FlowSamplingSpec

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class VelocityField(Protocol):
    """All that PPO asks of a flow. An x is (B, size): noise at t = 1, and a flat chunk at t = 0.

    The same inputs must give the same results, so dropout is off.
    """

    steps: int
    """Euler steps, of equal length."""

    def features(self, inputs: Tree) -> Tree:
        """Tensors of shape (B, ...). Work that never learns belongs in an observation connector."""

    def velocity(self, features: Tree, x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        """Shaped like x, at the times `t` of shape (B,)."""

    def outputs(self, x: torch.Tensor) -> torch.Tensor:
        """The entries that are played, in the actions' own units, as `ActionHead.actions` takes them."""


class Chain:
    """A walk has S noisy steps. `rows` has each entry's row in the chunk. Padding, at -1, gets no noise."""

    def __init__(self, steps: int, rows: np.ndarray, spec: FlowSamplingSpec, device: torch.device) -> None:
        columns = noisy_steps(spec.sampler, spec.noise_level, steps)
        self._time, self._shrink, self._std = (
            torch.tensor(c, dtype=torch.float32, device=device) for c in columns
        )
        self._candidates, self._just_one = int(np.count_nonzero(columns.std)), spec.noisy_steps == "one"
        if not self._candidates:
            raise UsageError(
                "flow_cps adds no noise in a flow's last step, and this flow has no other; use flow_sde"
            )
        self._rows = torch.tensor(rows, device=device)
        self._played, self._device = self._rows >= 0, device

    def draw(self, count: int, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For B walks: the first x, the noisy steps (B, S), and their noise (B, S, size)."""
        if self._just_one:
            noisy = torch.randint(self._candidates, (count, 1), generator=generator, device=self._device)
        else:
            noisy = torch.arange(self._candidates, device=self._device).expand(count, -1)
        start, noise = (
            torch.randn(*shape, len(self._rows), generator=generator, device=self._device)
            for shape in ([count], noisy.shape)
        )
        return start, noisy, noise

    def walk(
        self, flow: VelocityField, features: Tree, x: torch.Tensor, noisy: torch.Tensor, noise: torch.Tensor
    ) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """The last x, and the links that `noise_of` takes: each noisy step, with its x before and after."""
        walks, chain = torch.arange(len(x), device=self._device)[:, None], [x]
        added = x.new_zeros(len(x), flow.steps, x.shape[1])
        is_noisy = x.new_zeros(len(x), flow.steps, x.shape[1], dtype=torch.bool)
        added[walks, noisy], is_noisy[walks, noisy] = noise * self._std[noisy, None], self._played
        for step in range(flow.steps):
            plain, mean = self._step(flow, features, chain[-1], noisy.new_full([len(x)], step))
            chain.append(torch.where(is_noisy[:, step], mean + added[:, step], plain))
        xs = torch.stack(chain, 1)
        return chain[-1], {"step": noisy, "before": xs[walks, noisy], "after": xs[walks, noisy + 1]}

    def noise_of(self, flow: VelocityField, features: Tree, links: Tree) -> torch.Tensor:
        """(B, S, size): the noise with which this flow would have made these steps."""
        noisy = links["step"]
        features = map_tree(lambda leaf: leaf.repeat_interleave(noisy.shape[1], 0), features)
        _, mean = self._step(flow, features, links["before"].flatten(0, 1), noisy.flatten())
        return (links["after"] - mean.unflatten(0, noisy.shape)) / self._std[noisy, None]

    def likelihood(
        self, noise: torch.Tensor, noisy: torch.Tensor, ticks: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The (B,) log-probabilities, summed over noisy steps and rows that ran, and the mean entropy."""
        ran = self._played & (self._rows < ticks[:, None])
        constant = (self._std[noisy].log() + _LOG_ROOT_TAU).sum(1) * ran.sum(1)
        log_prob = -0.5 * (noise.square().sum(1) * ran).sum(1) - constant
        return log_prob, (constant + ran.sum(1) * (noisy.shape[1] / 2)).mean()

    def _step(
        self, flow: VelocityField, features: Tree, x: torch.Tensor, index: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Where the plain step ends, and the noisy one's mean."""
        time = self._time[index]
        velocity = flow.velocity(features, x, time)
        plain = x - velocity / flow.steps
        return plain, plain - self._shrink[index, None] * (x + (1 - time[:, None]) * velocity)

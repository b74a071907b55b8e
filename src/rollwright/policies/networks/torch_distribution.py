"""The action distribution in torch, as policies/networks/distribution.py has it in numpy."""

from __future__ import annotations

import math

import torch

from rollwright.data.trees import Tree
from rollwright.policies.networks.head import ActionHead

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


def noise(
    head: ActionHead, log_std: torch.Tensor, shape: tuple[int, ...], generator: torch.Generator
) -> torch.Tensor:
    """(*shape, width) to add to outputs."""
    normal = log_std.new_empty(*shape, head.continuous).normal_(generator=generator) * log_std.exp()
    waits = log_std.new_empty(*shape, head.width - head.continuous).exponential_(generator=generator)
    return torch.cat([normal, -waits.clamp(min=1e-30).log()], -1)


def likelihood(
    head: ActionHead, outputs: torch.Tensor, log_std: torch.Tensor, action: Tree
) -> tuple[torch.Tensor, torch.Tensor]:
    """The actions' log-probabilities (B,), and the mean entropy."""
    log_probs, entropies = [], []
    if head.continuous:
        z = (action["continuous"] - outputs[:, : head.continuous]) / log_std.exp()
        constant = log_std.sum() + head.continuous * _LOG_ROOT_TAU
        log_probs.append(z.square().sum(1) * -0.5 - constant)
        entropies.append(constant + head.continuous / 2)
    if head.sizes:
        log_p = head.logits(outputs).log_softmax(-1)
        log_probs.append(log_p.gather(-1, action["choices"][..., None]).sum((1, 2)))
        entropies.append(-(log_p.exp() * log_p).sum() / len(outputs))
    return sum(log_probs[1:], log_probs[0]), sum(entropies[1:], entropies[0])

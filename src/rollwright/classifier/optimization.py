"""Fitting the classifier's weights. It loads torch."""

from __future__ import annotations

import itertools

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from rollwright.classifier.network import KERNEL, PADDING, STRIDE, channels, planes
from rollwright.learn.data.augmentation import Augmentation
from rollwright.policies.networks.mlp import Layers

_HALF_BATCH, _LEARNING_RATE = 16, 2e-3
_SHIFT = 1 / 24  # of the picture's height
_GAIN, _NOISE = 0.1, 3.0  # of brightness; of a pixel's 255, as a video's compression adds
_LEAST_PRIORITY = 0.01


def fit(positives: np.ndarray, negatives: np.ndarray, updates: int, random: np.random.Generator) -> Layers:
    """From (N, H, W, 3) pictures. A negative is drawn more often if it last looked like a success."""
    shape = positives.shape[1:]
    shift = Augmentation(spaces.Box(0, 255, shape, np.uint8), 0.0, round(_SHIFT * shape[0]))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(random.integers(2**63)))
        network = _network(channels(shape))
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    targets, priority = (torch.arange(2 * _HALF_BATCH) < _HALF_BATCH).float(), np.ones(len(negatives))
    for _ in range(updates):
        drawn = random.choice(len(negatives), _HALF_BATCH, p=priority / priority.sum())
        pictures = np.concatenate([random.choice(positives, _HALF_BATCH), negatives[drawn]])
        inputs = torch.from_numpy(planes(_relit(shift(pictures, random), random)))
        logits = network(inputs.movedim(-1, 1))[:, 0]
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, targets).backward()
        optimizer.step()
        schedule.step()
        priority[drawn] = _LEAST_PRIORITY + logits[_HALF_BATCH:].detach().sigmoid().numpy()
    weighted = (layer for layer in network if isinstance(layer, nn.Conv2d | nn.Linear))
    return [
        (weight.detach().numpy(), bias.detach().numpy())
        for weight, bias in map(nn.Module.parameters, weighted)
    ]


def _network(widths: list[int]) -> nn.Sequential:
    """As `network.logit` plays it."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [convolution := nn.Conv2d(inputs, outputs, KERNEL, STRIDE, PADDING), nn.ReLU()]
        nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 1))


def _relit(pictures: np.ndarray, random: np.random.Generator) -> np.ndarray:
    gains = random.uniform(1 - _GAIN, 1 + _GAIN, (len(pictures), 1, 1, 1)).astype(np.float32)
    noise = random.standard_normal(pictures.shape[1:], np.float32) * np.float32(_NOISE * random.random())
    return pictures * gains + noise

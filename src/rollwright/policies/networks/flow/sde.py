"""A flow's steps as Gaussians, which give a chunk the log-probability that PPO needs.

Time runs from noise at t = 1 to the action at t = 0, in steps of δ. At x, with velocity v, the implied
action is A = x - t·v, and the implied noise E = x + (1 - t)·v. The plain step goes to x - δ·v. Each
sampler takes some of E out of that, and adds fresh noise in its place:

    next x = x - δ·v - shrink·E + std·N(0, 1)
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np


class Steps(NamedTuple):
    """One number for each step."""

    time: np.ndarray
    shrink: np.ndarray
    std: np.ndarray


def noisy_steps(sampler: str, noise_level: float, count: int) -> Steps:
    stride, time = 1 / count, np.arange(count, 0, -1) / count
    if sampler == "flow_sde":
        variance = noise_level**2 * time / np.maximum(1 - time, stride)  # finite at t = 1
        return Steps(time, stride * variance / (2 * time), np.sqrt(variance * stride))
    after, angle = np.arange(count - 1, -1, -1) / count, noise_level * math.pi / 2
    return Steps(time, after * (1 - math.cos(angle)), after * math.sin(angle))

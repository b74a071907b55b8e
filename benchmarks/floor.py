"""Where a PPO training's time went, and how much of it no loop could save."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import gymnasium
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.rounds import seconds
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.spec import MlpSpec
from rollwright.timing.summary import TimerStats

_SIDE = 512  # of square matrices, on which BLAS is at its fastest


def products_s(task: str, train: Mapping[str, float]) -> float:
    """The update's multiplications and additions, at BLAS's best rate on one core."""
    with gymnasium.make(task) as env:
        inputs, outputs = env.observation_space.shape[0], ActionHead(env.action_space).width
    a_row = 0
    for last in (outputs, 1):
        first, *later = (n * m for n, m in itertools.pairwise([inputs, *MlpSpec().hidden, last]))
        a_row += 2 * first + 3 * sum(later)  # forward, and back to the weights and to the layer below
    square = np.ones((_SIDE, _SIDE), np.float32)
    with threadpool_limits(1):
        rate = _SIDE**3 / min(seconds(lambda: square @ square) for _ in range(20))
    return a_row * train["steps"] * train["epochs"] / rate


def show_floor(
    task: str, train: Mapping[str, float], total_s: float, timers: Mapping[str, TimerStats]
) -> None:
    def spent(path: str) -> float:
        return timers[path].total_ms / 1000

    sim, update = spent("step/env_step/sim_step"), spent("learn/update")
    parts = {
        "the env's steps and resets": sim + spent("reset"),
        "the update": update,
        "acting, checks and the buffer": spent("step") - sim,
        "values and GAE": spent("learn") - update,
    }
    parts["stats, checkpoints and the rest"] = total_s - sum(parts.values())
    parts["of the update: its products at BLAS's best rate"] = products_s(task, train)
    for name, part in parts.items():
        print(f"    {name:<48} {part:6.2f} s {part / total_s:4.0%}")

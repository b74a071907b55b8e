"""Sharing a step's reward out over its ticks."""

from __future__ import annotations

import math
from concurrent.futures import Future

import numpy as np

from rollwright.envs.interface import Step


def slot_reward(step: Step, slot: int) -> tuple[float, Future[float | None] | None]:
    """What has come of the slot's reward, NaN if it is missing, and what is still to come."""
    late = step.late.get(slot) if step.late else None
    missing = step.missing is not None and step.missing[slot]
    return math.nan if missing else 0.0 if late else float(step.reward[slot]), late


def tick_rewards(own: np.ndarray, step: Step, slot: int) -> np.ndarray:
    """A new array: the env's `own` for each tick, unless a reward model has judged the whole step.

    The last tick then earns it all. If that reward is missing, so is each tick's.
    """
    total, late = slot_reward(step, slot)
    if not late and _sums_to(own, total):
        return np.array(own, np.float64)
    return np.append(np.full(len(own) - 1, math.nan if math.isnan(total) else 0.0), total)


def _sums_to(rewards: np.ndarray, total: float) -> bool:
    found = float(rewards.sum())
    if math.isnan(found) or math.isnan(total):
        return math.isnan(found) and math.isnan(total)
    return abs(found - total) <= 1e-6 * float(np.abs(rewards).sum())

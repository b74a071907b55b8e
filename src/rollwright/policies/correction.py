"""A frozen policy with a learned, bounded correction, played as one policy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.connectors.actions import NO_BOUND
from rollwright.data.context import Context
from rollwright.data.finite import require_finite
from rollwright.data.layout import Layout, tree_space
from rollwright.data.trees import Tree
from rollwright.policies.agent import Agent
from rollwright.policies.interface import Policy
from rollwright.policies.networks.head import ActionHead

_LIMITS_IN_HALF_A_RANGE = 5  # where the actions have no range


def flat_bounds(actions: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """Of a space of Boxes, in the order of a network's outputs."""
    leaves = Layout(actions, "action").spaces
    low, high = (np.concatenate([getattr(leaf, end).ravel() for leaf in leaves]) for end in ("low", "high"))
    return low.astype(np.float32), high.astype(np.float32)


def are_bounds(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return (low > -NO_BOUND) & (high < NO_BOUND)


def flat_head(limit: Sequence[float] | np.ndarray) -> ActionHead:
    """For a network whose action is its outputs, each within plus and minus its limit."""
    high = np.array(limit, np.float32)
    return ActionHead(spaces.Box(-high, high, dtype=np.float32))


class BaseInput:
    """The correction's network sees the frozen policy's action, scaled, behind its vector of inputs."""

    def __init__(self, actions: spaces.Space, limit: Sequence[float]) -> None:
        self.bounds = low, high = flat_bounds(actions)
        bounded = are_bounds(low, high) & (low < high)
        low, high = np.where(bounded, low, 0), np.where(bounded, high, 0)
        self.centre = (low + high) / 2
        self.half = np.where(bounded, (high - low) / 2, _LIMITS_IN_HALF_A_RANGE * np.array(limit, np.float32))

    def space(self, inputs: Any) -> spaces.Space:
        if isinstance(inputs, spaces.Dict):
            return spaces.Dict({**inputs.spaces, "vector": self.space(inputs["vector"])})
        return spaces.Box(-np.inf, np.inf, (inputs.shape[0] + len(self.half),), np.float32)

    def added_to(self, inputs: Tree, base: np.ndarray) -> Tree:
        if isinstance(inputs, dict):
            return {**inputs, "vector": self.added_to(inputs["vector"], base)}
        return np.concatenate([inputs, (base - self.centre) / self.half], 1, dtype=np.float32)


class CorrectedPolicy(Policy):
    """The sum passes the action connectors, so a clip or a smoothing holds for the correction too.

    A correction stops at the action's bounds. A frozen action beyond them is not clipped, since it may be in
    the wrong units: it is warned of, or refused by the robot, as it would be alone.
    """

    def __init__(self, base: Agent, correction: Policy, limit: Sequence[float]) -> None:
        self.correction = correction
        """Gives flat rows within the limit."""
        self.base_actions: Tree = None
        """What the frozen policy gave last."""
        layout = Layout(base.pipelines.actions, "action")
        unbounded = [spaces.Box(-np.inf, np.inf, leaf.shape, leaf.dtype) for leaf in layout.spaces]
        self.base, self.head = base, ActionHead(tree_space(layout.unflatten(unbounded)))
        self.base_input = BaseInput(base.pipelines.actions, limit)

    def act(self, observations: Tree, context: Context) -> Tree:
        base, (low, high) = self.ask_base(context), self.base_input.bounds
        corrected = base + self.correction.act(self.base_input.added_to(observations, base), context)
        return self.head.actions(corrected.clip(np.minimum(low, base), np.maximum(high, base)))

    def ask_base(self, context: Context) -> np.ndarray:
        frozen = replace(context, training=False)
        inputs = self.base.pipelines.observation(context.observation, frozen)
        self.base_actions = self.base.policy.act(inputs, frozen)
        leaves = [leaf.reshape(len(leaf), -1) for leaf in self.head.layout.flatten(self.base_actions)]
        flat = np.concatenate(leaves, 1, dtype=np.float32)
        require_finite(flat, "the frozen policy's action")
        return flat

    def close(self) -> None:
        self.base.policy.close()

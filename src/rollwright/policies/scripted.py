"""Policies that learn nothing: random actions, and users' own functions."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.data.context import Context
from rollwright.data.layout import Layout
from rollwright.data.trees import Tree, map_tree
from rollwright.errors import UsageError
from rollwright.imports import call_target, import_target
from rollwright.policies.interface import Policy
from rollwright.policies.spec import CallableSpec


class RandomPolicy(Policy):
    """Samples the action space. An episode's actions follow from its seed, whichever slot plays it."""

    def __init__(self, space: spaces.Space, num_envs: int, seed: int) -> None:
        self._actions = Layout(space, "action")
        self._spaces = [copy.deepcopy(space) for _ in range(num_envs)]
        self._unseeded = np.random.default_rng([seed, 1])

    def act(self, observations: Tree, context: Context) -> Tree:
        for slot in _slots(context.starts):
            seed = context.seeds[slot]
            # Not the episode's seed itself: the env draws from that very stream.
            source = self._unseeded if seed is None else np.random.default_rng([seed, 1])
            self._spaces[slot].seed(int(source.integers(2**31)))
        return self._actions.stack([space.sample() for space in self._spaces])


class Actor:
    """One copy of a user's function, class or object."""

    def __init__(self, spec: CallableSpec) -> None:
        found, kwargs = import_target(spec.target), spec.kwargs
        if isinstance(found, type):
            found, kwargs = call_target(found, spec.target, kwargs), {}
        elif hasattr(found, "reset") and not spec.batched:
            found = copy.deepcopy(found)
        if not callable(found):
            raise UsageError(f"target {spec.target!r} makes an object that has no __call__(observation)")
        self.reset: Callable[..., None] = getattr(found, "reset", lambda *_: None)
        self._act = functools.partial(found, **kwargs)
        try:
            signature = inspect.signature(found)
        except ValueError:  # a built-in without a signature
            self._takes_task = False
            return
        self._takes_task = "task" in signature.parameters and "task" not in kwargs
        try:
            signature.bind(None, **kwargs, **({"task": None} if self._takes_task else {}))
        except TypeError as mismatch:
            raise UsageError(
                f"{spec.target!r} can't be called with an observation and its kwargs: {mismatch}"
            ) from None

    def __call__(self, observation: Tree, task: Any) -> Tree:
        return self._act(observation, task=task) if self._takes_task else self._act(observation)


class CallablePolicy(Policy):
    """Calls the user's code on copies of the observations: once a slot, or once for all if `batched`."""

    def __init__(
        self, spec: CallableSpec, inputs: spaces.Space, actions: spaces.Space, num_envs: int
    ) -> None:
        self._observations, self._actions = (
            Layout(inputs, "observation"),
            Layout(actions, "the policy's action"),
        )
        self._batched, self._num_envs = spec.batched, num_envs
        self._actors = [Actor(spec) for _ in range(1 if spec.batched else num_envs)]
        self._no_action = self._actions.split(self._actions.zeros(1))[0]

    def act(self, observations: Tree, context: Context) -> Tree:
        observations = map_tree(np.array, observations)
        if self._batched:
            if context.starts is not None:
                self._actors[0].reset(context.starts.copy())
            return self._actions.conform(self._actors[0](observations, list(context.tasks)), self._num_envs)
        for slot in _slots(context.starts):
            self._actors[slot].reset()
        idle = set(_slots(context.idle))
        # Copied at once: a function that reuses its result's buffer would overwrite the slot before.
        rows = [
            self._no_action if slot in idle else copy.deepcopy(self._actors[slot](row, context.tasks[slot]))
            for slot, row in enumerate(self._observations.split(observations))
        ]
        return self._actions.stack(rows)


def _slots(mask: np.ndarray | None) -> list[int]:
    return [] if mask is None else mask.nonzero()[0].tolist()

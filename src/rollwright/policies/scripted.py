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


class OperatorPolicy(Policy):
    """Stands in where the env's teleop acts alone. The env ignores its actions."""

    def __init__(self, space: spaces.Space, num_envs: int) -> None:
        self._actions = Layout(space, "action")
        self._rows = [self._actions.unflatten(list(map(_nearest_zero, self._actions.spaces)))] * num_envs

    def act(self, observations: Tree, context: Context) -> Tree:
        return self._actions.stack(self._rows)


class Actor:
    """One copy of a user's function, class or object."""

    def __init__(self, spec: CallableSpec, copies: int) -> None:
        found, kwargs = import_target(spec.target), spec.kwargs
        if isinstance(found, type):
            found, kwargs = call_target(found, spec.target, kwargs), {}
        elif copies > 1 and hasattr(_owner(found), "reset"):
            found = _own_copy(found, spec.target)
        if not callable(found):
            raise UsageError(f"target {spec.target!r} makes an object that has no __call__(observation)")
        self.reset: Callable[..., None] = getattr(_owner(found), "reset", _no_reset)
        if mismatch := _mismatch(self.reset, *[None] * spec.batched):
            given = "the mask of the envs that start" if spec.batched else "no argument"
            raise UsageError(f"the reset of {spec.target!r} is called with {given}: {mismatch}")
        self._act = functools.partial(found, **kwargs)
        signature = _signature(found)
        self._takes_task = signature is not None and "task" in signature.parameters and "task" not in kwargs
        if mismatch := _mismatch(found, None, **kwargs, **({"task": None} if self._takes_task else {})):
            raise UsageError(
                f"{spec.target!r} can't be called with an observation and its kwargs: {mismatch}"
            )

    def __call__(self, observation: Tree, task: Any) -> Tree:
        return self._act(observation, task=task) if self._takes_task else self._act(observation)


def _no_reset(*_: object) -> None:
    """Not a lambda, so that a loaded policy can be pickled."""


def _owner(found: Any) -> Any:
    """What holds a callable's memory: for a method, its object."""
    return found.__self__ if inspect.ismethod(found) else found


def _own_copy(found: Any, target: str) -> Any:
    try:
        other = copy.deepcopy(found)
        if _owner(other) is _owner(found):
            raise TypeError("its copy is itself")
    except (TypeError, RuntimeError) as error:
        raise UsageError(
            f"{target!r} has a reset(), so each env needs its own, and it can't be copied ({error}); "
            "name a class, or use one env"
        ) from None
    return other


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # a built-in without one
        return None


def _mismatch(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """Why it can't be called so, or "" if it can."""
    try:
        if signature := _signature(function):
            signature.bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return ""


class CallablePolicy(Policy):
    """Calls the user's code on copies of the observations: once a slot, or once for all if `batched`."""

    def __init__(
        self, spec: CallableSpec, inputs: spaces.Space, actions: spaces.Space, num_envs: int
    ) -> None:
        self._observations = Layout(inputs, "observation")
        self._actions = Layout(actions, "the policy's action")
        self._batched, self._num_envs = spec.batched, num_envs
        copies = 1 if spec.batched else num_envs
        self._actors = [Actor(spec, copies) for _ in range(copies)]
        # A vector env steps its idle slots too, so their action must be one that it accepts.
        self._no_action = self._actions.unflatten(list(map(_nearest_zero, self._actions.spaces)))

    def act(self, observations: Tree, context: Context) -> Tree:
        restarts = context.restarts()  # `reset` is all that can empty a queue in the user's code
        if self._batched:
            if restarts is not None:
                self._actors[0].reset(restarts.copy())
            actions = self._actors[0](map_tree(np.array, observations), list(context.tasks))
            return self._actions.conform(actions, self._num_envs)
        for slot in _slots(restarts):
            self._actors[slot].reset()
        idle = set(_slots(context.idle))
        # Copied at once: a function that reuses its result's buffer would overwrite the slot before.
        rows = [
            self._no_action if slot in idle else copy.deepcopy(self._actors[slot](row, context.tasks[slot]))
            for slot, row in enumerate(self._observations.split(observations))
        ]
        return self._actions.stack(rows)


def _nearest_zero(leaf: Any) -> np.ndarray:
    if isinstance(leaf, spaces.Box):
        return np.clip(np.zeros_like(leaf.low), leaf.low, leaf.high)
    return np.full(leaf.shape, getattr(leaf, "start", 0), leaf.dtype)


def _slots(mask: np.ndarray | None) -> list[int]:
    return [] if mask is None else mask.nonzero()[0].tolist()

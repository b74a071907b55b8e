"""Plays a Stable-Baselines3 model as its own `predict(deterministic=True)` does behind its wrappers."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rollwright.data.context import Context
from rollwright.data.layout import Layout, describe, map_space, space_tree
from rollwright.data.trees import Tree, map_tree, named_leaves
from rollwright.errors import RollwrightError, UsageError
from rollwright.imports import find_modules_in, require
from rollwright.policies.adapters.host import HostPolicy, actor_group, find_file, misfit
from rollwright.policies.adapters.sb3.files import load_model, load_vec_normalize
from rollwright.policies.adapters.sb3.spec import Sb3Spec
from rollwright.policies.fit import chunk_advice

_log = logging.getLogger(__name__)


class Sb3Policy(HostPolicy):
    def __init__(
        self, spec: Sb3Spec, observation_space: Space, action_space: Space, source_dir: Path
    ) -> None:
        find_modules_in(source_dir)  # for a custom feature extractor
        zipped = f"{spec.path}.zip"  # `model.save("ppo")` writes ppo.zip, and `load("ppo")` finds it
        path = find_file(source_dir, zipped if (source_dir / zipped).is_file() else spec.path, "path")
        self._policy, was_normalized = load_model(path)
        if was_normalized and spec.vec_normalize is None:
            raise UsageError(
                f"{path.name} seems to have been trained with VecNormalize; name its file under "
                "policy.vec_normalize, or set that to false if observations were not normalised"
            )
        self._actions = Layout(action_space, "action")
        self._memory: Any = None  # a recurrent policy's, which clears it by `episode_start`

        self._wrappers: list[Callable[[Tree, np.ndarray], Tree]] = []
        space: Any = observation_space
        # Isaac Lab shows Stable-Baselines3 only the policy's group of observations.
        group = actor_group(space)
        if group and group not in getattr(self._policy.observation_space, "spaces", ()):
            self._wrappers.append(lambda observations, _: observations[group])
            space = space[group]
        waiting = spec.frame_stack > 1
        if spec.vec_normalize:
            normalizer = load_vec_normalize(find_file(source_dir, spec.vec_normalize, "vec_normalize"))
            trained = normalizer.observation_space
            if waiting and not _same_leaves(trained, space):  # its statistics are of stacked frames
                space, waiting = self._stack(spec.frame_stack, space), False
            if not _same_leaves(trained, space, _keeps_pixels):
                raise misfit(
                    f"{spec.vec_normalize} does not fit the env's observations", describe(trained), space
                )
            self._wrappers.append(lambda observations, _: normalizer.normalize_obs(observations))
            space = trained  # a normalised picture is no longer uint8
        if waiting:
            space = self._stack(spec.frame_stack, space)
        _check_observations(path.name, self._policy.observation_space, space)
        _check_actions(path.name, self._policy.action_space, action_space)
        self._shifted = action_space if np.any(getattr(action_space, "start", 0)) else None
        if self._shifted is not None:
            _log.warning("%s: %s; its choices are played as they are", path.name, _from_zero(action_space))

    def act_on_host(self, observations: Tree, starts: np.ndarray, live: np.ndarray, context: Context) -> Tree:
        for wrapper in self._wrappers:
            observations = wrapper(observations, starts)
        actions, self._memory = self._policy.predict(observations, self._memory, starts, deterministic=True)
        actions = self._actions.conform(actions, len(starts))
        if self._shifted is not None:  # the env got them unshifted in training, so a shift is another policy
            for action in actions[live]:
                if action not in self._shifted:
                    raise RollwrightError(f"the model chose {action}: {_from_zero(self._shifted)}")
        return actions

    def _stack(self, count: int, space: Space) -> Space:
        stack = _FrameStack(count, space)
        self._wrappers.append(stack)
        return stack.space


class _FrameStack:
    """VecFrameStack: frames joined along the channels, newest last, zeros before an episode's start."""

    def __init__(self, count: int, space: Space) -> None:
        if not all(isinstance(leaf, spaces.Box) for _, leaf in named_leaves(space)):
            raise UsageError(f"policy.frame_stack needs Box observations, and the env has {describe(space)}")
        stacker = require("stable_baselines3.common.vec_env", "sb3").StackedObservations
        self.space = map_space(lambda leaf: stacker(1, count, leaf).stacked_observation_space, space)
        self._axes = map_tree(lambda leaf: stacker.compute_stacking(count, leaf)[1], space_tree(space))
        self._count = count
        self._frames: list[Tree] = []

    def __call__(self, observations: Tree, starts: np.ndarray) -> Tree:
        if not self._frames:
            self._frames = [map_tree(np.zeros_like, observations) for _ in range(self._count)]
        del self._frames[0]
        for frame in self._frames:
            for _, leaf in named_leaves(frame):
                leaf[starts] = 0
        self._frames.append(map_tree(np.copy, observations))
        return map_tree(lambda axis, *frames: np.concatenate(frames, axis), self._axes, *self._frames)


def _from_zero(space: Space) -> str:
    return (
        f"Stable-Baselines3 counts choices from 0, and the env's {space} does not; "
        "train behind a wrapper that shifts them, and evaluate behind it too"
    )


def _same_form(trained: Space, leaf: Space) -> bool:
    if isinstance(trained, spaces.Box | spaces.MultiBinary):
        return isinstance(leaf, type(trained)) and trained.shape == leaf.shape
    if isinstance(trained, spaces.Discrete | spaces.MultiDiscrete):  # their dtype is nothing to the network
        keys = ("n" if isinstance(trained, spaces.Discrete) else "nvec", "start")
        return all(np.array_equal(getattr(trained, key), getattr(leaf, key, ())) for key in keys)
    return trained == leaf


def _same_leaves(trained: Space, space: Space, same: Callable[[Any, Any], bool] = _same_form) -> bool:
    ours, theirs = dict(named_leaves(space)), dict(named_leaves(trained))
    return ours.keys() == theirs.keys() and all(same(theirs[path], ours[path]) for path in ours)


def _is_image(leaf: Space) -> bool:
    return require("stable_baselines3.common.preprocessing", "sb3").is_image_space(leaf)


def _keeps_pixels(trained: Space, leaf: Space) -> bool:
    """A picture that VecNormalize leaves alone reaches the model as the env gives it."""
    return _same_form(trained, leaf) and (_is_image(leaf) or not _is_image(trained))


def _check_observations(name: str, trained: Space, space: Space) -> None:
    def same(theirs: Any, ours: Any) -> bool:
        if _is_image(theirs) != _is_image(ours):  # the model would scale the pixels wrongly
            return False
        # `predict` itself moves a picture's channels to the front.
        return _same_form(theirs, ours) or (
            _is_image(ours) and theirs.shape == (ours.shape[2], *ours.shape[:2])
        )

    if not _same_leaves(trained, space, same):
        raise misfit(f"{name} does not fit the env: the observations differ", describe(trained), space)


def _check_actions(name: str, trained: Space, space: Space) -> None:
    if not _same_form(trained, space):
        problem = f"the actions differ{chunk_advice(trained, space)}"
        raise misfit(f"{name} does not fit the env: {problem}", describe(trained), space)
    if isinstance(trained, spaces.Box) and isinstance(space, spaces.Box):
        # Isaac Lab gives an unbounded action made-up bounds, because Stable-Baselines3 needs some.
        bounded = space.bounded_below & space.bounded_above
        if not np.allclose(
            [trained.low[bounded], trained.high[bounded]], [space.low[bounded], space.high[bounded]]
        ):
            raise UsageError(
                f"{name} does not fit the env: the actions' bounds differ; did a wrapper "
                f"rescale them in training?\n  policy: {trained}\n  env:    {space}"
            )

"""The check that any batched env must pass. It moves the env, so it is never for a robot."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from rollwright.data.arrays import same_trees, to_host
from rollwright.data.finite import NumberError, finite_check, require_finite
from rollwright.data.layout import Layout
from rollwright.data.trees import Tree, map_tree
from rollwright.envs.interface import BatchedEnv, Step, read_success
from rollwright.errors import UsageError

_REPLAYED_STEPS = 10


def check_conformance(env: BatchedEnv, steps: int = 100) -> list[str]:
    """Step the env at random and hold it to `BatchedEnv`'s contract.

    Raises a UsageError at the first breach. Returns notes on what is allowed but may be a mistake.
    """
    if env.hardware:
        raise UsageError("the conformance check takes random actions, so it never runs on hardware")
    trial = _Trial(env)
    env.use_teleop(False)  # a hand need not do the same twice
    try:
        trial.wander(steps)
        if env.seedable:
            trial.replay()
    except (NumberError, ValueError) as breach:
        raise UsageError(f"the env fails the conformance check: {breach}") from breach
    finally:
        env.use_teleop(True)
    return list(trial.notes.values())


def _require(holds: Any, breach: str) -> None:
    if not holds:
        raise ValueError(breach)


class _Trial:
    def __init__(self, env: BatchedEnv) -> None:
        self.env, self.count = env, env.num_envs
        self.notes: dict[str, str] = {}
        self._observations = Layout(env.observation_space, "observation")
        self._actions = Layout(env.action_space, "action")
        self._check_finite = finite_check(env.observation_space, "observation", allow_infinite=True)
        self._space = copy.deepcopy(env.action_space)
        self._space.seed(0)
        _require(len(env.tasks) == self.count, "tasks must have an entry for each slot")

    def wander(self, steps: int) -> None:
        """Episodes are restarted as they end. The last slot's first ending is left idle, if others go on."""
        self._observed(self.env.reset(np.ones(self.count, bool), list(range(self.count))))
        idle, warming = np.zeros(self.count, bool), np.zeros(self.count, bool)
        given: Tree = ()
        kept: Tree = ()
        for _ in range(steps):
            step = self._step()
            _require(same_trees(given, kept), "a step changed the arrays of the step before")
            given = (step.observation, step.reward, step.terminated, step.truncated, step.ticks)
            kept = map_tree(lambda leaf: np.array(to_host(leaf)), given)
            ended = self._judge(step, idle | warming)
            if self.count > 1 and ended[-1]:
                idle[-1], ended[-1] = True, False
            warming = ended & self.env.late_starts
            if ended.any():
                self._observed(self.env.reset(ended))

    def replay(self) -> None:
        """One seed and the same actions must give one episode, in the first slot and in the last."""
        actions = [self._space.sample() for _ in range(_REPLAYED_STEPS)]
        episodes = []
        for slot in (0, self.count - 1):
            seeds: list[int | None] = [100 + other for other in range(self.count)]
            seeds[slot] = 7
            episode = [self._row(self.env.reset(np.ones(self.count, bool), seeds), slot)]
            for action in actions:
                step = self._step(action)
                episode.append(
                    self._row((step.observation, step.reward, step.terminated, step.truncated), slot)
                )
                if step.ended is not None and step.ended[slot]:
                    break
            episodes.append(tuple(episode))
        _require(
            len(episodes[0]) == len(episodes[1]) and same_trees(*episodes),
            "the same seed and actions gave two different episodes. Call super().reset(seed=seed) and draw "
            "only from self.np_random; or, if it can't be seeded, set `env.seedable: false`. A wrapper that "
            "keeps running statistics has the same effect",
        )

    def _step(self, action: Tree = None) -> Step:
        row = self._space.sample() if action is None else action
        self.env.send(self._actions.stack([row] * self.count))
        return self.env.receive()

    def _judge(self, step: Step, idle: np.ndarray) -> np.ndarray:
        self._observed(step.observation)
        columns = {"reward": "float", "terminated": "bool", "truncated": "bool", "ticks": "int"}
        for name, kind in columns.items():
            column = to_host(getattr(step, name))
            _require(
                column.shape == (self.count,) and column.dtype.name.startswith(kind),
                f"{name} is {column.dtype}{column.shape}, expected one {kind} a slot",
            )
            _require(not column[idle].any(), f"{name} is set in a slot whose episode has ended")
        _require(len(step.infos) == self.count, "there must be an info for each slot")
        require_finite(
            to_host(step.reward) if step.missing is None and not step.late else step.known_rewards(), "reward"
        )
        ended = to_host(step.terminated | step.truncated).copy()
        said = np.zeros(self.count, bool) if step.ended is None else to_host(step.ended)
        _require(np.array_equal(ended, said), "ended is not terminated | truncated")
        _require((to_host(step.ticks) > 0)[~idle & ~ended].all(), "a slot in an episode ran no tick")
        for slot in np.flatnonzero(ended).tolist():
            read_success(step.infos[slot])
        return ended

    def _observed(self, batch: Tree) -> None:
        batch = map_tree(to_host, batch)
        self._check_finite(self._observations.conform(batch, self.count))
        layout = self._observations
        for name, space, leaf in zip(layout.names, layout.spaces, layout.flatten(batch), strict=True):
            _require(leaf.dtype == space.dtype, f"{name} is {leaf.dtype}, and its space says {space.dtype}")
            if name not in self.notes and not all(space.contains(row) for row in leaf[:8]):
                self.notes[name] = f"{name} leaves the bounds of its space"

    @staticmethod
    def _row(batch: Tree, slot: int) -> Tree:
        return map_tree(lambda leaf: np.array(to_host(leaf)[slot]), batch)

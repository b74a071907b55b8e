"""Collecting rollouts to learn from."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Pipeline
from rollwright.data.arrays import cast, namespace, stack
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.envs.gpu.host import InfoColumns
from rollwright.envs.interface import Step, read_success
from rollwright.rollout.loop import RolloutLoop
from rollwright.rollout.returns import late_reward
from rollwright.rollout.storage import ObservationColumns, stacks_frames
from rollwright.timing import Timer


@dataclass(frozen=True)
class CriticInput:
    """The pipeline of a critic that sees more than the actor does, and the space that it gives."""

    pipeline: Pipeline
    space: spaces.Space


@dataclass
class Rollout:
    """T steps of N slots. Some rewards may still be on their way."""

    observation: Tree = None
    """The policy's inputs, (T, N, ...)."""
    critic_observation: Tree = None
    """The critic's inputs: the same tree, unless it is privileged."""
    following: list[tuple[int, Any, Tree]] = field(default_factory=list)
    """(step, slots, critic's inputs) where what followed a step is not the next row: cuts, and the end."""
    successes: list[bool | None] = field(default_factory=list)
    """Of the episodes that ended."""
    steps: list[tuple[Array, Array, Array, Array]] = field(default_factory=list)
    missing: dict[int, Array] = field(default_factory=dict)
    late: dict[tuple[int, int], Future[float | None]] = field(default_factory=dict)

    def outcomes(self) -> dict[str, Array]:
        """`reward`, `terminated`, `truncated`, `ticks` and `missing` as (T, N). Waits for late rewards."""
        reward, terminated, truncated, ticks = (stack(column) for column in zip(*self.steps, strict=True))
        reward, missing = cast(reward, "float64"), namespace(terminated).zeros_like(terminated)
        for step, slots in self.missing.items():
            missing[step] = slots
        for at, future in self.late.items():
            arrived = late_reward(future)
            missing[at], reward[at] = arrived is None, np.nan if arrived is None else arrived
        if self.missing:
            reward[missing] = np.nan  # whatever forgets the mask must not get a plausible number
        return {
            "reward": reward,
            "terminated": terminated,
            "truncated": truncated,
            "ticks": ticks,
            "missing": missing,
        }


class Collector:
    """Runs the loop in all slots without a pause; episodes go on from one rollout to the next."""

    def __init__(self, loop: RolloutLoop, seeds: list[int | None], critic: CriticInput | None = None) -> None:
        self._loop, self._critic = loop, critic
        self._seeds: list[int | None] | None = seeds  # for the first episodes; later ones go on from them
        self._ended: Array | None = np.ones(loop.env.num_envs, bool)
        self._verdicts: list[tuple[Array, Array]] = []  # on a device: each step's endings and successes
        self._bootstrap = Timer("bootstrap")

    def collect(self, steps: int) -> Rollout:
        loop, rollout = self._loop, Rollout()
        store, columns = self._storage(steps, rollout)
        for t in range(steps):
            if self._ended is not None:
                loop.start(self._ended, self._seeds)
                self._seeds = None
            step = loop.step(store)
            rollout.steps.append((step.reward, step.terminated, step.truncated, step.ticks))
            if step.missing is not None:
                rollout.missing[t] = step.missing
            if step.late:
                rollout.late.update({(t, slot): future for slot, future in step.late.items()})
            self._ended = step.ended
            if step.ended is not None:
                self._note_endings(t, step, step.ended, rollout, last=t == steps - 1)
        loop.check_device()
        if self._verdicts:
            ended, verdicts = (stack(column) for column in zip(*self._verdicts, strict=True))
            rollout.successes = [read_success({"success": value}) for value in verdicts[ended].tolist()]
            self._verdicts = []
        rollout.following.append((steps - 1, slice(None), self._peek()))
        rollout.observation = columns[0].tree()
        rollout.critic_observation = columns[1].tree() if self._critic else rollout.observation
        return rollout

    def _storage(
        self, steps: int, rollout: Rollout
    ) -> tuple[Callable[[Tree], None], list[ObservationColumns]]:
        context, pipelines, critic = self._loop.context, self._loop.agent.pipelines, self._critic
        columns = [ObservationColumns(pipelines.network_inputs, steps, stacks_frames(pipelines.observation))]
        if critic:
            columns.append(ObservationColumns(critic.space, steps, frames_stacked=False))

        def store(inputs: Tree) -> None:
            t = len(rollout.steps)
            columns[0].write(t, inputs, context.starts)
            if critic:
                columns[1].write(t, critic.pipeline(context.observation, context), context.starts)

        return store, columns

    def _note_endings(self, t: int, step: Step, ended: Array, rollout: Rollout, last: bool) -> None:
        env = self._loop.env
        if env.device is not None:  # the host doesn't know which slots ended, and must not ask
            if isinstance(step.infos, InfoColumns) and step.infos.success is not None:
                self._verdicts.append((ended, step.infos.success))
            if env.has_final_observations and not last:
                rollout.following.append((t, slice(None), self._peek()))
            return
        infos = step.infos
        rollout.successes += [read_success(infos[slot]) for slot in ended.nonzero()[0].tolist()]
        if not last and len(cut := step.truncated.nonzero()[0]):
            rollout.following.append((t, cut, map_tree(lambda leaf: leaf[cut], self._peek())))

    def _peek(self) -> Tree:
        """The critic's input for the observations that the last step gave."""
        context = replace(self._loop.context, peek=True)
        pipeline = self._critic.pipeline if self._critic else self._loop.agent.pipelines.observation
        with self._bootstrap:
            return pipeline(context.observation, context)

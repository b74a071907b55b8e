"""PPO's rollout buffer, filled from the loop's transitions."""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rollwright.connectors.connector import Pipeline
from rollwright.data.arrays import cast, namespace, stack
from rollwright.data.context import Context
from rollwright.data.layout import Layout
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.envs.interface import BatchedEnv
from rollwright.learn.ppo.storage import ObservationColumns, stacks_frames
from rollwright.policies.agent import Pipelines
from rollwright.policies.interface import Sampler
from rollwright.rollout.episodes import EpisodeResult, late_reward
from rollwright.rollout.observer import Observer, Transition
from rollwright.timing import Timer


@dataclass
class Rollout:
    """T steps of N slots. Some rewards may still be on their way."""

    sampler: Sampler
    """What acted. It holds the actions as drawn, and their log-probabilities."""
    observation: Tree = None
    """The policy's inputs, (T, N, ...)."""
    critic_observation: Tree = None
    """The critic's inputs: the same tree, unless it is privileged."""
    following: list[tuple[int, Any, Tree]] = field(default_factory=list)
    """(step, slots, critic's inputs) where what followed a step is not the next row: cuts, and the end."""
    steps: list[tuple[Array, Array, Array, Array]] = field(default_factory=list)
    missing: dict[int, Array] = field(default_factory=dict)
    intervened: dict[int, Array] = field(default_factory=dict)
    late: dict[tuple[int, int], Future[float | None]] = field(default_factory=dict)

    def outcomes(self) -> tuple[dict[str, Array], Array]:
        """The (T, N) columns that the env decided, and each step's ticks. Waits for late rewards."""
        reward, terminated, truncated, ticks = (stack(column) for column in zip(*self.steps, strict=True))
        reward, missing = cast(reward, "float64"), namespace(terminated).zeros_like(terminated)
        for step, slots in self.missing.items():
            missing[step] = slots
        for at, future in self.late.items():
            arrived = late_reward(future)
            missing[at], reward[at] = arrived is None, np.nan if arrived is None else arrived
        for step, slots in self.intervened.items():  # what a hand earned is not the policy's reward
            missing[step] |= slots
        if isinstance(ticks, np.ndarray) and not ticks.all():
            # A robot can succeed while it waits for the next action. The last row that ran earned that.
            moved = terminated[1:] & (ticks[1:] == 0) & ~(missing[1:] | terminated[:-1] | truncated[:-1])
            reward[:-1][moved] += reward[1:][moved]
            terminated[:-1][moved] = True
        if self.missing or self.intervened:
            reward[missing] = np.nan  # whatever forgets the mask must not get a plausible number
        valid = (ticks > 0) & ~missing
        return {"reward": reward, "terminated": terminated, "truncated": truncated, "valid": valid}, ticks


class RolloutBuffer(Observer):
    """Holds one rollout, from `begin` to `finish`. Episodes go on from one rollout to the next."""

    def __init__(self, env: BatchedEnv, pipelines: Pipelines, critic: Pipeline | None) -> None:
        self._env, self._pipelines, self._critic = env, pipelines, critic
        self._layouts = [
            (Layout(pipelines.network_inputs, "observation"), stacks_frames(pipelines.observation))
        ]
        if critic:
            self._layouts.append((Layout(critic.space, "observation"), False))
        self._bootstrap = Timer("bootstrap")

    def begin(self, sampler: Sampler, steps: int) -> None:
        self._rollout = Rollout(sampler)
        self._columns = [ObservationColumns(layout, steps, stacked) for layout, stacked in self._layouts]

    def before_step(self, inputs: Tree, context: Context) -> None:
        t = len(self._rollout.steps)
        self._columns[0].write(t, inputs, context.starts)
        if self._critic:
            self._columns[1].write(t, self._critic(context.observation, context), context.starts)

    def on_transition(self, transition: Transition) -> None:
        rollout, step = self._rollout, transition.step
        if step.missing is not None:
            rollout.missing[len(rollout.steps)] = step.missing
        if step.intervened is not None:
            rollout.intervened[len(rollout.steps)] = step.intervened
        if step.late:
            rollout.late.update({(len(rollout.steps), slot): future for slot, future in step.late.items()})
        rollout.steps.append((step.reward, step.terminated, step.truncated, step.ticks))

    def on_episode(self, episode: EpisodeResult) -> None:
        """A voided episode's steps are masked, as far as this rollout has them."""
        if not (episode.info and episode.void):
            return
        rollout, slot = self._rollout, episode.slot
        for t in reversed(range(len(rollout.steps))):
            _, terminated, truncated, _ = rollout.steps[t]
            if t < len(rollout.steps) - 1 and (terminated[slot] or truncated[slot]):
                break
            rollout.missing[t] = rollout.missing.get(t, False) | (np.arange(len(terminated)) == slot)

    def before_reset(self, slots: Array, context: Context) -> None:
        """An episode that was cut is worth the value of its final observation."""
        rollout = self._rollout
        if not rollout.steps:  # `finish` saw the last rollout's
            return
        t, truncated = len(rollout.steps) - 1, rollout.steps[-1][2]
        if self._env.device is not None:  # the host doesn't know which slots were cut, and must not ask
            if self._env.has_final_observations:
                rollout.following.append((t, slice(None), self._peek(context)))
        elif len(cut := truncated.nonzero()[0]):
            rollout.following.append((t, cut, map_tree(lambda leaf: leaf[cut], self._peek(context))))

    def finish(self, context: Context) -> Rollout:
        rollout = self._rollout
        rollout.following.append((len(rollout.steps) - 1, slice(None), self._peek(context)))
        rollout.observation = self._columns[0].tree()
        rollout.critic_observation = self._columns[1].tree() if self._critic else rollout.observation
        del self._rollout, self._columns  # so that its memory is free once it is learned from
        return rollout

    def _peek(self, context: Context) -> Tree:
        """The critic's input for the observations that the last step gave."""
        pipeline = self._critic or self._pipelines.observation
        with self._bootstrap:
            return pipeline(context.observation, replace(context, peek=True))

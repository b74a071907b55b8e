"""What the rollout loop tells its observers: learners, recorders and the success rule."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.envs.interface import Step
from rollwright.rollout.episodes import EpisodeResult


@dataclass(slots=True)
class Transition:
    """One action in each of N slots. Leaves have shape (N, ...), and stay on the env's device."""

    observation: Tree
    """The env's own, before the action."""
    inputs: Tree
    """What the policy saw of it."""
    proposed: Tree
    """The action that the env was sent."""
    tasks: list[str | None]
    """The instructions under which it was chosen."""
    chunked: bool
    """Whether a slot's action has a first axis of ticks."""
    step: Step
    """What followed: the reward or its future, the endings, the ticks, and the next or final observation."""

    def executed(self, slot: int) -> Tree:
        """The slot's action as it ran, a row for each tick. A robot's limits may have changed it."""
        if (rows := self.step.infos[slot].get("executed")) is not None:
            return rows
        ticks = int(self.step.ticks[slot])
        return map_tree(
            lambda leaf: (leaf[slot] if self.chunked else leaf[slot][None])[:ticks], self.proposed
        )

    def intervention(self, slot: int) -> np.ndarray:
        """For each of the slot's ticks, whether a person acted in the policy's place."""
        return self.step.infos[slot].get("intervention", np.zeros(int(self.step.ticks[slot]), bool))


class Observer:
    """Override the calls that you need. The loop makes no others, and builds nothing for them."""

    def before_reset(self, slots: Array, context: Context) -> None:
        """These slots are about to restart. The context still holds their final observations."""

    def before_step(self, inputs: Tree, context: Context) -> None:
        """The policy has acted on `inputs`, and the env has not moved yet."""

    def on_transition(self, transition: Transition) -> None:
        """The env has moved. The time spent here counts towards the `env_step` timer."""

    def on_episode(self, episode: EpisodeResult) -> None:
        """After an episode's last transition; for an env on a device, only at the loop's next `sync`."""

"""What the rollout loop tells its observers: learners, recorders and the success rule."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rollwright.data.arrays import to_host
from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree, map_tree, named_leaves
from rollwright.envs.interface import Step, human_ticks
from rollwright.envs.ticks import Ticks
from rollwright.errors import UsageError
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
    sent_at: float
    """When the env was sent the action, in seconds since the epoch."""

    def executed(self, slot: int) -> Tree:
        """The slot's action as it ran, a row for each tick. A robot's limits may have changed it."""
        rows, proposed = self.step.infos[slot].get("executed"), self._proposed_rows(slot)
        count = int(self.step.ticks[slot])
        # An env's own info may have that key with another meaning.
        shapes = {path: (count, *leaf.shape[1:]) for path, leaf in named_leaves(proposed)}
        fits = shapes == {path: getattr(leaf, "shape", None) for path, leaf in named_leaves(rows)}
        return rows if fits else proposed

    def intervention(self, slot: int) -> np.ndarray:
        """For each of the slot's ticks, whether a person acted in the policy's place."""
        flags = human_ticks(self.step.infos[slot])
        return np.zeros(int(self.step.ticks[slot]), bool) if flags is None else flags

    def ticks(self, slot: int) -> Ticks:
        """The slot's step tick by tick, on the host. Call the env's `request_ticks` before its reset."""
        step = self.step
        if isinstance(told := step.infos[slot].get("ticks"), Ticks):
            return told
        if (count := int(step.ticks[slot])) > 1:
            raise UsageError(
                f"the env ran {count} ticks in one step, and does not tell what happened in each; "
                "leave out env.chunk, or give a target that makes one Gymnasium env"
            )
        reward = 0.0 if step.late and slot in step.late else float(step.reward[slot])
        if step.missing is not None and step.missing[slot]:
            reward = np.nan
        return Ticks(
            map_tree(lambda leaf: to_host(leaf[slot : slot + count]), self.observation),
            map_tree(to_host, self._proposed_rows(slot)),
            map_tree(to_host, self.executed(slot)),
            np.full(count, reward),
            self.intervention(slot),
            np.full(count, self.sent_at),
        )

    def _proposed_rows(self, slot: int) -> Tree:
        count = int(self.step.ticks[slot])
        return map_tree(
            lambda leaf: (leaf[slot] if self.chunked else leaf[slot][None])[:count], self.proposed
        )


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

"""The observer that turns the loop's transitions into segments."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from rollwright.data.arrays import to_host
from rollwright.data.finite import NumberError
from rollwright.data.layout import Layout
from rollwright.data.trees import Tree
from rollwright.envs.interface import BatchedEnv
from rollwright.learn.sac.actions import ActionRows
from rollwright.learn.sac.infinities import InfinityProbe
from rollwright.learn.sac.segments import Ending, Segment
from rollwright.rollout.episodes import EpisodeResult, late_or_nan
from rollwright.rollout.observer import Observer, Transition
from rollwright.rollout.tick_rewards import slot_reward, tick_rewards


@dataclass
class _Block:
    """The ticks of one step."""

    observations: list[np.ndarray]
    actions: np.ndarray
    base: np.ndarray
    rewards: np.ndarray
    human: np.ndarray
    late: list[Future[float | None]]
    """To be added to the last reward."""


@dataclass
class _Episode:
    slot: int
    starts: bool = True
    blocks: list[_Block] = field(default_factory=list)
    """Those that are in no segment yet."""
    ending: Ending = Ending.OPEN
    final_observation: list[np.ndarray] = field(default_factory=list)
    success: bool = False
    key: str = ""


class Collector(Observer):
    """`base_rows` gives the frozen policy's latest chunks, (N, H, B), if there is such a policy.

    It sees a step before the loop has checked it. A broken number in the replay would fail every resume.
    """

    def __init__(
        self,
        env: BatchedEnv,
        rows: ActionRows,
        base_rows: Callable[[], np.ndarray] | None,
        probe: InfinityProbe,
    ) -> None:
        self._layout = Layout(env.observation_space, "observation")
        self._rows, self._base_rows, self._probe = rows, base_rows, probe
        self._has_final_observations, self._has_operator = env.has_final_observations, env.has_operator
        self._playing = [_Episode(slot) for slot in range(env.num_envs)]
        self._ended: list[_Episode] = []
        self.results: list[EpisodeResult] = []
        """The episodes that have ended. Its reader empties it."""
        self.ticks = 0

    def on_transition(self, transition: Transition) -> None:
        step = transition.step
        self.ticks += int(step.ticks.sum())
        for slot, episode in enumerate(self._playing):
            self._add(episode, transition)
            if step.ended is not None and step.ended[slot]:
                episode.ending = Ending.TERMINATED if step.terminated[slot] else Ending.TRUNCATED
                if episode.blocks:
                    episode.final_observation = self._final_observation(episode, step.observation)
                self._ended.append(episode)
                self._playing[slot] = _Episode(slot)

    def on_episode(self, episode: EpisodeResult) -> None:
        self.results.append(episode)
        for ended in reversed(self._ended):
            if ended.slot == episode.slot:
                ended.success = bool(episode.outcome) and not episode.void
                ended.ending = Ending.VOID if episode.void else ended.ending
                ended.key = episode.info.get("label_key", "") if self._has_operator else ""
                return

    def take(self, wait: bool = True) -> list[Segment]:
        """The ticks since the last call. It waits for the late rewards of episodes that have ended.

        Of the others it leaves the last step, which may yet earn a reward, and without `wait` all from the
        first reward that has not come.
        """
        parts = [(episode, len(episode.blocks)) for episode in self._ended]
        for episode in self._playing:
            ready = [wait or all(future.done() for future in block.late) for block in episode.blocks[:-1]]
            parts.append((episode, [*ready, False].index(False)))
        return self._take(parts, wait=True)

    def take_rest(self) -> list[Segment]:
        """All ticks, at once. A reward that has not come is missing."""
        parts = [(episode, len(episode.blocks)) for episode in (*self._ended, *self._playing)]
        return self._take(parts, wait=False)

    def _take(self, parts: list[tuple[_Episode, int]], wait: bool) -> list[Segment]:
        """So many blocks of each episode. Ctrl+C or a fault in a wait leaves all for `take_rest`."""
        parts = [(episode, count) for episode, count in parts if count]
        segments = [self._segment(episode, count, wait) for episode, count in parts]
        for episode, count in parts:
            episode.starts, episode.blocks = False, episode.blocks[count:]
        self._ended = []
        return segments

    def _add(self, episode: _Episode, transition: Transition) -> None:
        step, slot = transition.step, episode.slot
        reward, future = slot_reward(step, slot)
        if math.isinf(reward):
            raise NumberError(f"reward of env {slot} is infinite")
        late = [future] if future else []
        if not step.ticks[slot]:  # a robot can succeed while it waits. The last row that ran earned that.
            if episode.blocks and not np.isnan(reward):
                episode.blocks[-1].rewards[-1] += reward
                episode.blocks[-1].late += late
            return
        ticks = transition.ticks(slot)
        rewards = tick_rewards(ticks.rewards, step, slot)
        base = self._base(slot, len(ticks))
        observations = self._leaves(ticks.observations, slice(None))
        self._require_learnable(observations, slot)
        actions = self._rows.of_ticks(ticks.executed)
        episode.blocks.append(_Block(observations, actions, base, rewards, ticks.intervention, late))

    def _require_learnable(self, observations: list[np.ndarray], slot: int) -> None:
        infinite = []
        for name, leaf in zip(self._layout.names, observations, strict=True):
            if leaf.dtype.kind == "f" and not np.isfinite(leaf).all():
                if np.isnan(leaf).any():
                    raise NumberError(f"{name} of env {slot} is NaN within a chunk")
                infinite.append(name)
        for tick in range(len(observations[0])) if infinite else ():
            if self._probe.survives(self._layout.unflatten([leaf[tick : tick + 1] for leaf in observations])):
                raise NumberError(
                    f"{' or '.join(infinite)} of env {slot} is infinite, which SAC can't learn from; "
                    "bound it, or drop it with an observation connector"
                )

    def _final_observation(self, episode: _Episode, observations: Tree) -> list[np.ndarray]:
        """The last that is known stands in where there is none, and for entries that have blown up."""
        known = [leaf[-1:] for leaf in episode.blocks[-1].observations]
        if not self._has_final_observations:
            return known
        final = self._leaves(observations, slice(episode.slot, episode.slot + 1))
        return [np.where(np.isfinite(leaf), leaf, last) for leaf, last in zip(final, known, strict=True)]

    def _base(self, slot: int, ticks: int) -> np.ndarray:
        """The frozen policy's row for each tick. A hand may have had more ticks than the chunk has rows."""
        if self._base_rows is None:
            return np.empty((ticks, 0), np.float32)
        rows = self._base_rows()[slot]
        return rows[np.minimum(np.arange(ticks), len(rows) - 1)]

    def _leaves(self, observations: Tree, rows: slice) -> list[np.ndarray]:
        return [np.array(to_host(leaf[rows])) for leaf in self._layout.flatten(observations)]

    @staticmethod
    def _segment(episode: _Episode, count: int, wait: bool) -> Segment:
        blocks = episode.blocks[:count]
        late = [sum(late_or_nan(future, wait) for future in block.late) for block in blocks]
        parts = [block.observations for block in blocks]
        parts += [episode.final_observation] if episode.ending else []
        actions, base, rewards, human = (
            np.concatenate([getattr(block, name) for block in blocks])
            for name in ("actions", "base", "rewards", "human")
        )
        rewards[np.cumsum([len(block.rewards) for block in blocks]) - 1] += late
        observations = [np.concatenate(leaf) for leaf in zip(*parts, strict=True)]
        facts = episode.slot, episode.starts, episode.ending, episode.success
        asked = np.concatenate([np.arange(len(block.rewards)) == 0 for block in blocks])
        return Segment(*facts, observations, actions, base, rewards, human, asked, episode.key)

"""The episodes of `train.data` as segments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rollwright.data.layout import Layout
from rollwright.data.trees import map_tree
from rollwright.envs.interface import BatchedEnv
from rollwright.learn.data.connectors import decisions
from rollwright.learn.data.episodes import RecordedEpisode
from rollwright.learn.sac.actions import ActionRows
from rollwright.learn.sac.segments import Ending, Segment
from rollwright.policies.correction import CorrectedPolicy
from rollwright.policies.saved import Checkpoint

SLOT = -1
_BLOCK = 64  # ticks, so that no episode's frames are in memory at once


def demonstrations(
    episodes: Sequence[RecordedEpisode], start: Checkpoint, env: BatchedEnv
) -> Iterator[Segment]:
    """A frozen policy is asked what it would have done, once a chunk. The env's task is the default."""
    made_for = start.config.env_spaces()
    layout, rows = Layout(made_for.observation, "observation"), ActionRows(made_for.action, made_for.chunk)
    agent = start.agent() if start.config.base and episodes else None
    try:
        for number, episode in enumerate(episodes):
            base = np.empty((len(episode), 0), np.float32)
            if agent:
                assert isinstance(agent.policy, CorrectedPolicy)
                own = ActionRows(agent.pipelines.actions, made_for.chunk)
                base = _base_rows(episode, number, env.tasks[0], agent.policy, own, made_for.chunk)
            yield from _segments(
                episode, layout, rows.of_ticks(episode.actions()), base, env.reward_source, rows.chunk
            )
    finally:
        if agent:
            agent.policy.close()


def to_imitate(episode: RecordedEpisode) -> np.ndarray:
    """(T,) bools. Of a failure, only what a hand did."""
    if episode.success() is not False:
        return np.ones(len(episode), bool)
    hand = episode.interventions()
    return np.zeros(len(episode), bool) if hand is None else hand


def has_other_rewards(episode: RecordedEpisode, source: str) -> bool:
    """Whether its rewards are of another source than the run's, and can't be made anew."""
    return source != episode.reward_source() and not (source == "verdict" and episode.success() is not None)


def _rewards(episode: RecordedEpisode, source: str) -> np.ndarray:
    """As the run's source would have given them. The critics must not learn two kinds at once."""
    if has_other_rewards(episode, source):
        return np.full(len(episode), np.nan)
    if source == "verdict":
        return np.append(np.zeros(len(episode) - 1), float(bool(episode.success())))
    return episode.rewards()


def _base_rows(
    episode: RecordedEpisode,
    seed: int,
    task: str | None,
    policy: CorrectedPolicy,
    rows: ActionRows,
    chunk: int | None,
) -> np.ndarray:
    chunks = []
    for step in decisions(episode, chunk):
        context = step.context
        parts = ("starts", "observation", "last_action", "last_reward")
        first = {
            name: map_tree(lambda leaf: leaf[:1], value)
            for name in parts
            if (value := getattr(context, name)) is not None
        }
        policy.ask_base(replace(context, **first, seeds=[seed], tasks=[context.tasks[0] or task], idle=None))
        chunks.append(rows.of_actions(policy.base_actions)[0])
    return np.concatenate(chunks)[: len(episode)]


def _segments(
    episode: RecordedEpisode, layout: Layout, actions: np.ndarray, base: np.ndarray, source: str, chunk: int
) -> Iterator[Segment]:
    rewards, final = _rewards(episode, source), episode.final_observation()
    ends = episode.terminated() or (source == "verdict" and episode.success())
    ending = Ending.TERMINATED if ends else Ending.TRUNCATED
    if final is None and ending == Ending.TRUNCATED:
        rewards[-1] = np.nan  # nobody knows what the last tick led to
    success = bool(episode.success())
    hand, asked = to_imitate(episode), np.arange(len(episode)) % chunk == 0
    for number, observations in enumerate(episode.observations(_BLOCK)):
        ticks, leaves = slice(number * _BLOCK, (number + 1) * _BLOCK), layout.flatten(observations)
        if last := ticks.stop >= len(episode):
            after = [leaf[-1:] for leaf in leaves] if final is None else layout.flatten(final)
            leaves = [
                np.concatenate([leaf, end], dtype=leaf.dtype) for leaf, end in zip(leaves, after, strict=True)
            ]
        facts = SLOT, number == 0, ending if last else Ending.OPEN, last and success
        yield Segment(*facts, leaves, actions[ticks], base[ticks], rewards[ticks], hand[ticks], asked[ticks])

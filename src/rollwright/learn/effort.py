"""What a training has cost the robot and its operator, and what the policy does without them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rollwright.envs.interface import BatchedEnv
from rollwright.learn.checkpoints import TrainState
from rollwright.rollout.episodes import EpisodeResult

_RECENT = 10  # episodes


def effort_metrics(state: TrainState, env: BatchedEnv) -> dict[str, float]:
    """Shares of the latest episodes, and minutes of the ticks that ran. What is not known is left out."""
    values, recent = {}, state.recent_episodes
    if recent:
        values["human_share"] = sum(e["human_steps"] for e in recent) / sum(e["length"] for e in recent)
    if recent and all(e["outcome"] is not None or e["human_steps"] for e in recent):
        values["unaided_success"] = sum(not e["human_steps"] and e["outcome"] for e in recent) / len(recent)
    if env.fps:
        values["robot_minutes"] = state.steps / env.fps / 60
        values["human_minutes"] = state.human_steps / env.fps / 60
    return values


def note_episodes(episodes: Sequence[EpisodeResult], state: TrainState, env: BatchedEnv) -> None:
    """Keep the latest in the train state, as the operator has labelled them by now, and without voids."""
    rows = [*state.recent_episodes, *(_row(e, env) for e in episodes[-_RECENT:] if e.length and not e.void)]
    labels = env.corrections([row["key"] for row in rows if row["key"]], ask=False)
    state.recent_episodes = [
        {**row, "outcome": label.get("success", row["outcome"])}
        for row in rows
        if not (label := labels.get(row["key"], {})).get("void")
    ][-_RECENT:]


def show_effort(state: TrainState, env: BatchedEnv) -> dict[str, float]:
    """Tell the operator, and return the same as stats."""
    values = effort_metrics(state, env)
    env.push_status(values)
    return {f"Effort/{name.replace('_', ' ').title()}": value for name, value in values.items()}


def _row(episode: EpisodeResult, env: BatchedEnv) -> dict[str, Any]:
    key = episode.info.get("label_key", "") if env.has_operator else ""
    return {
        "length": episode.length,
        "human_steps": episode.human_steps,
        "outcome": episode.outcome,
        "key": key,
    }

"""What a training has cost the robot and its operator, and what the policy does without them."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from rollwright.envs.interface import BatchedEnv
from rollwright.learn.checkpoints import TrainState
from rollwright.rollout.episodes import EpisodeResult

_RECENT = 10  # episodes


def minutes(state: TrainState, env: BatchedEnv) -> dict[str, float]:
    """Of ticks that ran, so without resets and waits. By metric name; none where the rate is not known."""
    if not env.fps:
        return {}
    return {"robot_minutes": state.steps / env.fps / 60, "human_minutes": state.human_steps / env.fps / 60}


class Effort:
    def __init__(self, env: BatchedEnv) -> None:
        self._env = env
        self._recent: deque[EpisodeResult] = deque(maxlen=_RECENT)

    def stats(self, episodes: Sequence[EpisodeResult], state: TrainState) -> dict[str, float]:
        """Over the latest episodes, once one has ended. The operator is shown the same."""
        self._recent += (episode for episode in episodes if episode.length)
        if not (episodes and self._recent):
            return {}
        values = {
            "human_share": sum(e.human_steps for e in self._recent) / sum(e.length for e in self._recent)
        }
        if None not in (successes := [episode.success for episode in self._recent]):
            values["unaided_success"] = sum(map(bool, successes)) / len(successes)
        values |= minutes(state, self._env)
        self._env.push_status(values)
        return {f"Effort/{name.replace('_', ' ').title()}": value for name, value in values.items()}

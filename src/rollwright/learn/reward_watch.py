"""Stopping a training that gets no reward, before it has moved a robot for its whole budget."""

from __future__ import annotations

from concurrent.futures import Future

from rollwright.data.arrays import to_host
from rollwright.data.context import Context
from rollwright.data.trees import Array
from rollwright.errors import RollwrightError
from rollwright.rollout.episodes import EpisodeResult, late_reward
from rollwright.rollout.observer import Observer, Transition

ROBOT_PATIENCE = 10  # episodes


class RewardWatch(Observer):
    """It raises in place of the reset that follows `patience` episodes with no reward but 0."""

    def __init__(self, patience: int) -> None:
        self._patience, self._episodes = patience, 0
        self._rewarded = self._known = False
        self._late: list[Future[float | None]] = []

    def on_transition(self, transition: Transition) -> None:
        if not self._rewarded:
            step = transition.step
            self._late += (step.late or {}).values()
            self._known |= not step.late and (step.missing is None or not step.missing.all())
            self._rewarded = bool(
                to_host(step.known_rewards() if step.late or step.missing is not None else step.reward).any()
            )

    def on_episode(self, episode: EpisodeResult) -> None:
        self._episodes += not episode.cut_short

    def before_reset(self, slots: Array, context: Context) -> None:
        if self._episodes >= self._patience and (reason := self.complaint()):
            raise RollwrightError(f"training stopped: {reason}. To wait longer, raise train.reward_patience")

    def complaint(self) -> str | None:
        """None once any reward has come. It waits for late ones."""
        late, self._late = [] if self._rewarded else list(map(late_reward, self._late)), []
        self._known |= any(reward is not None for reward in late)
        self._rewarded |= any(late)
        if self._rewarded or not self._episodes:
            return None
        return (
            f"in {self._episodes} episodes every reward was {'0' if self._known else 'missing'}, so there is "
            "nothing to learn from. Let the driver give a reward, set `reward`, or end episodes with the "
            "operator's success key; if the task is only too hard, take over and show it"
        )

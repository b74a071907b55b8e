"""Stopping a training that gets no reward, before it has moved a robot for its whole budget."""

from __future__ import annotations

from concurrent.futures import Future

from rollwright.data.arrays import to_host
from rollwright.data.context import Context
from rollwright.data.trees import Array
from rollwright.errors import RollwrightError
from rollwright.learn.checkpoints import TrainState
from rollwright.rollout.episodes import EpisodeResult, late_reward
from rollwright.rollout.observer import Observer, Transition

ROBOT_PATIENCE = 10  # episodes


class RewardWatch(Observer):
    """It raises in place of the reset that follows `patience` episodes with no reward but 0.

    Its count is in the train state. A resume goes on with it, unless the count had stopped the training.
    """

    def __init__(self, patience: int, state: TrainState) -> None:
        self._patience, self._state = patience, state
        state.unrewarded_episodes %= patience
        self._known = False
        self._late: list[Future[float | None]] = []

    def on_transition(self, transition: Transition) -> None:
        if not self._state.rewarded:
            step = transition.step
            self._late += (step.late or {}).values()
            self._known |= not step.late and (step.missing is None or not step.missing.all())
            self._state.rewarded = bool(
                to_host(step.known_rewards() if step.late or step.missing is not None else step.reward).any()
            )

    def on_episode(self, episode: EpisodeResult) -> None:
        self._take_late(wait=False)
        self._state.unrewarded_episodes += not (self._state.rewarded or episode.cut_short)

    def before_reset(self, slots: Array, context: Context) -> None:
        if self._state.unrewarded_episodes >= self._patience and (reason := self.complaint()):
            raise RollwrightError(f"training stopped: {reason}. To wait longer, raise train.reward_patience")

    def complaint(self) -> str | None:
        """None once any reward has come. It waits for late ones."""
        self._take_late(wait=True)
        if self._state.rewarded or not (episodes := self._state.unrewarded_episodes):
            return None
        return (
            f"in {episodes} episodes every reward was {'0' if self._known else 'missing'}, so there is "
            "nothing to learn from. Let the driver give a reward, set `reward`, or end episodes with the "
            "operator's success key; if the task is only too hard, take over and show it"
        )

    def _take_late(self, wait: bool) -> None:
        futures, self._late = self._late, []
        for future in futures:
            if self._state.rewarded:
                return
            if wait or future.done():
                reward = late_reward(future)
                self._known, self._state.rewarded = self._known or reward is not None, bool(reward)
            else:
                self._late.append(future)

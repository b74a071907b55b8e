"""The trainer: learn, report and keep, until the steps are spent. It knows no algorithm."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence

from threadpoolctl import threadpool_limits

from rollwright.envs.interface import BatchedEnv
from rollwright.learn.algorithms import TrainSpec, make_learner
from rollwright.learn.checkpoints import RECENT_EPISODES, Checkpoints, TrainState
from rollwright.learn.effort import note_episodes, show_effort
from rollwright.learn.interface import Learner, OfflineLearner, RunFacts
from rollwright.learn.iterations import Iteration, Rollouts, Updates
from rollwright.learn.reward_watch import ROBOT_PATIENCE, RewardWatch
from rollwright.learn.spec import ActingSpec
from rollwright.policies.saved import Checkpoint
from rollwright.rollout.loop import RolloutLoop
from rollwright.rollout.observer import Observer
from rollwright.rollout.spec import DEFAULT_SCORING, Scoring
from rollwright.stats import StatsReporter

_log = logging.getLogger(__name__)


class Trainer:
    """Goes on from `start`, which is untrained, another run's result, or this run's own checkpoint."""

    def __init__(
        self,
        env: BatchedEnv,
        start: Checkpoint,
        spec: TrainSpec,
        run: RunFacts,
        observers: Sequence[Observer] = (),
        scoring: Scoring = DEFAULT_SCORING,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        self._env, self._spec = env, spec
        self._state = state = TrainState.of(start)
        self._learner = learner = make_learner(spec, start, env, run)
        self._checkpoints = Checkpoints(run.folder, start, spec, learner.get_state)
        self._on_robot = run.on_robot
        self._watch: RewardWatch | None = None
        self._work: Rollouts | Updates
        if isinstance(learner, OfflineLearner):
            self._work = Updates(learner, spec.steps, state, run.seed, heartbeat)
        else:
            assert isinstance(spec, ActingSpec)
            patience = spec.reward_patience or (ROBOT_PATIENCE if run.on_robot else None)
            self._watch = RewardWatch(patience, state) if patience else None
            observers = [learner.observer, *observers, *filter(None, [self._watch])]
            loop = RolloutLoop(
                env, learner.agent, observers, training=True, scoring=scoring, heartbeat=heartbeat
            )
            self._work = Rollouts(learner, loop, spec, state, run.seed)
        self._began: float | None = None  # when training would have begun, had it never paused

    def state(self) -> TrainState:
        """How far it has come by now."""
        self._work.count_steps()
        if self._began is not None:
            self._state.duration_s = time.monotonic() - self._began
        return self._state

    def run(
        self,
        stats: StatsReporter,
        should_stop: Callable[[], bool] = lambda: False,
        on_pretraining: Callable[[int, int], None] = lambda done, total: None,
    ) -> Checkpoint:
        """Train to the end. However that comes, the last good state is written.

        `should_stop` is asked after each report. What has been collected by then is still learned.
        """
        state, checkpoints = self._state, self._checkpoints
        self._began = time.monotonic() - state.duration_s
        try:
            with threadpool_limits(self._learner.threads, "blas"):
                self._pretrain(on_pretraining)
                for iteration in self._work.iterations(checkpoints.before_update):
                    self._report(iteration, stats)
                    if should_stop():
                        self._work.last_step = min(self._work.last_step, state.steps)
                    self._keep(iteration)
        finally:
            self.state()
            self._began = None
            try:
                self.close()
            finally:
                self._write()
        if state.updates and self._watch and (reason := self._watch.complaint()):
            _log.warning(reason)
        if not state.updates:
            _log.warning(
                "training made no update, so the policy is unchanged: of %d steps, %d had no reward, "
                "were a hand's, or were taken out by a connector",
                state.steps,
                state.masked,
            )
        return checkpoints.last

    def close(self) -> None:
        """`run` does this itself."""
        self._learner.close()

    def _pretrain(self, tell: Callable[[int, int], None]) -> None:
        if isinstance(self._learner, Learner) and self._state.steps < self._work.last_step:
            began = time.monotonic()
            try:
                self._learner.pretrain(tell)
            finally:
                self._state.pretrain_s += time.monotonic() - began

    def _keep(self, iteration: Iteration) -> None:
        learner, (step, _, result) = self._learner, iteration
        last, reward = step >= self._work.last_step, self._state.recent_reward
        self._state.given_up = self._spec.steps if last and step < self._spec.steps else None
        if isinstance(learner, Learner):
            reward = result.score if learner.scores_itself else reward
            if last:
                learner.finish()
        if last or not result.waiting:  # a checkpoint holds no rows, so a resume goes back to before those
            self._checkpoints.after_update(self._state, step, reward)
        if result.write_now or self._checkpoints.is_due():
            self._write()

    def _write(self) -> None:
        try:
            if isinstance(self._learner, Learner):
                self._learner.save()
        finally:
            self._checkpoints.write(self._state.duration_s)

    def _report(self, iteration: Iteration, stats: StatsReporter) -> None:
        state, (step, _, result) = self.state(), iteration
        state.updates += bool(result.losses)
        rollout = self._count_rollout(iteration) if isinstance(self._work, Rollouts) else {}
        for name, value in {**rollout, **result.losses, "Step": step, "Is Training": 1}.items():
            stats.set_stat(name, value)
        stats.write_stats(step)

    def _count_rollout(self, iteration: Iteration) -> dict[str, float]:
        """Add it to the train state, and return its stats."""
        state, (step, episodes, result) = self._state, iteration
        played = [episode for episode in episodes if episode.length]
        scored = [(episode, reward) for episode in played if (reward := episode.reward()) is not None]
        successes = [episode.success for episode in episodes if episode.success is not None]
        state.learned += result.learned
        state.masked += result.masked
        # Or the best checkpoint would be the one that a hand helped most.
        unaided = [reward for episode, reward in scored if not episode.assisted]
        state.recent_returns = (state.recent_returns + unaided)[-RECENT_EPISODES:]
        note_episodes(episodes, state, self._env)
        shows_effort = episodes and (self._on_robot or state.human_steps)
        columns: dict[str, Sequence[float]] = {
            "Reward": [reward for _, reward in scored],
            "Episode Length": [episode.length for episode in played],
            "Success Rate": successes if len(successes) == len(episodes) else (),
        }
        return {
            **self._env.take_stats(),
            **{f"Rollout/{name}": sum(column) / len(column) for name, column in columns.items() if column},
            "Rollout/Steps Per Second": state.steps_per_second or 0.0,
            "Steps/Executed": step,
            "Steps/Learned": state.learned,
            "Steps/Masked": state.masked,
            "Steps/Waiting": result.waiting,
            **({"Steps/Human": state.human_steps} if state.human_steps else {}),
            **(show_effort(state, self._env) if shows_effort else {}),
        }

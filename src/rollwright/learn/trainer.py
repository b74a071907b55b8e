"""The trainer: learn, report and keep, until the steps are spent. It knows no algorithm."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from rollwright.envs.interface import BatchedEnv
from rollwright.learn.algorithms import TrainSpec, make_learner
from rollwright.learn.checkpoints import RECENT_EPISODES, Checkpoints, TrainState
from rollwright.learn.effort import note_episodes, show_effort
from rollwright.learn.evaluator import Evaluator
from rollwright.learn.interface import Learner, OfflineLearner, RunFacts
from rollwright.learn.iterations import Iteration, Rollouts, Updates
from rollwright.learn.reward_watch import ROBOT_PATIENCE, RewardWatch
from rollwright.learn.spec import ActingSpec
from rollwright.policies.saved import Checkpoint
from rollwright.rollout.info_means import InfoMeans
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
        evaluator: Evaluator | None = None,
        info_keys: Sequence[str] = (),
    ) -> None:
        self._env, self._spec, self._evaluator = env, spec, evaluator
        self._infos: InfoMeans | None = None
        self._ended_an_episode = False
        self._state = state = TrainState.of(start)
        self._learner = learner = make_learner(spec, start, env, run)
        self._checkpoints = Checkpoints(run.folder, start, spec, learner.get_state)
        self._on_robot, self.update_path = run.on_robot, learner.update_path
        self._watch: RewardWatch | None = None
        self._work: Rollouts | Updates
        if isinstance(learner, OfflineLearner):
            self._work = Updates(learner, spec.steps, state, run.seed, heartbeat)
        else:
            assert isinstance(spec, ActingSpec)
            patience = spec.reward_patience or (ROBOT_PATIENCE if run.on_robot else None)
            self._watch = RewardWatch(patience, state) if patience else None
            self._infos = infos = InfoMeans(env, info_keys) if info_keys else None
            observers = [learner.observer, *observers, *filter(None, [self._watch, infos])]
            loop = RolloutLoop(
                env, learner.agent, observers, training=True, scoring=scoring, heartbeat=heartbeat
            )
            self._work = Rollouts(learner, loop, spec, state, run.seed, infos.take if infos else dict)
        self._began: float | None = None  # when training would have begun, had it never paused

    def awaits_evaluation(self) -> int:
        """The step at which a resumed run is to be evaluated before it trains, if it trains at all; or 0."""
        if self._state.steps >= self._work.last_step:
            return self._state.steps
        return self._checkpoints.step if self._is_due() or self._state.unreported else 0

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
        unevaluated = self._evaluator and state.evaluated < checkpoints.step
        if checkpoints.step < self._work.last_step or unevaluated:
            self._train(stats, should_stop, on_pretraining)
        else:  # nothing is left to do, and other runs may hold the digest of its checkpoint
            self.close()
        if state.updates and self._watch and (reason := self._watch.complaint()):
            _log.warning(reason)
        if self._infos and self._ended_an_episode:  # some keys come only with an episode's last step
            self._infos.warn_of_unseen()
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

    def _train(
        self,
        stats: StatsReporter,
        should_stop: Callable[[], bool],
        on_pretraining: Callable[[int, int], None],
    ) -> None:
        self._began = time.monotonic() - self._state.duration_s
        try:
            with threadpool_limits(self._learner.threads, "blas"):
                self._pretrain(on_pretraining)
                self._finish_if_spent()
                self._catch_up(stats)
                if isinstance(self._work, Rollouts) and self._evaluator and self._evaluator.shares_env:
                    self._work.between_episodes = lambda: self._catch_up(stats)
                for iteration in self._work.iterations(self._checkpoints.before_update):
                    self._conclude(iteration, stats, should_stop)
        finally:
            self.state()
            self._began = None
            try:
                self.close()
            finally:
                self._write()

    def _pretrain(self, tell: Callable[[int, int], None]) -> None:
        if isinstance(self._learner, Learner) and self._state.steps < self._work.last_step:
            began = time.monotonic()
            try:
                self._learner.pretrain(tell)
            finally:
                self._state.pretrain_s += time.monotonic() - began

    def _finish_if_spent(self) -> None:
        """An attempt may have stored its last tick, and been stopped before it finished."""
        state, checkpoints = self._state, self._checkpoints
        if isinstance(self._learner, Learner) and checkpoints.step < self._work.last_step <= state.steps:
            self._learner.finish()
            checkpoints.after_update(state, state.steps, None)

    def _conclude(self, iteration: Iteration, stats: StatsReporter, should_stop: Callable[[], bool]) -> None:
        """Keep, evaluate, report and write. A kill between a write and a later report would leave a gap."""
        work, values = self._work, self._count(iteration)
        try:
            self._keep(iteration)
            values |= (evaluation := self._evaluate_if_due())
        finally:
            _report(stats, iteration.step, values)
        if should_stop() and iteration.step < work.last_step:
            work.last_step = min(work.last_step, self._state.steps)
            _log.info("on_stats returned False, so the training ends at step %d", work.last_step)
            if iteration.step >= work.last_step:
                self._state.unreported = evaluation
                self._keep(iteration)
                self._evaluate_if_due()
        if iteration.result.write_now or self._checkpoints.is_due():
            self._write()

    def _keep(self, iteration: Iteration) -> None:
        learner, step, result = self._learner, iteration.step, iteration.result
        last, reward = step >= self._work.last_step, self._state.recent_reward
        self._state.given_up = self._spec.steps if last and step < self._spec.steps else None
        if isinstance(learner, Learner):
            reward = result.score if learner.scores_itself else reward
            if last:
                learner.finish()
        if last or not result.waiting:  # a checkpoint holds no rows, so a resume goes back to before those
            self._checkpoints.after_update(self._state, step, None if self._evaluator else reward)

    def _catch_up(self, stats: StatsReporter) -> None:
        """With an evaluation that was interrupted, or that waited for an episode's end or more steps."""
        state, values = self._state, self._evaluate_if_due()
        if state.unreported and state.steps < self._work.last_step:
            values, state.unreported = state.unreported, {}
        if values:
            _report(stats, state.evaluated, {**values, "Is Training": 0})
            self._write()

    def _evaluate_if_due(self) -> dict[str, float]:
        """Return its stats. The last policy is only scored, since the final evaluation gives its point."""
        evaluator, state, work, step = self._evaluator, self._state, self._work, self._checkpoints.step
        if evaluator is None or step <= state.evaluated:
            return {}
        last = step >= work.last_step
        lender = work if evaluator.shares_env and isinstance(work, Rollouts) else None
        if not (last or (self._is_due() and (lender is None or lender.at_rest))):
            return {}
        if lender:
            self._env.set_learning(False)
            lender.seed_anew()  # or its scenes would go on from the evaluation's, the same each time
        state.evaluation_episodes = state.evaluation_episodes or evaluator.episodes
        checkpoint = self._checkpoints.latest()
        with self._off_the_clock():
            evaluation = evaluator.evaluate(checkpoint, state.evaluation_episodes)
        state.unreported = evaluation.stats if last else {}
        self._checkpoints.after_evaluation(state, evaluation.score)
        return {} if last else evaluation.stats

    def _is_due(self) -> bool:
        every = self._evaluator.every if self._evaluator else 0
        return every > 0 and self._checkpoints.step // every > self._state.evaluated // every

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        state, self._began = self.state(), None
        try:
            yield
        finally:
            self._began = time.monotonic() - state.duration_s

    def _write(self) -> None:
        try:
            if isinstance(self._learner, Learner):
                self._learner.save()
        finally:
            self._checkpoints.write(self._state.duration_s)

    def _count(self, iteration: Iteration) -> dict[str, float]:
        losses = iteration.result.losses
        self.state().updates += bool(losses)
        rollout = self._count_rollout(iteration) if isinstance(self._work, Rollouts) else {}
        return {**rollout, **iteration.stats, **losses, "Is Training": 1}

    def _count_rollout(self, iteration: Iteration) -> dict[str, float]:
        """Add it to the train state, and return its stats."""
        state, (step, episodes, result, _) = self._state, iteration
        played = [episode for episode in episodes if episode.length]
        self._ended_an_episode |= bool(played)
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


def _report(stats: StatsReporter, step: int, values: Mapping[str, float]) -> None:
    for name, value in {**values, "Step": step}.items():
        stats.set_stat(name, value)
    stats.write_stats(step)

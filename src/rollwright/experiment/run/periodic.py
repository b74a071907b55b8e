"""`evaluate.every`: evaluations during training, which leave no trace in it."""

from __future__ import annotations

import logging
import random
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.data.context import Context
from rollwright.data.trees import Array
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError, blamed_on
from rollwright.experiment.file.spec import MOVES_ROBOT, RunConfig
from rollwright.experiment.run.assembly import for_evaluation
from rollwright.experiment.run.evaluation_env import (
    PERIODIC,
    blamed_on_evaluation,
    changes_env,
    open_for_evaluation,
    ready_to_play,
    with_keys,
)
from rollwright.experiment.run.stats import evaluation_stats
from rollwright.learn.checkpoints import TrainState
from rollwright.learn.evaluator import Evaluation
from rollwright.policies.saved import Checkpoint
from rollwright.results.experiment import without_copies
from rollwright.results.folder import is_void
from rollwright.rollout.evaluation import EpisodeQueue, copied_episodes, first_periodic_seed, play, summarize
from rollwright.rollout.info_means import EpisodeInfoMeans, info_metrics
from rollwright.rollout.loop import RolloutLoop
from rollwright.rollout.observer import Observer
from rollwright.rollout.spec import Scoring
from rollwright.timing import Timer

_log = logging.getLogger(__name__)


def shares_robot(run: RunConfig, training: BatchedEnv, evaluation: BatchedEnv) -> bool:
    """Whether `evaluate.every` plays on the robot that trains. Refuses what would move one unasked."""
    spec = run.spec
    if not (spec.train and spec.evaluate and spec.evaluate.every):
        return False
    with blamed_on("evaluate", "every"):
        if evaluation.hardware and not spec.evaluate.allow_robot:
            raise UsageError(MOVES_ROBOT)
        shares = bool(
            (training.hardware or spec.env.remote) and (evaluation.hardware or spec.evaluation_env.remote)
        )
        if shares and (changes_env(run) or training.num_envs > 1):
            raise UsageError(
                "a robot has one user at a time, so this can only borrow the training's own env, between "
                "two of its episodes; leave out evaluate.env and env.num_envs"
            )
    return shares


class PeriodicEvaluator:
    """Plays the same episodes each time. `evaluation` is an env like its own, and need not be open.

    A simulator is made once. A robot that doesn't train is taken for each evaluation, and parked after it.
    """

    def __init__(
        self,
        run: RunConfig,
        training: BatchedEnv,
        evaluation: BatchedEnv,
        folder: Path,
        heartbeat: Callable[[], None],
    ) -> None:
        spec = run.spec
        assert spec.evaluate and spec.evaluate.every
        self.every = spec.evaluate.every
        self.episodes = spec.evaluate.periodic_episodes or spec.evaluate.episodes
        self.shares_env = shares_robot(run, training, evaluation)
        self.interruptions: list[Mapping[str, Any]] = []
        """Those of the robot that it has taken."""
        reward = spec.reward
        if reward and getattr(reward, "save", False):
            reward = reward.model_copy(update={"save": False})
        self._run = with_keys(run, video=None, record=None, reward=reward)
        self._best_by, self._folder, self._heartbeat = spec.evaluate.best_by, folder, heartbeat
        self._env = training if self.shares_env else None
        if not (self.shares_env or evaluation.hardware or spec.evaluation_env.remote):
            with own_randomness(first_periodic_seed(run.seed)), Timer("evaluate"):
                self._env = open_for_evaluation(self._run, folder, PERIODIC)

    def evaluate(self, checkpoint: Checkpoint, episodes: int) -> Evaluation:
        with Timer("evaluate"), blamed_on_evaluation(self._run), ExitStack() as stack:
            if self.shares_env and self._env:
                stack.callback(self._env.use_teleop, True)
            else:
                stack.enter_context(own_randomness(first_periodic_seed(self._run.seed)))
            metrics = self._play(self._env or self._take_robot(stack), checkpoint, episodes)
        # A success that needed a hand is a failure, but a return would be the hand's.
        helped = self._best_by == "reward" and metrics.get("assisted_episodes")
        if (score := None if helped else metrics[self._best_by]) is None:
            cause = "a hand helped in it" if helped else f"its {self._best_by} is not known"
            _log.warning(f"an evaluation during training can't count towards the best checkpoint: {cause}")
        return Evaluation(evaluation_stats(metrics, trained=True), score)

    def close(self) -> None:
        if self._env and not self.shares_env:
            with own_randomness(0):
                self._env.close()

    def _take_robot(self, stack: ExitStack) -> BatchedEnv:
        env = open_for_evaluation(self._run, self._folder, PERIODIC)
        stack.callback(lambda: self.interruptions.extend(env.interruptions()))
        return stack.enter_context(closing(env))

    def _play(self, env: BatchedEnv, checkpoint: Checkpoint, episodes: int) -> dict[str, float | None]:
        run, keys = self._run, self._run.spec.evaluation_env
        env, agent = for_evaluation(run, env, ready_to_play(run, env, checkpoint))
        observers: list[Observer] = [_OwnLabels(env)] if env.has_operator else []
        observers += [EpisodeInfoMeans(env, keys.info_keys)] if keys.info_keys else []
        scoring, lines = Scoring(run.spec.success, keys.episode_statistics), []
        queue = EpisodeQueue(env, episodes, run.seed, periodic=True)
        with closing(agent.policy):
            loop = RolloutLoop(
                env, agent, observers, training=False, scoring=scoring, heartbeat=self._heartbeat
            )
            env.push_status({}, f"evaluating the policy so far, in {episodes} episodes")
            for line in play(loop, queue):
                if is_void(line):
                    queue.again(line["index"])
                else:
                    lines.append(line)
            env.push_status({}, "the evaluation is over")
        lines = without_copies(lines, copied_episodes(lines, env.num_envs))
        if self._best_by == "success_rate" and all(line["success"] is None for line in lines):
            self._refuse_without_success(env, TrainState.of(checkpoint))
        return summarize(lines)[0] | info_metrics(lines, keys.info_keys)

    def _refuse_without_success(self, env: BatchedEnv, state: TrainState) -> None:
        """Only at the first of several evaluations, and not where a label or a reward may just be missing."""
        spec = self._run.spec
        assert spec.train is not None
        by_return = spec.success is not None and spec.success.min_reward is not None
        if not (state.evaluated or state.steps >= spec.train.steps or env.has_operator or by_return):
            with blamed_on("evaluate", "best_by"):
                raise UsageError(
                    "no episode of the first evaluation said whether it was a success, so no checkpoint can "
                    "be the best by success_rate. Give the last step an info['is_success'], set a rule such "
                    "as `success: {min_reward: 100}`, or choose by reward"
                )


class _OwnLabels(Observer):
    """Or an operator's correction of one of these episodes would land on the training's last."""

    def __init__(self, env: BatchedEnv) -> None:
        self._env = env

    def before_reset(self, slots: Array, context: Context) -> None:
        self._env.set_label_key(secrets.token_hex())


@contextmanager
def own_randomness(seed: int) -> Iterator[None]:
    """Users' code may draw from the global generators, which the training must find untouched."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
            stack.enter_context(torch.random.fork_rng(gpus))
            (torch.manual_seed if gpus else torch.default_generator.manual_seed)(seed)
        yield

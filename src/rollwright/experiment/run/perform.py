"""One run with one seed: build, train, evaluate."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from typing import Any

from rollwright.errors import blamed_on
from rollwright.experiment.file.spec import RunConfig, RunSpec
from rollwright.experiment.run.assembly import device_timers, for_evaluation, open_env, wrap_env
from rollwright.experiment.run.data import open_data, warn_of_seen_episodes
from rollwright.experiment.run.evaluation_env import (
    FINAL,
    at_start,
    blamed_on_evaluation,
    changes_env,
    chosen_checkpoint,
    in_evaluation,
    moved_to,
    open_for_evaluation,
    preview,
    ready_to_play,
)
from rollwright.experiment.run.labels import LabelBook, TrainingLabels, play_and_store, with_voids
from rollwright.experiment.run.pace import Pace
from rollwright.experiment.run.periodic import PeriodicEvaluator
from rollwright.experiment.run.policy import build_policy
from rollwright.experiment.run.record import Recorders, restore_episodes
from rollwright.experiment.run.replay import episode_queue
from rollwright.experiment.run.resume import read_earlier_work
from rollwright.experiment.run.stats import OnStats, StatsHook, open_stats, report_evaluation
from rollwright.gate.confidence import settled
from rollwright.gate.looks import gate_after_looks, read_looks
from rollwright.learn.algorithms import TrainSpec, acts_in_env
from rollwright.learn.checkpoints import TrainState
from rollwright.learn.effort import effort_metrics
from rollwright.learn.interface import RunFacts
from rollwright.learn.trainer import Trainer
from rollwright.policies.adapters.replay.drift import drift_metrics
from rollwright.policies.agent import Agent
from rollwright.policies.saved import Checkpoint
from rollwright.policies.smolvla import FOLDER, is_smolvla, to_folder
from rollwright.recording.video import VideoRecorder
from rollwright.results.experiment import without_copies
from rollwright.results.folder import RunFolder, is_void
from rollwright.rollout.evaluation import (
    EpisodeQueue,
    by_slot,
    copied_episodes,
    push_progress,
    summarize,
)
from rollwright.rollout.info_means import EpisodeInfoMeans, info_metrics
from rollwright.rollout.interruptions import add_up
from rollwright.rollout.loop import RolloutLoop
from rollwright.rollout.observer import Observer
from rollwright.rollout.spec import Scoring
from rollwright.timing.paths import restore as restore_timers

_log = logging.getLogger(__name__)


@dataclass
class Tally:
    """What a run has done so far, so that one that fails still reports it."""

    steps: int = 0
    """Ticks of training; in a run that doesn't train, of the evaluation's episodes."""
    episodes: int = 0
    train_duration_s: float | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, Any] = field(default_factory=dict)
    slots: list[dict[str, Any]] = field(default_factory=list)
    """A score for each, where they may hold different tasks."""
    copied_episodes: list[int] = field(default_factory=list)
    interruptions: list[dict[str, Any]] = field(default_factory=list)
    earlier_s: float = 0.0
    """The least time that earlier attempts took."""
    moved: bool = False
    on_hardware: bool = False
    control_hz: float | None = None
    stopped_early: bool = False
    pace_us: float | None = None
    update_path: str | None = None
    training_stopped: bool = False
    """Whether a report's answer ended the training early."""


@dataclass(frozen=True)
class Progress:
    phase: str
    """built, training, evaluating or closing."""
    done: int = 0
    total: int = 0
    """Of ticks in training, and of episodes in evaluation."""
    steps: int = 0
    reward: float | None = None


def perform(
    config: RunConfig,
    folder: RunFolder,
    tally: Tally,
    progress: Callable[[Progress], None],
    resume: bool,
    on_stats: OnStats | None = None,
    evaluates: bool = True,
) -> None:
    """Do the run, or with `resume` the part that the folder lacks. The env is closed however it ends.

    Without `evaluates`, the final evaluation is left to a trial.
    """
    run = _RunPhases(config, folder, tally, progress, resume)
    try:
        with device_timers(config):
            run.perform(StatsHook(on_stats), evaluates)
    finally:
        try:
            tally.metrics = {**run.env.metrics(), **tally.metrics}
            run.note_interruptions()
            progress(Progress("closing"))
        finally:
            run.env.close()
            run.note_interruptions()  # a fault can come on the last way home


class _RunPhases:
    def __init__(
        self,
        config: RunConfig,
        folder: RunFolder,
        tally: Tally,
        progress: Callable[[Progress], None],
        resume: bool,
    ) -> None:
        self.planned, self.folder = config, folder
        self.config = at_start(config)
        """As the env that is open sees it."""
        self.tally, self.progress = tally, progress
        self.pace = Pace()
        if resume:
            restore_episodes(config.spec, folder)
        self.earlier = read_earlier_work(folder, resume, trains=config.spec.train is not None)
        self.book: LabelBook | None = None
        self.training_labels: TrainingLabels | None = None
        self.periodic: PeriodicEvaluator | None = None
        self.other_env = preview(config, folder.path) if changes_env(config) else None
        with nullcontext() if self.other_env else blamed_on_evaluation(config):
            self.env = open_env(self.config, len(self.earlier.episodes))

    @property
    def spec(self) -> RunSpec:
        return self.config.spec

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.spec.success, self.spec.env.episode_statistics)

    def note_interruptions(self) -> None:
        ours = with_voids(self.earlier.interruptions, self.book, self.training_labels)
        self.tally.interruptions = add_up(
            ours, self.env.interruptions(), self.periodic.interruptions if self.periodic else ()
        )
        if self.book and self.book.voids:
            self.tally.metrics["voids"] = len(self.book.voids)

    def perform(self, hook: StatsHook, evaluates: bool) -> None:
        spec, tally, earlier = self.spec, self.tally, self.earlier
        tally.on_hardware = self.env.hardware or bool(self.other_env and self.other_env.hardware)
        tally.earlier_s = earlier.duration_s
        tally.control_hz = self.env.signature.get("control_hz")
        self.note_interruptions()
        self.env = wrap_env(self.env, self.config, self.folder.path)
        policy = build_policy(self.config, self.env, earlier.checkpoint)
        if self.other_env and isinstance(policy, Checkpoint):
            moved_to(self.planned, self.other_env, policy)
        restore_timers(earlier.timers)
        tally.episodes, tally.steps = len(earlier.episodes), sum(e["length"] for e in earlier.episodes)
        with ExitStack() as stack:
            self.recorders = spec.record and Recorders(self.config, self.env, self.folder, stack)
            trainer, training = None, stack.enter_context(ExitStack())
            if spec.train and isinstance(policy, Checkpoint):
                trainer = self._trainer(policy, spec.train, training)
            self.progress(Progress("built"))
            trained_steps = tally.steps if trainer else 0
            due = trainer.awaits_evaluation() if trainer else 0
            stats = stack.enter_context(
                open_stats(self.planned, self.folder, trained_steps, hook, evaluated_at=due)
            )
            if trainer:
                try:
                    with training:
                        policy = trainer.run(stats, hook.should_stop, self._note_pretraining)
                finally:
                    self._note_training(trainer)
                if is_smolvla(policy):
                    to_folder(policy, self.folder.path / FOLDER)
            if spec.evaluate and evaluates:
                if trainer and isinstance(policy, Checkpoint):
                    policy = self._after_training(policy, stack)
                self._evaluate(policy, spec.evaluate.episodes, stack)
                report_evaluation(stats, tally.steps, tally.metrics, self.env.take_stats(), bool(trainer))
            if not earlier.timers:  # a resumed run's timers also cover its earlier attempts
                tally.pace_us = self.pace.mean_us()

    def _trainer(self, start: Checkpoint, spec: TrainSpec, stack: ExitStack) -> Trainer:
        def heartbeat() -> None:
            if acts_in_env(spec) or self.periodic:
                self._note_motion()
            state = self._note_training(trainer)
            self.progress(Progress("training", state.steps, spec.steps, state.steps, state.recent_reward))

        env, folder = self.env, self.folder
        recorders: list[Observer] = []
        if rows := self.recorders and self.recorders.of_training(env, lambda: trainer.state().steps):
            recorders.append(stack.enter_context(rows))
        if env.has_operator:
            relearns = spec.algorithm == "sac"
            self.training_labels = stack.enter_context(TrainingLabels(env, rows or None, relearns))
            recorders.append(self.training_labels)
        if (video := self.spec.video) and video.training_every:
            recorder = VideoRecorder.of_training(env, video, folder.videos, lambda: trainer.state().steps)
            recorders.append(stack.enter_context(closing(recorder)))
        if self.spec.evaluate and self.spec.evaluate.every:
            self.periodic = PeriodicEvaluator(
                self.planned, env, self.other_env or env, folder.path, heartbeat
            )
            stack.callback(self.periodic.close)
        with blamed_on("train"):
            facts = RunFacts(self.config.seed, folder.checkpoint, open_data(self.config), self._on_robot())
            trainer: Trainer = Trainer(
                env,
                start,
                spec,
                facts,
                recorders,
                self.scoring,
                heartbeat,
                self.periodic,
                self.spec.env.info_keys,
            )
        stack.callback(trainer.close)
        warn_of_seen_episodes(self.config, facts.data)
        self._note_training(trainer)
        return trainer

    def _note_pretraining(self, done: int, total: int) -> None:
        self.progress(Progress("pretraining", done, total))

    def _after_training(self, last: Checkpoint, stack: ExitStack) -> Checkpoint:
        """The checkpoint to evaluate. One env closes before the next opens, as both may be one robot."""
        run, folder = self.planned, self.folder
        checkpoint, chosen = chosen_checkpoint(run, folder, last)
        self.tally.metrics |= chosen
        if self.other_env:
            self.env.close()
            env = open_for_evaluation(run, folder.path, FINAL, len(self.earlier.episodes))
            self.earlier.interruptions.extend(map(dict, self.env.interruptions()))
            self.env, self.config, self.tally.control_hz = (
                env,
                in_evaluation(run),
                env.signature.get("control_hz"),
            )
            self.recorders = run.spec.record and Recorders(self.config, env, folder, stack)
        return ready_to_play(run, self.env, checkpoint)

    def _note_motion(self) -> None:
        self.tally.moved = True
        self.note_interruptions()
        if not self._on_robot():
            self.pace.sample()

    def _on_robot(self) -> bool:
        return self.env.hardware or bool(self.spec.env.remote)

    def _note_training(self, trainer: Trainer) -> TrainState:
        state, tally = trainer.state(), self.tally
        tally.steps, tally.train_duration_s = state.steps, state.duration_s
        tally.update_path, tally.training_stopped = trainer.update_path, state.given_up is not None
        tally.metrics["steps_per_second"] = state.steps_per_second
        tally.metrics["human_steps"] = state.human_steps
        tally.metrics |= (
            effort_metrics(state, self.env)
            if acts_in_env(self.spec.train) and (self._on_robot() or state.human_steps)
            else {}
        )
        return state

    def _evaluate(self, policy: Checkpoint | Agent, asked: int, stack: ExitStack) -> None:
        def heartbeat() -> None:
            self._note_motion()
            recent = [episode["reward"] for episode in episodes[-100:] if episode["reward"] is not None]
            reward = sum(recent) / len(recent) if recent else None
            self.progress(Progress("evaluating", len(episodes), queue.planned, loop.ticks, reward))

        self.env, agent = for_evaluation(self.config, self.env, policy)
        stack.callback(agent.policy.close)
        done = {episode["index"] for episode in self.earlier.episodes}
        queue = episode_queue(self.env, agent.policy, asked, self.config.seed, done)
        self._explain_shares(asked, queue.planned)
        rows = self.recorders and self.recorders.of_evaluation(self.env, queue.playing.__getitem__)
        self.book = book = LabelBook(self.env, self.folder, lambda: queue.playing[0], rows or self.folder)
        episodes = book.episodes
        recorders: list[Observer] = [book, rows] if rows else [book]
        keys = self.spec.env.info_keys
        if infos := keys and EpisodeInfoMeans(self.env, keys):
            recorders.insert(0, infos)
        if video := self.spec.video:
            recorder = VideoRecorder.of_evaluation(
                self.env, video, self.folder.videos, queue.playing.__getitem__
            )
            recorders.append(stack.enter_context(closing(recorder)))
        loop = RolloutLoop(
            self.env, agent, recorders, training=False, scoring=self.scoring, heartbeat=heartbeat
        )
        self._play(loop, queue, book, rows or nullcontext())
        # Only now: the episodes of a broken evaluation are those that ended first, which is no fair sample.
        self.tally.copied_episodes = copied = copied_episodes(episodes, self.env.num_envs)
        if copied:
            _log.warning(
                f"some envs played the very same episodes, so only {len(episodes) - len(copied)} of "
                f"{len(episodes)} count. If they take their seed when they are made, set `env.seed_kwarg`"
            )
        metrics, self.tally.intervals = summarize(counted := without_copies(episodes, copied))
        metrics |= info_metrics(counted, keys)
        if infos and loop.ticks and not self.earlier.episodes:
            infos.warn_of_unseen()
        self.tally.metrics.update(
            metrics | (drift_metrics(episodes) if self.spec.policy.type == "replay" else {})
        )
        self.tally.metrics.setdefault("human_steps", sum(line.get("human_steps", 0) for line in episodes))
        self.tally.slots, self.tally.stopped_early = by_slot(episodes), len(episodes) < queue.planned

    def _explain_shares(self, asked: int, planned: int) -> None:
        if planned > asked:
            _log.warning(
                f"the {self.env.num_envs} envs may hold different tasks, so each plays an equal share: "
                f"{planned} episodes in place of {asked}. If they hold the same, set `env.alike: true`"
            )
        if self.env.alike is False and (unequal := sum("slot" not in e for e in self.earlier.episodes)):
            _log.warning(
                f"{unequal} stored episodes were played by whichever env was free, which favours short ones; "
                f"if the envs differ, delete {self.folder.episodes} and resume"
            )

    def _play(
        self,
        loop: RolloutLoop,
        queue: EpisodeQueue,
        book: LabelBook,
        storing: AbstractContextManager[Any],
    ) -> None:
        """Store and count each episode as it ends, until the queue is empty or the gate is settled."""
        spec, tally, bookmark, episodes = self.spec, self.tally, self.earlier.bookmark, book.episodes
        gate = spec.gate and gate_after_looks(spec.gate, read_looks(self.folder))
        peek: _InIndexOrder

        def count_anew() -> None:
            nonlocal peek
            peek = _InIndexOrder(settled(gate) if gate else lambda _: False, queue.stop)
            for episode in episodes:
                peek(episode)
            tally.episodes = len(episodes)
            tally.steps = tally.steps if spec.train else sum(episode["length"] for episode in episodes)
            push_progress(self.env, episodes, queue.planned)

        count_anew()
        mid_game = self.scoring.env_statistics and spec.train is not None and not self.other_env
        bookmark.begin()
        finished_ticks = 0
        try:
            with storing, closing(play_and_store(loop, book, queue, mid_game, count_anew)) as lines:
                for episode in lines:
                    bookmark.note_episode(finished_ticks := loop.ticks)
                    if is_void(episode):
                        continue
                    tally.episodes += 1
                    tally.steps += 0 if spec.train else episode["length"]
                    peek(episode)
                    if spec.env.remote:  # it counts all episodes, of which a simulator may play millions
                        push_progress(self.env, episodes, queue.planned)
        except BaseException as error:  # it may have come between storing an episode and counting it
            stored = self.folder.read_episodes()
            under_way = set(queue.playing) - {None} - {episode["index"] for episode in stored}
            dropped = isinstance(error, KeyboardInterrupt) and under_way and loop.ticks > finished_ticks
            if dropped and (self.env.hardware or spec.env.remote):
                # A resume plays it anew, which must not be a way to drop a bad episode unseen.
                text = "an episode under way was dropped, to be played again"
                self.earlier.interruptions.append({"cause": "interrupted", "text": text, "count": 1})
            tally.episodes = len(stored)
            tally.steps = tally.steps if spec.train else sum(episode["length"] for episode in stored)
            raise
        finally:
            bookmark.catch_up(loop.ticks)
            if spec.train is None:
                tally.metrics["steps_per_second"] = bookmark.steps_per_second(loop.ticks)


class _InIndexOrder:
    """Feeds episodes to a sequential test by index, not as they end, and calls `stop` once it is settled."""

    def __init__(self, test: Callable[[dict[str, Any]], bool], stop: Callable[[], None]) -> None:
        self._test, self._stop = test, stop
        self._early: dict[int, dict[str, Any]] = {}
        self._next = 0

    def __call__(self, episode: dict[str, Any]) -> None:
        self._early[episode["index"]] = episode
        while self._next in self._early:
            if self._test(self._early.pop(self._next)):
                self._stop()
            self._next += 1

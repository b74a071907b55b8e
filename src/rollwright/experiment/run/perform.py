"""One run with one seed: build, train, evaluate."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from rollwright.envs.interface import BatchedEnv
from rollwright.errors import RollwrightError, blamed_on
from rollwright.events import read_scalars
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.assembly import (
    build_policy,
    device_timers,
    for_evaluation,
    open_env,
    wrap_env,
)
from rollwright.experiment.run.bookmark import Bookmark
from rollwright.experiment.run.pace import Pace
from rollwright.gate.confidence import settled
from rollwright.learn.spec import TrainSpec
from rollwright.learn.trainer import Training
from rollwright.policies.agent import Agent
from rollwright.policies.saved import LAST, Checkpoint
from rollwright.recording.video import RecordVideo
from rollwright.results.folder import RunFolder, timers_from_json
from rollwright.rollout.evaluation import Schedule, play, summarize
from rollwright.rollout.loop import RolloutLoop
from rollwright.stats import StatsReporter, TensorBoardWriter
from rollwright.stats.plugins import plugin_writers
from rollwright.timing.paths import restore as restore_timers

_EVALUATION_TAGS = {"reward": "Reward", "episode_length": "Episode Length", "success_rate": "Success Rate"}


@dataclass
class Tally:
    """What a run has done so far, so that one that fails still reports it."""

    steps: int = 0
    """Ticks of training; in a run that doesn't train, of the evaluation's episodes."""
    episodes: int = 0
    train_duration_s: float | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, Any] = field(default_factory=dict)
    moved: bool = False
    on_hardware: bool = False
    stopped_early: bool = False
    pace_us: float | None = None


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
    job: RunConfig, folder: RunFolder, tally: Tally, progress: Callable[[Progress], None], resume: bool
) -> None:
    """Do the job, or with `resume` the part that the folder lacks. The env is closed however it ends."""
    run = _Run(job, folder, tally, progress, Pace(), open_env(job))
    try:
        with device_timers(job):
            run.perform(resume)
    finally:
        try:
            tally.metrics = {**run.env.metrics(), **tally.metrics}
            progress(Progress("closing"))
        finally:
            run.env.close()


@dataclass
class _Run:
    job: RunConfig
    folder: RunFolder
    tally: Tally
    progress: Callable[[Progress], None]
    pace: Pace
    env: BatchedEnv

    def perform(self, resume: bool) -> None:
        spec, folder = self.job.spec, self.folder
        self.tally.on_hardware = self.env.hardware
        self.env = wrap_env(self.env, self.job, folder.path)
        policy = build_policy(self.job, self.env)
        done = folder.read_episodes() if resume else []
        bookmark = Bookmark(folder, resume=bool(done))
        # A run whose result was lost has no bookmark any more, but has its final timings.
        timers = bookmark.timers or (folder.read_timings() if done else {})
        if resume and spec.train and (folder.checkpoint / LAST).exists():
            policy = Checkpoint.read(folder.checkpoint)
            trained = timers_from_json(policy.progress["timers"], folder.checkpoint / LAST)
            timers = max(timers, trained, key=lambda stored: stored["step"].count if "step" in stored else 0)
        elif done and spec.train:
            raise RollwrightError(
                f"{folder.path} holds episodes but not the checkpoint that played them; "
                "restore the checkpoint, or delete that folder to run it anew"
            )
        restore_timers(timers)
        training = (
            self._training(policy, spec.train) if spec.train and isinstance(policy, Checkpoint) else None
        )
        self.tally.episodes = len(done)
        if training:
            self._note_training(training)
        else:
            self.tally.steps = sum(episode["length"] for episode in done)
        self.progress(Progress("built"))

        trained_steps = training.standing.steps if training else 0
        tensorboard = TensorBoardWriter(
            folder.path,
            hidden_keys=["Step", "Is Training"],
            clear_past_data=not (resume and trained_steps),
            purge_from=trained_steps + 1 if resume and trained_steps else None,
            subfolders=False,
        )
        with StatsReporter(self.job.name, [tensorboard, *plugin_writers(folder.path)]) as stats:
            if not trained_steps:
                stats.add_property("Hyperparameters", spec.model_dump(mode="json", exclude_none=True))
            if training:
                try:
                    policy = training.run(stats)
                finally:
                    self._note_training(training)
            if spec.evaluate:
                self.env, agent = for_evaluation(self.job, self.env, policy)
                with closing(agent.policy):
                    self._evaluate(agent, spec.evaluate.episodes, done, bookmark)
                # The purge spares the last training step, which is where the evaluation's points lie.
                if not (done and trained_steps and read_scalars(folder.path, ["Evaluation/Episode Length"])):
                    self._report_evaluation(stats)
            if not timers:  # a resumed run's timers also cover its earlier attempts
                self.tally.pace_us = self.pace.mean_us()

    def _training(self, start: Checkpoint, spec: TrainSpec) -> Training:
        def pulse() -> None:
            self._note_pulse()
            self._note_training(training)
            steps = self.tally.steps
            self.progress(Progress("training", steps, spec.steps, steps, training.standing.recent_reward))

        with blamed_on("train"):
            training = Training(self.env, start, spec, self.job.seed, self.folder.checkpoint, pulse)
        return training

    def _note_pulse(self) -> None:
        self.tally.moved = True
        if not (self.tally.on_hardware or self.job.spec.env.remote):
            self.pace.sample()

    def _note_training(self, training: Training) -> None:
        standing, tally = training.update_standing(), self.tally
        tally.steps, tally.train_duration_s = standing.steps, standing.duration_s
        tally.metrics["steps_per_second"] = standing.steps / standing.duration_s if standing.steps else None

    def _evaluate(self, agent: Agent, count: int, episodes: list[dict[str, Any]], bookmark: Bookmark) -> None:
        spec, tally = self.job.spec, self.tally
        schedule = Schedule(self.env, count, self.job.seed, {episode["index"] for episode in episodes})
        if spec.video:
            self.env = RecordVideo(self.env, spec.video, self.folder.videos, schedule.playing.__getitem__)

        def pulse() -> None:
            self._note_pulse()
            recent = [episode["reward"] for episode in episodes[-100:] if episode["reward"] is not None]
            reward = sum(recent) / len(recent) if recent else None
            self.progress(Progress("evaluating", len(episodes), count, loop.ticks, reward))

        loop = RolloutLoop(self.env, agent, training=False, pulse=pulse)
        peek = _InIndexOrder(settled(spec.gate) if spec.gate else lambda _: False, schedule.stop)
        for episode in episodes:
            peek(episode)
        bookmark.begin()
        try:
            for episode in play(loop, schedule):
                self.folder.append_episode(episode)
                episodes.append(episode)
                tally.episodes += 1
                tally.steps += 0 if spec.train else episode["length"]
                bookmark.note_episode(loop.ticks)
                peek(episode)
        except KeyboardInterrupt:  # it may have come between storing an episode and counting it
            stored = self.folder.read_episodes()
            tally.episodes = len(stored)
            tally.steps = tally.steps if spec.train else sum(episode["length"] for episode in stored)
            raise
        finally:
            bookmark.catch_up(loop.ticks)
            if spec.train is None:
                tally.metrics["steps_per_second"] = bookmark.steps_per_second(loop.ticks)
        # Only now: the episodes of a broken evaluation are those that ended first, which is no fair sample.
        metrics, tally.intervals = summarize(episodes)
        tally.metrics.update(metrics)
        tally.stopped_early = len(episodes) < count

    def _report_evaluation(self, stats: StatsReporter) -> None:
        values = {f"Evaluation/{tag}": self.tally.metrics[metric] for metric, tag in _EVALUATION_TAGS.items()}
        for name, value in {
            **self.env.take_stats(),
            **values,
            "Step": self.tally.steps,
            "Is Training": 0,
        }.items():
            if value is not None:
                stats.set_stat(name, value)
        stats.write_stats(self.tally.steps)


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

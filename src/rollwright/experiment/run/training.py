"""A run's training: the trainer, with all that watches it."""

from __future__ import annotations

from contextlib import ExitStack, closing

from rollwright.errors import blamed_on
from rollwright.experiment.run.data import open_data, warn_of_seen_episodes
from rollwright.experiment.run.labels import TrainingLabels
from rollwright.experiment.run.periodic import PeriodicEvaluator
from rollwright.experiment.run.state import RunState
from rollwright.experiment.run.stats import StatsHook
from rollwright.experiment.run.tally import Progress
from rollwright.learn.algorithms import TrainSpec, acts_in_env
from rollwright.learn.checkpoints import TrainState
from rollwright.learn.effort import effort_metrics
from rollwright.learn.interface import RunFacts
from rollwright.learn.trainer import Trainer
from rollwright.policies.exploration import describe_correction
from rollwright.policies.saved import Checkpoint
from rollwright.recording.video import VideoRecorder
from rollwright.rollout.observer import Observer
from rollwright.stats import StatsReporter


def open_trainer(run: RunState, start: Checkpoint, spec: TrainSpec, stack: ExitStack) -> Trainer:
    def heartbeat() -> None:
        if acts_in_env(spec) or run.periodic:
            run.note_motion()
        state = _note_training(run, trainer)
        run.progress(Progress("training", state.steps, spec.steps, state.steps, state.recent_reward))

    env, folder = run.env, run.folder
    recorders: list[Observer] = []
    if rows := run.recorders and run.recorders.of_training(env, lambda: trainer.state().steps):
        recorders.append(stack.enter_context(rows))
    if env.has_operator:
        relearns = spec.algorithm == "sac"
        run.training_labels = stack.enter_context(TrainingLabels(env, rows or None, relearns))
        recorders.append(run.training_labels)
    if (video := run.spec.video) and video.training_every:
        recorder = VideoRecorder.of_training(env, video, folder.videos, lambda: trainer.state().steps)
        recorders.append(stack.enter_context(closing(recorder)))
    if run.spec.evaluate and run.spec.evaluate.every:
        run.periodic = PeriodicEvaluator(run.planned, env, run.other_env or env, folder.path, heartbeat)
        stack.callback(run.periodic.close)
    with blamed_on("train"):
        facts = RunFacts(run.config.seed, folder.checkpoint, open_data(run.config), run.on_robot)
        trainer: Trainer = Trainer(
            env,
            start,
            spec,
            facts,
            recorders,
            run.spec.scoring,
            heartbeat,
            run.periodic,
            run.spec.env.info_keys,
        )
    stack.callback(trainer.close)
    run.tally.correction = describe_correction(start, env.signature)
    warn_of_seen_episodes(run.config, facts.data)
    _note_training(run, trainer)
    return trainer


def train(
    run: RunState, trainer: Trainer, stats: StatsReporter, hook: StatsHook, stack: ExitStack
) -> Checkpoint:
    """Return the last checkpoint. `stack` is that of `open_trainer`, and is closed."""

    def on_pretraining(done: int, total: int) -> None:
        run.progress(Progress("pretraining", done, total))

    try:
        with stack:
            return trainer.run(stats, hook.should_stop, on_pretraining)
    finally:
        _note_training(run, trainer)


def _note_training(run: RunState, trainer: Trainer) -> TrainState:
    state, tally = trainer.state(), run.tally
    tally.steps, tally.train_duration_s = state.steps, state.duration_s
    tally.update_path, tally.training_stopped = trainer.update_path, state.given_up is not None
    tally.metrics["steps_per_second"] = state.steps_per_second
    tally.metrics["human_steps"] = state.human_steps
    if acts_in_env(run.spec.train) and (run.on_robot or state.human_steps):
        tally.metrics |= effort_metrics(state, run.env)
    return state

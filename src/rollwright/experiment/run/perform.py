"""One run with one seed: build, train, evaluate."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.assembly import device_timers, wrap_env
from rollwright.experiment.run.evaluation import evaluate
from rollwright.experiment.run.evaluation_env import (
    FINAL,
    chosen_checkpoint,
    in_evaluation,
    moved_to,
    open_for_evaluation,
    ready_to_play,
)
from rollwright.experiment.run.policy import build_policy
from rollwright.experiment.run.record import Recorders
from rollwright.experiment.run.state import RunState
from rollwright.experiment.run.stats import OnStats, StatsHook, open_stats, report_evaluation
from rollwright.experiment.run.tally import Progress, Tally
from rollwright.experiment.run.training import open_trainer, train
from rollwright.policies.saved import Checkpoint, choose_best
from rollwright.policies.smolvla import FOLDER, is_smolvla, to_folder
from rollwright.results.folder import RunFolder
from rollwright.timing.paths import restore as restore_timers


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
    run = RunState(config, folder, tally, progress, resume)
    try:
        with device_timers(config):
            _perform(run, StatsHook(on_stats), evaluates)
    finally:
        try:
            tally.metrics = {**run.env.metrics(), **tally.metrics}
            run.note_workers()
            run.note_interruptions()
            progress(Progress("closing"))
        finally:
            run.env.close()
            run.note_interruptions()  # a fault can come on the last way home


def _perform(run: RunState, hook: StatsHook, evaluates: bool) -> None:
    spec, tally, earlier = run.spec, run.tally, run.earlier
    tally.on_hardware = run.env.hardware or bool(run.other_env and run.other_env.hardware)
    tally.earlier_s = earlier.duration_s
    tally.control_hz = run.env.signature.get("control_hz")
    run.note_interruptions()
    run.env = wrap_env(run.env, run.config, run.folder.path)
    policy = build_policy(run.config, run.env, earlier.checkpoint)
    if run.other_env and isinstance(policy, Checkpoint):
        moved_to(run.planned, run.other_env, policy)
    restore_timers(earlier.timers)
    tally.episodes, tally.steps = len(earlier.episodes), sum(e["length"] for e in earlier.episodes)
    with ExitStack() as stack:
        run.recorders = Recorders(run.config, run.env, run.folder, stack) if spec.record else None
        trainer, training = None, stack.enter_context(ExitStack())
        if spec.train and isinstance(policy, Checkpoint):
            trainer = open_trainer(run, policy, spec.train, training)
        run.progress(Progress("built"))
        trained_steps = tally.steps if trainer else 0
        due = trainer.awaits_evaluation() if trainer else 0
        stats = stack.enter_context(
            open_stats(run.planned, run.folder, trained_steps, hook, evaluated_at=due)
        )
        if trainer:
            policy = _choose(run, train(run, trainer, stats, hook, training))
        if spec.evaluate and evaluates:
            if trainer and isinstance(policy, Checkpoint):
                policy = _move_to_evaluation(run, policy, stack)
            evaluate(run, policy, spec.evaluate.episodes, stack)
            report_evaluation(
                stats, tally.steps, tally.metrics, run.env.take_stats(), bool(trainer), run.folder
            )
        if not earlier.timers:  # a resumed run's timers also cover its earlier attempts
            tally.pace_us = run.pace.mean_us()


def _choose(run: RunState, last: Checkpoint) -> Checkpoint:
    """The checkpoint to evaluate, which is also the one that the run's folder gives to whoever asks."""
    checkpoint, metrics = chosen_checkpoint(run.planned, run.folder, last)
    run.tally.metrics |= metrics
    if checkpoint is not last:
        choose_best(run.folder.checkpoint)
    if is_smolvla(checkpoint):
        to_folder(checkpoint, run.folder.path / FOLDER)
    return checkpoint


def _move_to_evaluation(run: RunState, checkpoint: Checkpoint, stack: ExitStack) -> Checkpoint:
    """One env closes before the next opens, as both may be one robot."""
    if run.other_env:
        run.env.close()
        env = open_for_evaluation(run.planned, run.folder.path, FINAL, len(run.earlier.episodes))
        run.earlier.interruptions.extend(map(dict, run.env.interruptions()))
        run.env, run.config = env, in_evaluation(run.planned)
        run.tally.control_hz = env.signature.get("control_hz")
        run.recorders = Recorders(run.config, env, run.folder, stack) if run.spec.record else None
    return ready_to_play(run.planned, run.env, checkpoint)

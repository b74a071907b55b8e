"""The env of a run's evaluations, where that is not the training's, and the checkpoint that plays in it."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rollwright.connectors.connector import EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError, blamed_on
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.assembly import open_env, wrap_env
from rollwright.experiment.run.policy import build_policy
from rollwright.learn.checkpoints import TrainState
from rollwright.policies.saved import BEST, Checkpoint
from rollwright.results.folder import RunFolder

_log = logging.getLogger(__name__)
FINAL, PERIODIC = 1, 2  # each is made with other seeds than the training's env


def with_keys(run: RunConfig, **keys: Any) -> RunConfig:
    return run.model_copy(update={"spec": run.spec.model_copy(update=keys)})


def in_evaluation(run: RunConfig) -> RunConfig:
    """The run with `evaluate.env` in the place of its `env`."""
    return with_keys(run, env=run.spec.evaluation_env)


def changes_env(run: RunConfig) -> bool:
    """Whether it trains in one env and is evaluated in another."""
    return run.spec.train is not None and run.spec.evaluation_env != run.spec.env


def at_start(run: RunConfig) -> RunConfig:
    """The run as its first env sees it."""
    if not changes_env(run):
        return in_evaluation(run)
    video = run.spec.video
    return with_keys(run, record=None, video=video if video and video.training_every else None)


@contextmanager
def blamed_on_evaluation(run: RunConfig) -> Iterator[None]:
    """Move the blame for a mistake from `env` to `evaluate.env`, if the run has that."""
    try:
        yield
    except UsageError as error:
        if run.spec.evaluate and run.spec.evaluate.env and error.keys and error.keys[0] == "env":
            error.keys = ("evaluate", *error.keys)
        raise


def open_for_evaluation(run: RunConfig, folder: Path, use: int, episodes_done: int = 0) -> BatchedEnv:
    """Wrapped as the training's is."""
    config = in_evaluation(run)
    with blamed_on_evaluation(run):
        env = open_env(config, episodes_done, use)
        try:
            return wrap_env(env, config, folder)
        except BaseException:
            env.close()
            raise


def preview(run: RunConfig, folder: Path) -> BatchedEnv:
    """The evaluation's env, closed again, so that a mistake shows before the training. Nothing moves."""
    with closing(open_for_evaluation(with_keys(run, reward=None, planner=None), folder, FINAL)) as env:
        return env


def moved_to(run: RunConfig, env: BatchedEnv, checkpoint: Checkpoint) -> Checkpoint:
    """The env of an evaluation may lack what only the critic saw. Any other misfit is a UsageError."""
    if not (run.spec.evaluate and run.spec.evaluate.env):
        return checkpoint
    spaces = EnvSpaces(env.observation_space, env.action_space, run.spec.env.chunk)
    signature = {
        key: fact for key, fact in env.signature.items() if key not in ("obs_groups", "clip_actions")
    }
    with blamed_on("evaluate", "env"):
        return replace(checkpoint, config=checkpoint.config.moved_to(spaces, signature, ConnectorsSpec()))


def ready_to_play(run: RunConfig, env: BatchedEnv, checkpoint: Checkpoint) -> Checkpoint:
    """Hardware takes only what it would take at a run's start. A curriculum is set to its planned end."""
    assert run.spec.train is not None
    checkpoint = moved_to(run, env, checkpoint)
    if env.hardware and changes_env(run):
        build_policy(in_evaluation(run), env, checkpoint)
    env.set_training_steps(run.spec.train.steps)
    return checkpoint


def chosen_checkpoint(
    run: RunConfig, folder: RunFolder, last: Checkpoint
) -> tuple[Checkpoint, dict[str, float | None]]:
    """That of `evaluate.checkpoint`, and the metric that says which it is."""
    if not run.spec.evaluate or run.spec.evaluate.checkpoint != "best":
        return last, {}
    if TrainState.of(last).best_reward is None:
        _log.warning("no checkpoint got a score, so none is the best, and the last is evaluated")
        return last, {"best_step": None}
    best = Checkpoint.read(folder.checkpoint / BEST)
    return best, {"best_step": best.progress["steps"]}

"""How many iterations a run made. Few trainers log that number."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from rollwright.events.reader import Log
from rollwright.gate.trainers import KnownTrainer

_OFF_POLICY = ("rollout/exploration_rate", "train/actor_loss", "train/critic_loss", "time/episodes")


def iterations(log: Log, trainer: KnownTrainer | None, folder: Path) -> int | None:
    """The most iterations that the run can have made; None where the log does not tell."""
    if trainer is None:
        return None
    if trainer.name == "skrl":  # it counts timesteps
        tag = log.first_of(*trainer.marks, *trainer.metrics["reward"])
        rollouts = _setting(folder, "agent", "rollouts")
        return _furthest(log.scalars[tag].steps) // rollouts if tag and rollouts else None
    if not (tag := log.first_of(*trainer.iteration_tags)):
        by_reward = trainer.name == "rl_games" and "rewards/iter" in log.scalars
        return int(log.scalars["rewards/iter"].steps.max()) if by_reward else None
    series = log.scalars[tag]
    if trainer.name == "sb3":
        return _sb3_iterations(log, series.steps, folder)
    if trainer.iterations_by == "value":
        return int(series.values[-1]) if np.isfinite(series.values[-1]) else None
    return int(series.steps.max()) + 1 if trainer.iterations_by == "step" else len(series)


def _sb3_iterations(log: Log, steps: np.ndarray, folder: Path) -> int | None:
    """Its reports may come each iteration, each few of them, each few episodes or each so many steps."""
    if not log.tags.keys().isdisjoint(_OFF_POLICY):
        return None
    for run in (folder, folder.parent):
        if size := _setting(run, "agent", "n_steps") * _setting(run, "env", "num_envs", under="scene"):
            return _furthest(steps) // size
    if (counter := log.scalars.get("time/iterations")) and np.isfinite(counter.values).all():
        rises = np.diff(counter.values, prepend=0)
        return _furthest(np.cumsum(np.where(rises > 0, rises, counter.values)))  # it restarts at a resume
    if len(set(np.diff(steps))) > 1 + bool(log.resumed) * (len(log.files) - 1):
        return None
    if not (loss := log.scalars.get("train/value_loss") or log.scalars.get("train/policy_gradient_loss")):
        return None if (folder.parent / "run.json").exists() or (folder / "run.json").exists() else len(steps)
    # A report comes before its iteration's update. So if the first has no loss, none was skipped.
    return min(len(steps), len(loss) + len(log.files) + 1) if loss.steps[0] > steps[0] else None


def _furthest(steps: np.ndarray) -> int:
    """What came after the last report is less than lies between two."""
    return int(steps[-1]) + max(int(np.diff(steps, prepend=0)[-1]) - 1, 0)


def _setting(folder: Path, file: str, key: str, under: str = "") -> int:
    """A count from the settings that Isaac Lab stores beside a log, or 0. They hold Python objects, so they
    are searched, not loaded."""
    try:
        text = (folder / "params" / f"{file}.yaml").read_text(errors="replace")
    except OSError:
        return 0
    text = f"\n{text}".partition(f"\n{under}:")[2] if under else text
    found = re.search(rf"^ *{key}: *([1-9][0-9]{{0,8}}) *$", text, re.MULTILINE)
    return int(found[1]) if found else 0

"""Signs that a run is broken or doubtful, whatever its bounds say."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from rollwright.events.reader import Log, Series
from rollwright.gate.collapse import collapse
from rollwright.gate.reducers import after_warm_up
from rollwright.gate.trainers import KnownTrainer, is_loss, looks_like_reward

_SHOWN_TAGS = 3


def broken_endings(log: Log, trainer: KnownTrainer | None) -> list[str]:
    """Rewards and losses that end NaN or infinite."""
    faults = []
    vital = _vital(log, trainer)
    for tag in dict.fromkeys([*vital, *filter(looks_like_reward, log.scalars)]):
        series = log.scalars[tag]
        finite = np.flatnonzero(np.isfinite(series.values))
        if not np.isfinite(series.values[-1]):
            since = series.steps[finite[-1] + 1 if len(finite) else 0]
            ending = "NaN" if np.isnan(series.values[-1]) else "infinite"
            faults.append(f"{tag} ends {ending}: it is not finite from step {since} on")
        elif tag in vital and _dropped_iterations(log, trainer, tag) > 1:
            faults.append(f"{tag} stops at step {series.steps[-1]} while the run goes on: RLlib drops NaN")
    if len(faults) > _SHOWN_TAGS + 1:
        faults[_SHOWN_TAGS:] = [f"{len(faults) - _SHOWN_TAGS} more rewards and losses end the same way"]
    return faults


def health_warnings(
    log: Log, trainer: KnownTrainer | None, scores: Mapping[str, str] | None = None
) -> list[str]:
    """What is worth a warning. `scores` names the tags that should rise; by default the reward's."""
    found = list(log.doubts)
    vital = _vital(log, trainer)
    recovered = [
        tag
        for tag, series in vital.items()
        if np.isfinite(series.values[-1]) and not np.isfinite(after_warm_up(series.values)).all()
    ]
    if recovered:
        found.append(f"NaN or infinite in mid-run, and finite again at the end: {_some(recovered)}")
    if dropped := [tag for tag in vital if _dropped_iterations(log, trainer, tag) == 1]:
        found.append(f"missing from the last iteration, and RLlib drops NaN: {_some(dropped)}")
    if contested := [tag for tag in vital if tag in log.contested]:
        found.append(f"two writers logged the same steps at the same time, now merged: {_some(contested)}")
    if scores is None:
        reward = trainer and log.first_of(*trainer.metrics["reward"])
        scores = {"the reward": reward} if reward else {}
    for name, tag in scores.items():
        curve = log.scalars[tag]
        if fall := collapse(name, curve.values):
            found.append(fall)
        if (
            log.resumed
            and curve.wall_times[-1] < log.resumed
            and not (trainer and trainer.name == "rollwright")
        ):
            found.append(
                f"the last resume logged no {name.removeprefix('the ')}, so all of it is from before"
            )
    return found


def _vital(log: Log, trainer: KnownTrainer | None) -> dict[str, Series]:
    if trainer is None:
        rewards = [tag for tag in log.scalars if looks_like_reward(tag)]
    else:
        rewards = [tag for tag in trainer.metrics["reward"] if tag in log.scalars]
        rewards = rewards if trainer.name == "rollwright" else rewards[:1]  # others log one reward twice
    return {tag: log.scalars[tag] for tag in (*rewards, *filter(is_loss, log.scalars))}


def _dropped_iterations(log: Log, trainer: KnownTrainer | None, tag: str) -> int:
    """How many of RLlib's last iterations lack this tag and have others of its group.

    An iteration without an update lacks the whole group, learning rate included, and that is no NaN.
    """
    if not (trainer and trainer.name == "rllib" and (every := log.scalars.get(trainer.iteration_tags[0]))):
        return 0
    group = tag.rpartition("/")[0] + "/"
    reached = max(step for other, step in log.tags.items() if other.startswith(group) or other == tag)
    return int(((every.steps > log.tags[tag]) & (every.steps <= reached)).sum())


def _some(tags: list[str]) -> str:
    more = f" and {len(tags) - _SHOWN_TAGS} more" if len(tags) > _SHOWN_TAGS else ""
    return ", ".join(tags[:_SHOWN_TAGS]) + more

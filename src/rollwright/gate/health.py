"""Signs that a run is broken or doubtful, whatever its bounds say."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from rollwright.events.reader import Log, Series
from rollwright.gate.reducers import after_warm_up
from rollwright.gate.trainers import KnownTrainer, is_loss, looks_like_reward

COLLAPSE_SHARE = 0.5  # of what the run had gained at its peak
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


def health_warnings(log: Log, trainer: KnownTrainer | None) -> list[str]:
    """What is worth a warning."""
    found = []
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
    if trainer and (tag := log.first_of(*trainer.metrics["reward"])):
        reward = log.scalars[tag]
        if fall := collapse("the reward", reward.values):
            found.append(fall)
        if log.resumed and reward.wall_times[-1] < log.resumed and trainer.name != "rollwright":
            found.append("the last resume logged no reward, so all rewards are from before it")
    return found


def iterations(log: Log, trainer: KnownTrainer | None, folder: Path) -> int | None:
    """The most iterations that the run can have made; None where the log does not tell."""
    if trainer is None:
        return None
    if trainer.name == "skrl":
        return _skrl_iterations(log, trainer, folder)
    if not (tag := log.first_of(*trainer.iteration_tags)):
        by_reward = trainer.name == "rl_games" and "rewards/iter" in log.scalars
        return int(log.scalars["rewards/iter"].steps.max()) if by_reward else None
    series = log.scalars[tag]
    if trainer.iterations_by == "value":
        return int(series.values[-1]) if np.isfinite(series.values[-1]) else None
    return int(series.steps.max()) + 1 if trainer.iterations_by == "step" else len(series)


def _skrl_iterations(log: Log, trainer: KnownTrainer, folder: Path) -> int | None:
    """skrl counts timesteps. Isaac Lab stores beside the log how many make an iteration."""
    try:
        settings = (folder / "params" / "agent.yaml").read_text(errors="replace")
    except OSError:
        return None
    rollouts = re.search(r"^\s*rollouts: *([1-9][0-9]{0,8})\s*$", settings, re.MULTILINE)
    if rollouts is None or not (tag := log.first_of(*trainer.marks, *trainer.metrics["reward"])):
        return None
    steps = log.scalars[tag].steps
    interval = int(np.diff(steps, prepend=0)[-1])  # what came after the last write is less than this
    return (int(steps[-1]) + max(interval - 1, 0)) // int(rollouts[1])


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


def collapse(name: str, values: np.ndarray) -> str | None:
    """A warning, where the fall from the peak to the final level is large beside gain, scale and noise."""
    values = values[np.abs(values) < 1e150]
    if len(values) < 4:
        return None
    window = min(max(len(values) // 10, 1), 8)
    smooth = np.convolve(values, np.full(window, 1 / window), "valid")
    top = int(smooth.argmax())
    peak, final = float(smooth[top]), float(smooth[-1])
    gain = peak - float(smooth[: top + 1].min())
    # The standard error of a window's mean, from second differences, which a steady trend leaves at 0.
    noise = float(np.median(np.abs(np.diff(values, 2)))) / 1.65 / window**0.5
    if peak - final <= max(COLLAPSE_SHARE * gain, 0.1 * abs(peak), 6 * noise):
        return None
    return f"{name} peaked at {peak:.5g} and collapsed to {final:.5g}"


def _some(tags: list[str]) -> str:
    more = f" and {len(tags) - _SHOWN_TAGS} more" if len(tags) > _SHOWN_TAGS else ""
    return ", ".join(tags[:_SHOWN_TAGS]) + more

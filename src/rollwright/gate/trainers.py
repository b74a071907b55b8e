"""The trainers that are known by their tags."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from rollwright.events.tables.columns import plain


@dataclass(frozen=True)
class KnownTrainer:
    name: str
    metrics: Mapping[str, tuple[str, ...]]
    """For each metric its tags, of which the first that was logged counts."""
    marks: tuple[str, ...] = ()
    """Other tags that tell this trainer, also before its first episode has ended."""
    iteration_tags: tuple[str, ...] = ()
    iterations_by: Literal["step", "value", "count"] = "count"
    """Whether such a tag's last step (from 0), its last value or its count of points is the iterations."""


def _rllib(*names: str) -> tuple[str, ...]:
    return tuple(
        f"ray/tune/{part}{name}" for part in ("", "env_runners/", "sampler_results/") for name in names
    )


_ISAAC_SUCCESS = ("Metrics/success_rate", "Episode/Metrics/success_rate")
_RSL_RL_SPEED = ("Perf/total_fps", "Performance/steps_per_second")

TRAINERS = (
    KnownTrainer(
        "rsl_rl",
        {
            "reward": ("Train/mean_reward", "Training/mean_reward"),
            "episode_length": ("Train/mean_episode_length", "Training/mean_episode_length"),
            "steps_per_second": _RSL_RL_SPEED,
        },
        marks=("Loss/surrogate",),
        iteration_tags=(*_RSL_RL_SPEED, "Train/mean_reward", "Training/mean_reward"),
        iterations_by="step",
    ),
    KnownTrainer(  # Isaac Lab's. It logs the mean reward of a step, which is no return.
        "torchrl",
        {"reward": (), "steps_per_second": ("Perf/total_fps",)},
        marks=("Loss/loss_objective", "Loss/loss_critic"),
        iteration_tags=("Train/mean_step_reward",),
    ),
    KnownTrainer(
        "rl_games",
        {
            "reward": ("rewards/iter", "rewards/step"),
            "episode_length": ("episode_lengths/iter", "episode_lengths/step"),
            "steps_per_second": ("performance/step_inference_rl_update_fps",),
        },
        marks=("losses/a_loss", "rewards/time"),
        iteration_tags=("info/epochs",),
        iterations_by="value",
    ),
    KnownTrainer(
        "skrl",
        {
            "reward": ("Reward / Total reward (mean)",),
            "episode_length": ("Episode / Total timesteps (mean)",),
            "success_rate": ("Info / Metrics/success_rate",),
        },
        marks=("Reward / Instantaneous reward (mean)", "Loss / Policy loss"),
    ),
    KnownTrainer(
        "sb3",
        {
            "reward": ("rollout/ep_rew_mean", "monitor/r"),
            "episode_length": ("rollout/ep_len_mean", "monitor/l"),
            "success_rate": ("rollout/success_rate", "monitor/success_rate"),
            "steps_per_second": ("time/fps",),
        },
        marks=("train/policy_gradient_loss", "time/iterations", "time/time_elapsed"),
        iteration_tags=("time/fps", "rollout/ep_rew_mean"),
    ),
    KnownTrainer(
        "cleanrl",
        {
            "reward": ("charts/episodic_return",),
            "episode_length": ("charts/episodic_length",),
            "steps_per_second": ("charts/SPS",),
        },
        iteration_tags=("charts/SPS",),
    ),
    KnownTrainer(
        "rllib",
        {
            "reward": _rllib("episode_reward_mean", "episode_return_mean"),
            "episode_length": _rllib("episode_len_mean"),
        },
        marks=("ray/tune/time_this_iter_s",),
        iteration_tags=("ray/tune/time_this_iter_s",),
    ),
    KnownTrainer(
        "mlagents",
        {"reward": ("Environment/Cumulative Reward",), "episode_length": ("Environment/Episode Length",)},
        marks=("Policy/Extrinsic Value Estimate",),
    ),
    KnownTrainer(
        "sample_factory",
        {"reward": ("reward/reward",), "episode_length": ("len/len",), "steps_per_second": ("perf/_fps",)},
    ),
    KnownTrainer(
        "rollwright",
        {
            "reward": ("Rollout/Reward", "Evaluation/Reward"),
            "episode_length": ("Rollout/Episode Length", "Evaluation/Episode Length"),
            "success_rate": ("Rollout/Success Rate", "Evaluation/Success Rate"),
            "steps_per_second": ("Rollout/Steps Per Second",),
        },
        marks=("Steps/Executed",),
    ),
)
# CleanRL's `losses/explained_variance` may rightly be NaN.
_LOSS = re.compile(r"(?!.*(explained_var|learning_rate)).*loss", re.IGNORECASE)
_REWARD = re.compile("reward|return", re.IGNORECASE)
_SCORE = re.compile("reward|return|score|success|win_?rate", re.IGNORECASE)
# What people call a metric in a log of their own, as `plain` spells it.
_MEAN = r"(env_runners/)?((mean|avg|average|total)_)?((episode|episodic|ep)_)?{}(_mean)?"
_COMMON = {
    "reward": re.compile(_MEAN.format("(rewards?|returns?|rew)")),
    "episode_length": re.compile(_MEAN.format("(length|len)")),
    "success_rate": re.compile("success_rate"),
    "steps_per_second": re.compile("fps|sps|steps_per_second"),
    "duration": re.compile("(time/)?time_elapsed|elapsed(_s|_time)?|runtime|time_total_s"),
}


def common_tag(metric: str, tags: Iterable[str]) -> str | None:
    """The one tag that has a usual name of this metric, such as `Episode Return`. Among several, none."""
    found = [tag for tag in tags if metric in _COMMON and _COMMON[metric].fullmatch(plain(tag))]
    return found[0] if len(found) == 1 else None


def metric_tags(trainer: KnownTrainer | None, metric: str) -> tuple[str, ...]:
    own = trainer.metrics.get(metric, ()) if trainer else ()
    return (*own, *_ISAAC_SUCCESS) if metric == "success_rate" else own


def _tags(trainer: KnownTrainer) -> set[str]:
    return set(trainer.marks).union(trainer.iteration_tags, *trainer.metrics.values())


_KNOWN_TAGS = frozenset(_ISAAC_SUCCESS).union(*map(_tags, TRAINERS))


def recognise(tags: Iterable[str]) -> KnownTrainer | None:
    """The trainer whose reward was logged; among several or none, the one with the most of its tags there."""
    logged = set(tags)

    def likeness(trainer: KnownTrainer) -> tuple[bool, int]:
        return not logged.isdisjoint(trainer.metrics["reward"]), len(logged & _tags(trainer))

    best = max(TRAINERS, key=likeness)
    return best if likeness(best)[1] else None


def is_loss(tag: str) -> bool:
    return bool(_LOSS.match(tag))


def looks_like_reward(tag: str) -> bool:
    return bool(_REWARD.search(tag))


def looks_like_score(tag: str) -> bool:
    return bool(_SCORE.search(tag))


def is_watched(tag: str) -> bool:
    """Whether the gate needs this tag's points even where no bound names it."""
    return (
        tag in _KNOWN_TAGS
        or is_loss(tag)
        or looks_like_reward(tag)
        or any(common_tag(name, [tag]) for name in _COMMON)
    )

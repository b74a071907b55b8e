"""A run's values of one metric, as the units that count: episodes, or training seeds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollwright.compare.measures import Criterion, across_seeds
from rollwright.compare.runs import Run, Seed
from rollwright.evidence.differences import Sample, interquartile_mean_of, mean_of
from rollwright.gate.confidence import episode_value

Episodes = Sequence[Mapping[str, Any]]


def summarise(criterion: Criterion, run: Run) -> Sample | None:
    """One side's centre and spread: over its seeds if it was trained, else over its episodes."""
    if not (seeds := values_by_seed(run, criterion.metric)):
        return None
    if not run.trained:
        return mean_of(np.concatenate(seeds))
    return across_seeds(criterion, seeds) if run.episodes else interquartile_mean_of(np.concatenate(seeds))


def values_by_seed(run: Run, metric: str) -> list[np.ndarray]:
    return [values for _, values in values_by_policy(run, metric)]


def values_by_policy(run: Run, metric: str) -> list[tuple[str, np.ndarray]]:
    """Each with the label of the policy's first seed."""
    known = (
        (own[0].label, np.concatenate([_known_values(seed, metric) for seed in own])) for own in run.policies
    )
    return [(label, values) for label, values in known if len(values)]


def column(episodes: Episodes, metric: str) -> np.ndarray:
    """NaN where an episode lacks the metric."""
    return np.array([episode_value(episode, metric) for episode in episodes], dtype=float)


def _known_values(seed: Seed, metric: str) -> np.ndarray:
    if metric in seed.finals:
        return np.array([seed.finals[metric]])
    values = column(seed.episodes, metric)
    return values[~np.isnan(values)]

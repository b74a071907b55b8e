"""A run's `train.data`, found on this machine."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from rollwright.errors import blamed_on
from rollwright.experiment.file.spec import RunConfig
from rollwright.learn.algorithms import data_of
from rollwright.learn.data.source import DataSource
from rollwright.rollout.evaluation import first_episode_seed

_log = logging.getLogger(__name__)


def open_data(run: RunConfig) -> list[DataSource]:
    sources = []
    for place, entry in enumerate(data_of(run.spec.train)):
        path = Path(run.datasets[entry.run] if entry.run else str(entry.path)).expanduser()
        with blamed_on("train", "data", place):
            sources.append(DataSource(entry, Path(run.source_dir, path)))
    return sources


def awaited_recording(run: RunConfig) -> str | None:
    """A run whose recording this one needs, and has not been given. That is so only in a check."""
    return next((e.run for e in data_of(run.spec.train) if e.run and e.run not in run.datasets), None)


def warn_of_seen_episodes(run: RunConfig, sources: Sequence[DataSource]) -> None:
    """Runs with one seed play the same episodes, so a policy might be judged on those that it learned."""
    if run.spec.evaluate is None or not sources:
        return
    first = first_episode_seed(run.seed)
    planned = range(first, first + run.spec.evaluate.episodes)
    seeds = {episode.facts.get("line", {}).get("seed") for source in sources for episode in source.episodes()}
    if seen := sum(isinstance(seed, int) and seed in planned for seed in seeds):
        _log.warning(
            f"{seen} of the evaluation's {len(planned)} episodes start as one in train.data does, which "
            "flatters the policy; give the recording run other `seeds` than this one"
        )

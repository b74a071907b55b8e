"""A run's curves, and its evaluation's points among them."""

from __future__ import annotations

from collections.abc import Mapping

from rollwright.experiment.file.spec import RunConfig
from rollwright.results.folder import RunFolder
from rollwright.stats import StatsReporter, TensorBoardWriter
from rollwright.stats.plugins import plugin_writers

_EVALUATION_TAGS = {"reward": "Reward", "episode_length": "Episode Length", "success_rate": "Success Rate"}


def open_stats(config: RunConfig, folder: RunFolder, trained_steps: int) -> StatsReporter:
    """The curves go on from `trained_steps`, or without any begin anew."""
    tensorboard = TensorBoardWriter(
        folder.path,
        hidden_keys=["Step", "Is Training"],
        clear_past_data=not trained_steps,
        purge_from=trained_steps + 1 if trained_steps else None,
        subfolders=False,
    )
    stats = StatsReporter(config.name, [tensorboard, *plugin_writers(folder.path)])
    if not trained_steps:
        stats.add_property("Hyperparameters", config.spec.model_dump(mode="json", exclude_none=True))
    return stats


def report_evaluation(
    stats: StatsReporter, step: int, metrics: Mapping[str, float | None], env_stats: Mapping[str, float]
) -> None:
    values = {f"Evaluation/{tag}": metrics.get(metric) for metric, tag in _EVALUATION_TAGS.items()}
    for name, value in {**env_stats, **values, "Step": step, "Is Training": 0}.items():
        if value is not None:
            stats.set_stat(name, value)
    stats.write_stats(step)

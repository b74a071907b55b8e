"""A run's curves, and its evaluation's points among them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from rollwright.experiment.file.spec import RunConfig
from rollwright.results.folder import RunFolder
from rollwright.stats import StatsReporter, StatsSummary, StatsWriter, TensorBoardWriter
from rollwright.stats.plugins import plugin_writers

_EVALUATION_TAGS = {"reward": "Reward", "episode_length": "Episode Length", "success_rate": "Success Rate"}


OnStats = Callable[[int, dict[str, float]], object]
"""Gets each report's step and values. The answer `False` ends the training."""


class StatsHook:
    """A writer that hands each report to `on_stats`, and remembers whether it has said no."""

    def __init__(self, on_stats: OnStats | None) -> None:
        self._on_stats, self._refused = on_stats, False

    def write_stats(self, category: str, stats: Mapping[str, StatsSummary], step: int) -> None:
        if self._on_stats:
            answer = self._on_stats(step, {name: summary.value for name, summary in stats.items()})
            self._refused |= answer is not None and not answer  # numpy's False too

    def should_stop(self) -> bool:
        return self._refused


def open_stats(config: RunConfig, folder: RunFolder, trained_steps: int, *more: StatsWriter) -> StatsReporter:
    """The curves go on from `trained_steps`, or without any begin anew."""
    tensorboard = TensorBoardWriter(
        folder.path,
        hidden_keys=["Step", "Is Training"],
        clear_past_data=not trained_steps,
        purge_from=trained_steps + 1 if trained_steps else None,
        subfolders=False,
    )
    stats = StatsReporter(config.name, [tensorboard, *plugin_writers(folder.path), *more])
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

"""A run's curves, and its evaluation's points among them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from rollwright.events import read_scalars
from rollwright.events.files import event_files
from rollwright.experiment.file.spec import RunConfig
from rollwright.learn.checkpoints import TrainState
from rollwright.policies.saved import LAST, Checkpoint
from rollwright.results.folder import RunFolder
from rollwright.stats import Aggregation, StatsReporter, StatsSummary, StatsWriter, TensorBoardWriter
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


def open_stats(
    config: RunConfig, folder: RunFolder, trained_steps: int, *more: StatsWriter, evaluated_at: int = 0
) -> StatsReporter:
    """The curves go on from `trained_steps`, or without any begin anew.

    `evaluated_at` is a step that they have reached, and whose evaluation is still to be reported. Readers
    let a new file replace all of a step, so its other points are written again.
    """
    kept = _training_points(folder, evaluated_at) if evaluated_at else None
    tensorboard = TensorBoardWriter(
        folder.path,
        hidden_keys=["Step", "Is Training"],
        clear_past_data=not trained_steps,
        purge_from=(evaluated_at or trained_steps + 1) if trained_steps else None,
        subfolders=False,
    )
    if kept:
        tensorboard.write_stats(config.name, kept, evaluated_at)
    stats = StatsReporter(config.name, [tensorboard, *plugin_writers(folder.path), *more])
    if not trained_steps:
        stats.add_property("Hyperparameters", config.spec.model_dump(mode="json", exclude_none=True))
    return stats


def _training_points(folder: RunFolder, step: int) -> dict[str, StatsSummary]:
    curves = read_scalars(folder.path) if event_files(folder.path) else {}
    return {
        tag: StatsSummary(Aggregation.MOST_RECENT, value, 1, value, value)
        for tag, curve in curves.items()
        for value in curve.values[curve.steps == step][:1].tolist()
        if not tag.startswith("Evaluation/")
    }


def evaluation_stats(metrics: Mapping[str, float | None], trained: bool) -> dict[str, float]:
    """In a run that has `trained`, the `Info/` curves are the training's."""
    values = {f"Evaluation/{tag}": metrics.get(metric) for metric, tag in _EVALUATION_TAGS.items()}
    values |= {"Evaluation/" * trained + name: metrics[name] for name in metrics if name.startswith("Info/")}
    return {name: value for name, value in values.items() if value is not None}


def report_evaluation(
    stats: StatsReporter,
    step: int,
    metrics: Mapping[str, float | None],
    env_stats: Mapping[str, float],
    trained: bool,
    folder: RunFolder,
) -> None:
    point = _point_of_a_policy_passed_over(folder, metrics) or evaluation_stats(metrics, trained)
    for name, value in {**env_stats, **point, "Step": step, "Is Training": 0}.items():
        stats.set_stat(name, value)
    stats.write_stats(step)


def _point_of_a_policy_passed_over(
    folder: RunFolder, metrics: Mapping[str, float | None]
) -> dict[str, float]:
    """The last policy's own, if an earlier one was the best. That one's would hide a late collapse."""
    if (best_step := metrics.get("best_step")) is None:
        return {}
    last = TrainState.of(Checkpoint.read(folder.checkpoint / LAST))
    return last.unreported if best_step != last.steps else {}

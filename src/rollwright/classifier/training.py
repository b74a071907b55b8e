"""From datasets to a classifier that knows how it did on held-out episodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rollwright.classifier.frames import LabelledEpisode, camera_column, labelled_episodes, split
from rollwright.classifier.held_out import HeldOut, Judged
from rollwright.classifier.network import shrunk
from rollwright.classifier.saved import Classifier, Facts, sees_success
from rollwright.datasets.columns import ACTION
from rollwright.errors import UsageError
from rollwright.imports import require
from rollwright.learn.data.source import DataSource
from rollwright.learn.data.spec import DataSpec
from rollwright.policies.networks.mlp import Layers

MOST_FRAMES = 20_000  # of each kind in memory, at up to 49 kB each; more are thinned evenly
_LEAST_SIDE = 4


@dataclass(frozen=True)
class Recipe:
    camera: str | None
    threshold: float
    margin_s: float
    updates: int
    seed: int


def train_classifier(paths: Sequence[Path], recipe: Recipe, say: Callable[[str], None]) -> Classifier:
    """Nothing is chosen by the held-out episodes, so their figures are fair."""
    require("torch", "train")
    from rollwright.classifier.optimization import fit

    sources = [DataSource(DataSpec(path=str(path)), path) for path in paths]
    column, random = camera_column(sources, recipe.camera), np.random.default_rng(recipe.seed)
    height, width = sources[0].feature(column)["shape"][:2]
    if min(shrunk(np.zeros((height, width, 3), np.uint8)).shape[:2]) < _LEAST_SIDE:
        raise UsageError(f"frames of {height} by {width} are too small or too narrow to classify")
    episodes = _distinct(
        [e for source in sources for e in labelled_episodes(source, column, recipe.margin_s)]
    )
    learned, held_out = split(episodes, random)
    if not any(episode.positive.any() for episode in learned):
        raise UsageError("no episode is marked as a success, so there is nothing to learn from")
    if not any(episode.negative.any() for episode in learned):
        raise UsageError("every frame is too near a success to show the task undone; lower --margin-s")
    positives = _pictures(learned, [episode.positive for episode in learned])
    negatives = _pictures(learned, [episode.negative for episode in learned])
    say(
        f"Learning from {len(learned)} episodes of {column}: {len(positives):,} frames of success and "
        f"{len(negatives):,} others. {len(held_out)} episodes are held out."
    )
    layers = fit(positives, negatives, recipe.updates, random)
    figures = HeldOut.of(_judged(episode, layers, recipe.threshold) for episode in held_out)
    shape, fps = (height, width, 3), sources[0].dataset.fps
    return Classifier(
        layers, Facts(column=column, frame_shape=shape, fps=fps, threshold=recipe.threshold, held_out=figures)
    )


def _distinct(episodes: Sequence[LabelledEpisode]) -> list[LabelledEpisode]:
    """A copy of a learned episode must not be held out, as when a dataset is named twice."""
    by_content = {}
    for one in episodes:
        last = next(one.episode.frames(one.column, len(one.episode) - 1))
        actions = one.episode[ACTION] if ACTION in one.episode else one.positive  # noqa: SIM401
        by_content[hash(last.tobytes()), hash(actions.tobytes())] = one
    return list(by_content.values())


def _pictures(episodes: Sequence[LabelledEpisode], masks: Sequence[np.ndarray]) -> np.ndarray:
    stride = math.ceil(sum(int(mask.sum()) for mask in masks) / MOST_FRAMES)
    pictures: list[np.ndarray] = []
    for episode, mask in zip(episodes, masks, strict=True):
        if mask.any():
            pictures += map(shrunk, episode.frames(mask & ((mask.cumsum() - 1) % stride == 0)))
    return np.array(pictures)


def _judged(episode: LabelledEpisode, layers: Layers, threshold: float) -> Judged:
    """By the very code that plays it in a run."""
    frames = episode.episode.frames(episode.column)
    verdicts = np.array([sees_success(layers, threshold, frame) for frame in frames])
    return Judged(verdicts[episode.negative], verdicts[episode.positive])

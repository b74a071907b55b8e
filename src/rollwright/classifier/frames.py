"""Which of a dataset's frames show a success, which don't, and which episodes are held out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rollwright.datasets.columns import SUCCESS
from rollwright.errors import UsageError, did_you_mean
from rollwright.learn.data.source import DataSource

if TYPE_CHECKING:
    from rollwright.datasets.reader import DatasetEpisode

SHOWN_S = 0.2  # a success shows for at least so long, up to the row that marks it
HELD_OUT_SHARE = 0.3


@dataclass(frozen=True)
class LabelledEpisode:
    """A frame that is neither positive nor negative is too near a success to tell."""

    episode: DatasetEpisode
    column: str
    positive: np.ndarray
    negative: np.ndarray
    """(T,) bools, as `positive` is."""

    def frames(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Those of a (T,) mask."""
        return itertools.compress(self.episode.frames(self.column), rows)


def labels(success: np.ndarray, fps: float, margin_s: float) -> tuple[np.ndarray, np.ndarray]:
    """The positive and the negative rows, from `next.success`. A row's frame is from before its action."""
    marks = np.flatnonzero(success)
    positive, near = np.zeros((2, len(success)), bool)
    shown, margin = max(round(SHOWN_S * fps), 1), round(margin_s * fps)
    for mark in marks.tolist():
        positive[max(mark + 1 - min(shown, margin + 1), 0) : mark + 2] = True
        near[max(mark - margin, 0) : mark + 2 + margin] = True
    return positive, ~near


def camera_column(sources: Sequence[DataSource], name: str | None) -> str:
    """`name` is a column, or the end of one. All the datasets must have it, in one size."""
    first = sources[0]
    cameras = [key for key, kind in first.dataset.features.items() if kind["dtype"] in ("video", "image")]
    if not cameras:
        raise UsageError(f"{first.name} has no camera")
    named = [key for key in cameras if name is None or f".{key}".endswith(f".{name.replace('/', '.')}")]
    if len(named) != 1:
        hint = did_you_mean(name, cameras) if name else ""
        raise UsageError(f"--camera: expected one of {', '.join(cameras)}{hint}")
    sizes = {tuple(source.feature(named[0])["shape"][:2]) for source in sources}
    if len(sizes) > 1:
        raise UsageError(f"the datasets' frames in {named[0]} differ in size: {sorted(sizes)}")
    return named[0]


def labelled_episodes(source: DataSource, column: str, margin_s: float) -> Iterator[LabelledEpisode]:
    """Without those that got no verdict, which may show a success too."""
    if SUCCESS not in source.dataset.features:
        raise UsageError(f"{source.name} has no column {SUCCESS} to tell which frames show a success")
    for episode in source.episodes():
        line = episode.facts.get("line", {})
        if line.get("assisted_success", line.get("success", False)) is not None:
            success = source.finite_column(episode, SUCCESS).ravel()
            yield LabelledEpisode(episode, column, *labels(success, source.dataset.fps, margin_s))


def split(
    episodes: Sequence[LabelledEpisode], random: np.random.Generator
) -> tuple[list[LabelledEpisode], list[LabelledEpisode]]:
    """To learn from, and to hold out: a share of successes and of failures. A lone one is learned."""
    learned, held_out = [], []
    for succeeded in (True, False):
        kind = [episode for episode in episodes if episode.positive.any() == succeeded]
        count = math.ceil(HELD_OUT_SHARE * len(kind)) if len(kind) > 1 else 0
        shuffled = [kind[place] for place in random.permutation(len(kind))]
        held_out += shuffled[:count]
        learned += shuffled[count:]
    return learned, held_out

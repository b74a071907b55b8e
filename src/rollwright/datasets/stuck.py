"""Cameras and joints that stood still while the robot was meant to move."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rollwright.datasets.decoding import av
from rollwright.datasets.features import Feature

MIN_TICKS = 10  # a shorter episode shows nothing
STILL_S = 2.0
RESPONSE_S = 0.5  # that a sound joint may take to begin following its target
MOVED = 0.25  # of a part's range in the whole dataset
_CODEC_NOISE = 4  # grey levels by which a thumbnail of one picture changes from frame to frame


def still_stretches(frames: Iterable[Any]) -> Iterator[slice]:
    """Cut an episode's PyAV frames wherever the picture has changed."""
    converter, start, rows = av.video.reformatter.VideoReformatter(), 0, 0
    first = None
    for rows, frame in enumerate(frames, 1):
        size = {"width": min(frame.width, 80), "height": min(frame.height, 60)}
        small = converter.reformat(frame, format="gray", interpolation="AREA", **size)
        thumbnail = small.to_ndarray().astype(np.int16)
        if first is None:
            first = thumbnail
        elif np.abs(thumbnail - first).max() > _CODEC_NOISE:
            yield slice(start, rows - 1)
            first, start = thumbnail, rows - 1
    yield slice(start, rows)


def is_long(stretch: slice, length: int, fps: float) -> bool:
    ticks = stretch.stop - stretch.start
    return ticks >= MIN_TICKS and (ticks == length or ticks >= STILL_S * fps)


def moved(matrix: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """For each part, whether it went a good way in these rows."""
    return np.fmax.reduce(matrix) - np.fmin.reduce(matrix) > MOVED * ranges


def stuck_joints(
    state: Feature, action: Feature, measured: np.ndarray, targets: np.ndarray, ranges: np.ndarray, fps: float
) -> Iterator[tuple[str, slice]]:
    """Joints with the very same reading for most of an episode, while their target moved."""
    for label, reading, target in _joints(state, action, measured, targets):
        edges = np.flatnonzero(np.r_[True, measured[1:, reading] != measured[:-1, reading], True])
        longest = int(np.diff(edges).argmax())
        stretch = slice(int(edges[longest]), int(edges[longest + 1]))
        ticks = stretch.stop - stretch.start
        if 2 * ticks > len(measured) and is_long(stretch, len(measured), fps):
            too_recent = min(math.ceil(RESPONSE_S * fps), ticks // 2)
            if moved(targets[stretch][:-too_recent], ranges)[target]:
                yield label, stretch


def _joints(
    state: Feature, action: Feature, measured: np.ndarray, targets: np.ndarray
) -> list[tuple[str, int, int]]:
    """Each joint's label, with its place in the state and in the action."""
    if state.names and action.names and (shared := [name for name in state.names if name in action.names]):
        return [(name, state.names.index(name), action.names.index(name)) for name in shared]
    if state.shape != action.shape:
        return []
    # Without names to go by, the action is taken for targets only if the parts that move follow theirs.
    with np.errstate(all="ignore"):
        products = ((measured - measured.mean(axis=0)) * (targets - targets.mean(axis=0))).mean(axis=0)
        correlations = products / (measured.std(axis=0) * targets.std(axis=0))
    moving = correlations[(np.ptp(measured, axis=0) > 0) & np.isfinite(correlations)]
    if len(moving) and np.median(moving) < 0.8:
        return []
    return [(state.names[i] if state.names else f"{state.name}[{i}]", i, i) for i in range(state.shape[0])]

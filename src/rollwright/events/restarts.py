"""Cut one file where its steps go back, so that each part can be treated as a file of its own."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from rollwright.events.scan import FileScan, Span, is_clock, scan_of

_MOST_PARTS = 100
_JITTER = 0.02  # of a tag's steps: workers that share a writer arrive a little out of order


def split_at_restarts(scan: FileScan) -> list[FileScan]:
    """`scan` holds the points of all its tags."""
    curves = [points for tag, points in scan.points.items() if len(points) > 1 and not is_clock(tag)]
    cuts = _cuts(curves)
    if not cuts:
        return [scan]
    if len(cuts) >= _MOST_PARTS or (len(cuts) > 2 and max(map(len, curves)) < 4 * len(cuts)):
        ordered = {tag: p[np.argsort(p["step"], kind="stable")] for tag, p in scan.points.items()}
        doubt = f"the steps in {scan.path.name} go back {len(cuts)} times, so its points were sorted by step"
        return [replace(scan, points=ordered, doubts=[*scan.doubts, doubt])]
    parts: list[FileScan] = []
    for first, end in itertools.pairwise([0, *cuts, 1 << 62]):
        sliced = {
            tag: p[slice(*np.searchsorted(p["offset"], [first, end]))] for tag, p in scan.points.items()
        }
        part = scan_of(scan.path, {tag: points for tag, points in sliced.items() if len(points)}, scan.doubts)
        if parts:
            part.opened = max(part.opened, parts[-1].opened)
        else:
            part.opened, part.start = scan.opened, scan.start
            part.event_times = Span(scan.event_times.low, part.event_times.high)
        parts.append(part)
    return parts


def _cuts(curves: list[np.ndarray]) -> list[int]:
    """The offsets at which at least half of the tags that go on go back."""
    falls = [_falls(points) for points in curves]
    places = np.unique(
        np.concatenate([[0], *(p["offset"][fell] for p, fell in zip(curves, falls, strict=True))])
    )[1:]
    if not len(places):
        return []
    began = min(points["offset"][0] for points in curves)
    back, asked = np.zeros((2, len(places)), int)
    own_falls = []
    for points, fell in zip(curves, falls, strict=True):
        after = np.searchsorted(points["offset"], places)
        # A tag that only began late, as a last evaluation does, has no say. Nor has a setting at step 0.
        has_say = (after > 0) & (after < len(points)) & (2 * points["offset"][0] <= began + places)
        has_say &= points["step"].max() > 0
        asked += has_say
        back += has_say & fell.take(after, mode="clip")
        own_falls.append((points["offset"][fell], points["offset"][np.roll(fell, -1)]))
    carried = set(places[(back > 0) & (2 * back >= asked)].tolist())
    cuts: list[int] = []
    cyclic = set()  # tags that count within an epoch or an evaluation, and so go back alone
    for place, previous, tag in sorted(
        (place, previous, tag)
        for tag, (here, before) in enumerate(own_falls)
        for place, previous in zip(here.tolist(), before.tolist(), strict=True)
    ):
        if cuts and previous < cuts[-1]:  # this tag follows the others back
            continue
        if place not in carried:
            cyclic.add(tag)
        elif tag not in cyclic:
            cuts.append(place)
    return cuts


def _falls(points: np.ndarray) -> np.ndarray:
    """A mask of the points whose step lies clearly before the previous one's."""
    steps = points["step"].astype(float)
    drop = -np.diff(steps, prepend=steps[0])
    return (drop > _JITTER * np.ptp(steps)) | ((drop > 0) & (steps <= steps[0]))

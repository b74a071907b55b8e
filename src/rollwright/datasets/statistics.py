"""The statistics that LeRobot normalises with. NaN and infinity are left out of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from rollwright.datasets.features import Feature

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_LEVELS = np.array(list(QUANTILES.values()))
_SAMPLE_VALUES = 1 << 15  # of a column, kept for its quantiles so far
_BLOCK_VALUES = 1 << 19  # of a column, taken as floats at once
_PASS_VALUES = 1 << 23  # held at once for the true quantiles

Columns = Mapping[str, np.ndarray]
Stats = dict[str, np.ndarray]


def as_matrix(rows: np.ndarray, feature: Feature) -> np.ndarray:
    """(N, D) floats, NaN where not finite. As in LeRobot, there is a statistic for each of the last axis."""
    return _floats(rows.reshape(-1, feature.shape[-1]))


def in_blocks(rows: np.ndarray, feature: Feature) -> Iterator[np.ndarray]:
    """`as_matrix`, some ticks at a time: an episode of depth maps would take gigabytes as floats."""
    ticks = max(1, _BLOCK_VALUES // feature.size)
    return (as_matrix(rows[first : first + ticks], feature) for first in range(0, len(rows), ticks))


def _floats(values: np.ndarray) -> np.ndarray:
    floats = values.astype(np.float64)
    floats[np.isinf(floats)] = np.nan
    return floats


def quantiles(matrix: np.ndarray) -> np.ndarray:
    """(5, D), equal to `np.nanquantile`, which takes a Python call for each of D."""
    last = np.maximum(np.count_nonzero(matrix == matrix, axis=0) - 1, 0)
    ordered, parts = np.sort(matrix, axis=0), np.arange(matrix.shape[1])
    places = _LEVELS[:, None] * last
    below = places.astype(np.intp)
    low, high = ordered[below, parts], ordered[np.minimum(below + 1, last), parts]
    return low + (high - low) * (places - below)


def fits_true_quantiles(rows: int, width: int) -> bool:
    """More, as in a column of depth maps, would take too much memory or too many passes."""
    return rows <= 2 * _PASS_VALUES and rows * width <= 32 * _PASS_VALUES


def true_quantiles(matrices: Callable[[], Iterable[np.ndarray]], rows: int, width: int) -> np.ndarray:
    """Of rows that may not fit in memory: `matrices()` is read again for each few of the `width` parts."""
    step = max(1, _PASS_VALUES // rows)
    passes = (
        quantiles(np.concatenate([_floats(matrix[:, first : first + step]) for matrix in matrices()]))
        for first in range(0, width, step)
    )
    return np.hstack(list(passes))


class Moments:
    """The minimum, maximum, mean and deviation of each part, over all that was added."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.min, self.max = np.full(width, np.nan), np.full(width, np.nan)
        self._count, self._mean, self._squares = np.zeros((3, width))

    def add(self, matrix: np.ndarray) -> Moments:
        if not len(matrix):
            return self
        known = matrix == matrix
        count = known.sum(axis=0)
        total = self._count + count
        with np.errstate(over="ignore", invalid="ignore"):
            mean = matrix.sum(axis=0, where=known) / np.maximum(count, 1)
            shift, share = mean - self._mean, count / np.maximum(total, 1)  # Chan's pairwise update
            self._squares += (
                np.square(matrix - mean).sum(axis=0, where=known) + shift**2 * self._count * share
            )
            self._mean += shift * share
        self._count, self.rows = total, self.rows + len(matrix)
        self.min, self.max = (
            np.fmin(self.min, np.fmin.reduce(matrix)),
            np.fmax(self.max, np.fmax.reduce(matrix)),
        )
        return self

    def stats(self) -> Stats:
        count = np.where(self._count > 0, self._count, np.nan)
        mean = np.where(self._count > 0, self._mean, np.nan)
        return {"min": self.min, "max": self.max, "mean": mean, "std": np.sqrt(self._squares / count)}


class Sample:
    """All rows while they are few, and then an even random share of them."""

    def __init__(self, width: int, most_values: int | None = None) -> None:
        self._most_values = most_values or _SAMPLE_VALUES
        self.matrix = np.empty((0, width))
        self.share = 1.0
        self._random = np.random.default_rng(0)

    def add(self, matrix: np.ndarray) -> None:
        chosen = matrix if self.share == 1 else matrix[self._random.random(len(matrix)) < self.share]
        self.matrix = np.concatenate([self.matrix, chosen])
        while self.matrix.size > self._most_values and len(self.matrix) > 256:
            self.matrix = self.matrix[self._random.random(len(self.matrix)) < 0.5]
            self.share /= 2


def column_stats(moments: Moments, levels: np.ndarray, ticks: int) -> Stats:
    return {**moments.stats(), "count": np.array([ticks]), **dict(zip(QUANTILES, levels, strict=True))}


def episode_stats(columns: Columns, features: Mapping[str, Feature], lengths: np.ndarray) -> dict[str, Stats]:
    """Of episodes that lie end to end in the columns. Each statistic has a row for each."""
    found: dict[str, Stats] = {}
    by_rows: dict[int, list[str]] = {}
    matrices = {}
    for name, feature in features.items():
        if not feature.is_number or feature.is_named_as_camera:  # LeRobot's tools would fail on those
            continue
        if columns[name].size > _BLOCK_VALUES:
            each = [_of_one_episode(rows, feature) for rows in np.split(columns[name], lengths.cumsum()[:-1])]
            found[name] = stacked(each)
        else:
            matrices[name] = as_matrix(columns[name], feature)
            by_rows.setdefault(len(matrices[name]), []).append(name)
    for rows, names in by_rows.items():  # side by side, since short episodes cost calls and not arithmetic
        joined = _by_episode(np.hstack([matrices[name] for name in names]), lengths * (rows // lengths.sum()))
        edges = np.cumsum([0, *(matrices[name].shape[1] for name in names)])
        for name, left, right in zip(names, edges, edges[1:], strict=False):
            found[name] = {key: part[:, left:right] for key, part in joined.items()} | {
                "count": lengths[:, None]
            }
    return found


def stacked(each: list[Stats]) -> Stats:
    return {key: np.array([one[key] for one in each]) for key in each[0]}


def _of_one_episode(rows: np.ndarray, feature: Feature) -> Stats:
    moments, sample = Moments(feature.shape[-1]), Sample(feature.shape[-1], _BLOCK_VALUES)
    for matrix in in_blocks(rows, feature):
        moments.add(matrix)
        sample.add(matrix)
    return column_stats(moments, quantiles(sample.matrix), len(rows))


def _by_episode(matrix: np.ndarray, lengths: np.ndarray) -> Stats:
    firsts, width = lengths.cumsum() - lengths, matrix.shape[1]
    found = {key: np.empty((len(lengths), width)) for key in ("min", "max", "mean", "std", *QUANTILES)}
    sizes = np.ceil(np.log2(lengths))
    for size in np.unique(sizes):  # episodes of similar lengths, filled up with NaN, are parts of one matrix
        alike = np.flatnonzero(sizes == size)
        ticks = np.arange(lengths[alike].max())[:, None]
        block = matrix.take(ticks + firsts[alike], axis=0, mode="clip")
        block[ticks >= lengths[alike]] = np.nan
        block = block.reshape(len(ticks), -1)
        stats = column_stats(Moments(block.shape[1]).add(block), quantiles(block), len(ticks))
        for key, rows in found.items():
            rows[alike] = stats[key].reshape(-1, width)
    return found


def pixel_counts(frame: np.ndarray) -> np.ndarray:
    """(3, 256): how often each channel has each value, on a grid of up to 128 pixels a side."""
    rows, columns = (-(-side // 128) for side in frame.shape[:2])
    return np.stack([np.bincount(frame[::rows, ::columns, c].ravel(), minlength=256) for c in range(3)])


def camera_stats(counts: np.ndarray, ticks: int) -> Stats:
    """From `pixel_counts`, each of shape (3, 1, 1), on a scale of 0 to 1."""
    values, shares = np.arange(256) / 255, counts / counts.sum(axis=1, keepdims=True)
    mean, below = shares @ values, shares.cumsum(axis=1)
    stats = {
        "min": values[(counts > 0).argmax(axis=1)],
        "max": values[255 - (counts[:, ::-1] > 0).argmax(axis=1)],
        "mean": mean,
        "std": np.sqrt((shares * (values - mean[:, None]) ** 2).sum(axis=1)),
        **{name: values[(below >= level).argmax(axis=1)] for name, level in QUANTILES.items()},
    }
    return {name: value.reshape(3, 1, 1) for name, value in stats.items()} | {"count": np.array([ticks])}

"""Whether a curve rose and then fell for good.

The curve is smoothed over windows of several widths. In one of them the fall from the peak to the end must be
large, and more than noise explains. Returns of single episodes are far from normal, so their noise is judged
by ranks, which no jackpot or disaster can sway. A running mean wanders slowly, so neighbouring points
understate its noise; it must also fall by more than it wanders. `benchmarks.verdicts` counts the mistakes.
"""

from __future__ import annotations

import math

import numpy as np

COLLAPSE_SHARE = 0.5  # of what the run had gained at its peak
_DEVIATIONS = 6  # one fewer where the peak is taken over a wider window
_MEMORY = 128  # points; trainers average over about 100 episodes


def collapse(name: str, values: np.ndarray) -> str | None:
    """A warning, where it did."""
    values = values[np.abs(values) < 1e150]
    if len(values) < 4:
        return None
    ranks = _ranks(values)
    is_rough = len(np.unique(values)) == 2 or is_jagged(values)  # as single episodes are
    window = min(max(len(values) // 10, 1), 8)
    while window <= max(len(values) // (4 if is_rough else 10), 1):
        smooth = _moving_mean(values, window)
        top = int(smooth.argmax())
        peak, final, start = float(smooth[top]), float(smooth[-1]), float(smooth[: top + 1].min())
        if peak - final > max(COLLAPSE_SHARE * (peak - start), 0.1 * abs(peak)):
            before = int(np.flatnonzero(values >= (peak + final) / 2).max(initial=0)) + 1
            fell = _ranks_fell(ranks, window, before, is_rough)
            if fell and (is_rough or _level_fell(smooth, window, start)):
                return f"{name} peaked at {peak:.5g} and collapsed to {final:.5g}"
        window *= 2
    return None


def is_jagged(values: np.ndarray) -> bool:
    """Whether neighbouring points are as unlike as single episodes are. A short curve can't show it."""
    if len(values) < 50:
        return False
    ranks = _ranks(values)
    # Independent points give 3, a running mean 2 and a steady trend 0.
    return bool(np.mean(np.diff(ranks, 2) ** 2) > 2.65 * np.mean(np.diff(ranks) ** 2))


def _ranks(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[places])


def _moving_mean(values: np.ndarray, window: int) -> np.ndarray:
    sums = np.cumsum(np.concatenate([[0], values]))
    return (sums[window:] - sums[:-window]) / window


def _ranks_fell(ranks: np.ndarray, window: int, before: int, is_rough: bool) -> bool:
    """`before` counts the points up to the fall, which is itself no noise."""
    calm = ranks[: max(min(before, len(ranks) - window), 2 * len(ranks) // 3, 3)]
    # The standard error of a window's mean, from second differences, which a steady trend leaves at 0.
    error = math.sqrt(np.mean(np.diff(calm, 2) ** 2) / 6 / window)
    # Among thousands of episodes some streak is lucky, so their peak is taken over more of them.
    peak = _moving_mean(ranks, min(4 * window, len(ranks) // 4) if is_rough else window).max()
    final = np.sort(ranks[-window:])[min((window + 1) // 4, 4) :].mean()  # a few disasters are no collapse
    return bool(peak - final > (_DEVIATIONS - is_rough) * error)


def _level_fell(smooth: np.ndarray, window: int, start: float) -> bool:
    """Whether the end lies far below a level that the curve held for longer than one jackpot lifts it."""
    tenth = max((len(smooth) + window - 1) // 10, 1)
    lags = [window << k for k in range(8) if not k or window << k <= min(tenth, _MEMORY)]
    bends = (smooth[2 * lag :] - 2 * smooth[lag:-lag] + smooth[: -2 * lag] for lag in lags)
    wander = max(float(np.median(np.abs(bend))) for bend in bends) / 1.65  # as a standard deviation
    held = float(np.sort(smooth)[-min(tenth, _MEMORY)])
    return held - float(smooth[-1]) > max(0.4 * (held - start), _DEVIATIONS * wander)

"""From a curve to the one number that a bound is compared with."""

from __future__ import annotations

import re
from typing import Literal

import numpy as np

Side = Literal["lower", "upper"]
REDUCERS = "best8, last, lastN (the mean of the last N), min or max"
EPISODE_WINDOW = 100  # as in Stable-Baselines3's ep_rew_mean
_SUFFIX = re.compile(r"(.+):(best8|min|max|last(?:[1-9][0-9]{0,8})?)", re.DOTALL)
_MEAN = re.compile(r"(.+):mean_over_(seeds|tasks)", re.DOTALL)


class NotFinite(ValueError):
    """The curve gives no number. The message completes a sentence that starts with its tag."""


def split_reducer(name: str) -> tuple[str, str | None]:
    """`Loss/value:last20` is the tag `Loss/value` and the reducer `last20`."""
    found = _SUFFIX.fullmatch(name)
    return (found[1], found[2]) if found else (name, None)


def split_mean(name: str) -> tuple[str, str | None]:
    """`reward:mean_over_seeds` is the mean of `reward` over `seeds`."""
    found = _MEAN.fullmatch(name)
    return (found[1], found[2]) if found else (name, None)


def default_reducer(name: str, side: Side) -> str:
    if name == "episode_length":
        return "max" if side == "lower" else "min"
    return "best8" if name == "reward" else "last"


def after_warm_up(values: np.ndarray) -> np.ndarray:
    """Without the NaN points that a trainer logs before its first episode ends."""
    return values[int(np.argmax(~np.isnan(values))) :]


def reduce(values: np.ndarray, reducer: str, larger_is_better: bool) -> tuple[float, str]:
    """Return the number, and in words how it was taken.

    A reducer that looks for the best points skips those that are not finite. One that vouches for
    all its points can't.
    """
    values = after_warm_up(values)
    finite = values[np.isfinite(values)]
    if not len(finite):
        raise NotFinite("has no finite point")
    if reducer == "best8":
        best = np.sort(finite)[-8:] if larger_is_better else np.sort(finite)[:8]
        if 1 < len(finite) <= 8:  # the untrained start is among the best, which surprises
            return mean(best), f"mean of all {len(best)} points, as best8 has no more (see :last)"
        return mean(best), f"mean of the {len(best)} {'largest' if larger_is_better else 'smallest'}"
    if reducer in ("min", "max"):
        if (reducer == "max") != larger_is_better and len(finite) < len(values):
            raise NotFinite(f"is NaN or infinite at {len(values) - len(finite)} of its points")
        return (float(finite.max()), "largest") if reducer == "max" else (float(finite.min()), "smallest")
    count = int(reducer.removeprefix("last") or 1)
    last = values[-count:]
    if not np.isfinite(last).all():
        raise NotFinite(f"is NaN or infinite within its last {count} points")
    return mean(last), "last" if count == 1 else f"mean of the last {len(last)}"


def best_stretch(values: np.ndarray, larger_is_better: bool) -> tuple[float, str]:
    """For a curve of single episodes, whose best few are luck: the best mean of 100 in a row."""
    values = after_warm_up(values)
    width = min(len(values), EPISODE_WINDOW)
    means = np.convolve(values / width, np.ones(width), "valid") * (1 if larger_is_better else -1)
    if not np.isfinite(means).any():
        raise NotFinite(f"has no {width} finite points in a row")
    start = int(np.where(np.isfinite(means), means, -np.inf).argmax())
    how = f"best mean of {width} episodes in a row" if width < len(values) else "mean of all episodes"
    return mean(values[start : start + width]), how


def held(values: np.ndarray, count: int, side: Side) -> tuple[float, str]:
    """The best level that `count` points in a row all reach."""
    sign = 1 if side == "lower" else -1
    worst = np.where(np.isfinite(values), sign * values, -np.inf)  # of the window that starts at each point
    width = 1
    while width < count and len(worst):
        shift = min(width, count - width)
        worst, width = np.minimum(worst[:-shift], worst[shift:]), width + shift
    level = float(worst.max(initial=-np.inf))
    if level == -np.inf:
        raise NotFinite(f"has no {count} finite points in a row (it has {len(values)} points)")
    return sign * level, f"held for {count} points"


def mean(values: np.ndarray) -> float:
    """Never outside the values' range, neither by rounding nor by overflow."""
    with np.errstate(over="ignore"):
        total = values.sum()
        average = total / len(values) if np.isfinite(total) else (values / len(values)).sum()
    return float(np.clip(average, values.min(), values.max()))

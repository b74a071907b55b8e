"""A test of a success rate, or of a mean within known limits, that stays valid however often it is looked at.

A gambler starts with 1 and bets, episode by episode, that the rate is above `rate`, at odds that are fair
if it equals `rate`. If the rate is no higher, the wealth is a nonnegative supermartingale, so by Ville's
inequality it ever reaches 1 / (1 - confidence) with a probability of at most 1 - confidence. The best stake
depends on the true rate, so the money is split evenly over many, as in Cover's universal portfolio.

The same game bounds the mean of values from 0 to 1, whatever their shape (Waudby-Smith and Ramdas,
"Estimating means of bounded random variables by betting", 2023). A stake s turns 1 into 1 - s + s x / mean,
which is never negative, and is at most 1 on average unless the true mean is higher. For a rate, x is 0 or 1.

It also holds for the mean over N slots that play different tasks, if it is looked at only after whole rounds.
A round multiplies the wealth by N independent factors. Their expectations average at most 1, so the product
of those is at most 1 too, as a geometric mean never exceeds the arithmetic one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

_STAKES = (np.arange(100) + 0.5) / 100  # the share of its wealth that each gambler bets
_LOG_LOSS = np.log1p(-_STAKES)


def shows_above(successes: int, failures: int, rate: float, confidence: float) -> bool:
    """Whether these outcomes show that the true rate is above `rate`."""
    if not 0 < rate < 1:
        return rate < 0 or (rate == 0 and successes > 0)
    log_wealth = successes * np.log1p(_STAKES * (1 - rate) / rate) + failures * _LOG_LOSS
    return _is_rich(log_wealth, confidence)


def _is_rich(log_wealth: np.ndarray, confidence: float) -> bool:
    most = float(log_wealth.max())
    return most + math.log(float(np.exp(log_wealth - most).mean())) >= -math.log(1 - confidence)


def anytime_lower_bound(successes: int, failures: int, confidence: float) -> float:
    """The highest rate that `shows_above` accepts."""
    return highest_shown(lambda rate: shows_above(successes, failures, rate, confidence))


def mean_lower_bound(values: Sequence[float], low: float, high: float, confidence: float) -> float:
    """The highest mean that independent values from `low` to `high` show."""
    shares, counts = np.unique((np.asarray(values) - low) / (high - low), return_counts=True)
    stakes = np.array_split(_STAKES, min(len(shares) // 10_000 + 1, len(_STAKES)))  # to bound the memory

    def is_shown(mean: float) -> bool:
        parts = [np.log1p(np.outer(some, shares / mean - 1)) @ counts for some in stakes]
        return _is_rich(np.concatenate(parts), confidence)

    return low + (high - low) * highest_shown(is_shown)


def highest_shown(is_shown: Callable[[float], bool]) -> float:
    shown, not_shown = 0.0, 1.0
    for _ in range(40):
        middle = (shown + not_shown) / 2
        if is_shown(middle):
            shown = middle
        else:
            not_shown = middle
    return shown


class RateTest:
    """Decides whether a rate is above or below `rate`. Each answer is wrong with a chance of 1 - confidence
    at most, and the first answer stands."""

    def __init__(self, rate: float, confidence: float) -> None:
        self.rate, self.confidence = rate, confidence
        self.successes = self.failures = 0
        self.above: bool | None = None

    def feed(self, outcomes: Sequence[bool], per_round: int = 1) -> bool | None:
        """Take whole rounds of outcomes until there is an answer; None while there is none."""
        for end in range(per_round, len(outcomes) + 1, per_round):
            if self.above is not None:
                break
            won = sum(outcomes[end - per_round : end])
            self.successes += won
            self.failures += per_round - won
            if shows_above(self.successes, self.failures, self.rate, self.confidence):
                self.above = True
            elif shows_above(self.failures, self.successes, 1 - self.rate, self.confidence):
                self.above = False
        return self.above

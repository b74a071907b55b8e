"""A test of a success rate that stays valid however often it is looked at.

A gambler starts with 1 and bets, episode by episode, that the rate is above `rate`, at odds that are fair
if it equals `rate`. If the rate is no higher, the wealth is a nonnegative supermartingale, so by Ville's
inequality it ever reaches 1 / (1 - confidence) with a probability of at most 1 - confidence. The best stake
depends on the true rate, so the money is split evenly over many, as in Cover's universal portfolio.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

_STAKES = (np.arange(100) + 0.5) / 100  # the share of its wealth that each gambler bets
_LOG_LOSS = np.log1p(-_STAKES)


def shows_above(successes: int, failures: int, rate: float, confidence: float) -> bool:
    """Whether these outcomes show that the true rate is above `rate`."""
    if not 0 < rate < 1:
        return rate < 0 or (rate == 0 and successes > 0)
    log_wealth = successes * np.log1p(_STAKES * (1 - rate) / rate) + failures * _LOG_LOSS
    most = float(log_wealth.max())
    return most + math.log(float(np.exp(log_wealth - most).mean())) >= -math.log(1 - confidence)


def anytime_lower_bound(successes: int, failures: int, confidence: float) -> float:
    """The highest rate that `shows_above` accepts."""
    shown, not_shown = 0.0, 1.0
    for _ in range(40):
        middle = (shown + not_shown) / 2
        if shows_above(successes, failures, middle, confidence):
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

    def feed(self, outcomes: Iterable[bool]) -> bool | None:
        """Take outcomes until there is an answer; None while there is none."""
        for success in outcomes:
            if self.above is not None:
                break
            self.successes += success
            self.failures += not success
            if shows_above(self.successes, self.failures, self.rate, self.confidence):
                self.above = True
            elif shows_above(self.failures, self.successes, 1 - self.rate, self.confidence):
                self.above = False
        return self.above

"""Which of several policies is best, from blocks of one episode each, however often one looks.

Take two policies. In block t their results, each from 0 to 1, differ by d_t. Let m_t be the mean of d_t given
all earlier blocks. It may change from block to block in any way: light, wear, a tired operator.

A gambler with the stake s in (0, 1) multiplies their wealth by 1 + s d_t. Divided by the product of the
1 + s m_t, that wealth is a nonnegative martingale that starts at 1, and so is the average of it over many
stakes. By Ville's inequality the average ever reaches 1 / risk with a probability of at most `risk`.

A geometric mean never exceeds the arithmetic one. So if m_1 ... m_n average at most `bound`, that product is
at most (1 + s bound)^n, and the wealth divided by this power is no more than the martingale. Its reaching
1 / risk therefore shows that the difference, averaged over the blocks played, is above `bound`. One event
covers every n and every bound, so a winner, a margin and an interval all spend the same risk.

K policies make K (K - 1) such games, one for each ordered pair, and each gets an equal share of the risk
(Bonferroni). Dropping a policy only ends its games early, which Ville's inequality allows.

A result that is not known counts against its policy in each game, as 0 for it and as 1 for its rival. That
can only lower the wealth, so leaving an episode without a verdict helps nobody.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rollwright.evidence.intervals import Interval
from rollwright.evidence.sequential import highest_shown

# Evenly spread, since the best stake is the unknown mean of d over the mean of its square. That is above 1
# where results vary little, as scores do, so the highest stake stands for all of those too.
_STAKES = np.array([*((np.arange(20) + 0.5) / 20), 0.01, 0.995])
_SHARES = np.array([*[0.85 / 20] * 20, 0.02, 0.13])
_TRIES, _AT_ONCE = 400, 64


class Tournament:
    """The games between all pairs of K policies. Arrays have a first axis of `tries`, for simulations."""

    def __init__(self, policies: int, confidence: float, margin: float, tries: int = 1) -> None:
        self.risk = (1 - confidence) / (policies * (policies - 1))
        """Of each game."""
        self._margin = margin
        self._log_wealth = np.zeros((tries, policies, policies, len(_STAKES)))
        self.blocks = np.zeros((tries, policies, policies), int)
        """How many each pair has played together."""
        self.playing = np.ones((tries, policies), bool)
        self.over = np.zeros(tries, bool)
        """Whether one policy is left, or all that are left lie within the margin of each other."""

    def add(self, results: np.ndarray) -> None:
        """Take a block: (tries, K) from 0 to 1, and NaN where unknown. Those that are out are ignored."""
        met = self._pairs() & ~self.over[:, None, None]
        tries, one, other = met.nonzero()
        self._log_wealth[met] += _log_growth(results[tries, one], results[tries, other])
        self.blocks += met

    def judge(self) -> None:
        """Drop each policy that another has beaten, and see whether it is over.

        One always stays: nobody beats a rival with a higher sum of results.
        """
        self.playing &= ~self._shown_above(0.0).any(axis=1)
        self.over |= (self._shown_above(-self._margin) == self._pairs()).all(axis=(1, 2))

    def _pairs(self) -> np.ndarray:
        distinct = ~np.eye(self.playing.shape[1], dtype=bool)
        return self.playing[:, :, None] & self.playing[:, None, :] & distinct

    def _shown_above(self, bound: float) -> np.ndarray:
        shown = self._pairs() & ~self.over[:, None, None]
        shown[shown.copy()] = _is_rich(self._log_wealth[shown], self.blocks[shown], bound, self.risk)
        return shown


def paired_interval(one: np.ndarray, other: np.ndarray, risk: float) -> Interval:
    """Of `one` minus `other`, averaged over their blocks. Each end is ever wrong with a chance of `risk`."""
    return _lower_bound(one, other, risk), -_lower_bound(other, one, risk)


def _lower_bound(one: np.ndarray, other: np.ndarray, risk: float) -> float:
    log_wealth, blocks = _log_growth(one, other).sum(axis=0), np.array(len(one))
    return 2 * highest_shown(lambda share: bool(_is_rich(log_wealth, blocks, 2 * share - 1, risk))) - 1


def _log_growth(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of the bets on `one`, along a new last axis."""
    differences = np.nan_to_num(one, nan=0.0) - np.nan_to_num(other, nan=1.0)
    return np.log1p(differences[..., None] * _STAKES)


def _is_rich(log_wealth: np.ndarray, blocks: np.ndarray, bound: float, risk: float) -> np.ndarray:
    """The last axis of `log_wealth` is that of the stakes."""
    discounted = log_wealth - blocks[..., None] * np.log1p(_STAKES * bound) if bound else log_wealth
    return np.exp(discounted.clip(-100, 100)) @ _SHARES >= 1 / risk


@dataclass(frozen=True)
class BlocksNeeded:
    mean: int
    nine_in_ten: int


def blocks_needed(difference: float, policies: int, confidence: float) -> BlocksNeeded:
    """To find that a success rate is `difference` above another, by a seeded simulation.

    It takes the hardest case: rates on both sides of 50%, and scenes that are all equally hard.
    """
    random, risk = np.random.default_rng(0), Tournament(policies, confidence, 0).risk
    growth = np.log1p(np.outer([-1, 0, 1], _STAKES))
    log_wealth, played, ends = np.zeros((_TRIES, 1, len(_STAKES))), 0, list[int]()
    while len(log_wealth):
        shape = len(log_wealth), _AT_ONCE
        better, worse = (random.random(shape) < (1 + sign * difference) / 2 for sign in (1, -1))
        paths = log_wealth + growth[1 + better - worse].cumsum(axis=1)
        rich = _is_rich(paths, np.zeros(()), 0.0, risk)
        found = rich.any(axis=1)
        ends += (played + 1 + rich[found].argmax(axis=1)).tolist()
        log_wealth, played = paths[~found, -1:], played + _AT_ONCE
    return BlocksNeeded(round(sum(ends) / _TRIES), sorted(ends)[math.ceil(0.9 * _TRIES) - 1])

"""Testing a rate again, with more episodes, after an exact test of the first few.

The exact test passes a rate that is not above `rate` with a chance of at most 1 - confidence. Successes are
whole numbers, so the chance is in fact lower, and some risk is left. Every later look uses the betting test
of `sequential.py` at just that risk, which covers any number of looks. So the chance that any look passes is
at most the sum of the two, which is 1 - confidence.
"""

from __future__ import annotations

import numpy as np


def risk_left(episodes: int, rate: float, confidence: float) -> float:
    """What Clopper and Pearson's test of so many episodes does not spend of 1 - confidence."""
    from scipy.special import bdtrc

    risk = 1 - confidence
    tails = bdtrc(np.arange(episodes), episodes, rate)  # of 1, 2... successes or more
    return risk - float(tails[tails <= risk].max(initial=0))

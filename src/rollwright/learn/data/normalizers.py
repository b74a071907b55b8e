"""A normaliser's statistics, from a dataset's rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from rollwright.connectors.moments import Moments
from rollwright.connectors.normalize import Normalize, RunningScale
from rollwright.data.trees import Tree

_SETTLED = 10**15  # the count of rows to claim, so that later training can't move what the weights rely on
_LEAST_SHARE = 0.02  # of the median deviation


def settle(normalizer: Normalize, blocks: Iterable[Tree]) -> None:
    """Give it the statistics of these rows for good."""
    totals = {index: Moments.empty(normalizer.layout.spaces[index].shape) for index in normalizer.scales}
    for block in blocks:
        leaves = normalizer.layout.flatten(block)
        totals = {index: total + Moments.of(leaves[index]) for index, total in totals.items()}
    fix_statistics(normalizer, totals)


def fix_statistics(
    normalizer: Normalize, totals: Mapping[int, Moments], least_share: float = _LEAST_SHARE
) -> None:
    """`totals` are by leaf."""
    for index, total in totals.items():
        normalizer.scales[index] = RunningScale(
            Moments(_SETTLED, total.mean, deviation(total, least_share) ** 2)
        )


def deviation(moments: Moments, least_share: float = _LEAST_SHARE) -> np.ndarray:
    """What hardly varied in the rows may well vary in a run, and must not be blown up then."""
    spread = np.sqrt(moments.variance)
    varies = spread > 1e-6 * np.abs(moments.mean)
    if not varies.any():
        return np.ones_like(spread)
    typical = np.median(spread[varies])
    return np.where(varies, np.maximum(spread, least_share * typical), typical)

import math

import numpy as np
import pytest
from scipy import stats

from rollwright.evidence.differences import (
    Newcombe,
    PairedRates,
    Sample,
    Student,
    Welch,
    interquartile_mean_of,
    mean_of,
)
from rollwright.evidence.intervals import exact_lower_bound, mean_interval, wilson_interval


def rate(successes, n):
    return Sample(successes / n, 0.0, n)


def test_wilson_gives_the_published_interval():
    assert wilson_interval(9, 10) == pytest.approx((0.596, 0.982), abs=5e-4)


def test_wilson_reaches_exactly_zero_and_one():
    assert wilson_interval(0, 7)[0] == 0
    assert wilson_interval(7, 7)[1] == 1
    assert wilson_interval(0, 0) is None


def test_more_successes_than_trials_are_refused():
    with pytest.raises(ValueError, match="3 successes"):
        wilson_interval(3, 2)


@pytest.mark.parametrize(
    ("candidate", "baseline", "expected"),
    [((56, 70), (48, 80), (0.0524, 0.3339)), ((9, 10), (3, 10), (0.1705, 0.8090))],
)
def test_newcombe_gives_the_published_intervals(candidate, baseline, expected):
    assert Newcombe(rate(*baseline), rate(*candidate)).interval(0.95) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize("values", [[], [1.0], [1.0, math.nan], [1.0, math.inf], [1e308, -1e308]])
def test_a_mean_without_two_usable_values_has_no_interval(values):
    assert mean_interval(values) is None


def test_student_intervals_agree_with_scipy():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=9), rng.normal(1, 3, size=9)
    assert mean_interval(old, 0.9) == pytest.approx(tuple(stats.ttest_1samp(old, 0).confidence_interval(0.9)))
    paired = stats.ttest_rel(new, old).confidence_interval()
    assert Student(mean_of(new - old)).interval(0.95) == pytest.approx(tuple(paired))
    welch = stats.ttest_ind(new[:5], old, equal_var=False).confidence_interval()
    assert Welch(mean_of(old), mean_of(new[:5])).interval(0.95) == pytest.approx(tuple(welch))


def test_the_exact_bound_agrees_with_scipy():
    expected = stats.binomtest(27, 30, alternative="greater").proportion_ci(0.95).low
    assert exact_lower_bound(27, 30, 0.95) == pytest.approx(expected)
    assert exact_lower_bound(0, 30, 0.95) == 0


def test_paired_rates_stay_uncertain_when_no_pair_differs():
    low, high = PairedRates(0, 0, 10).interval(0.95)
    assert low == -high < -0.2


@pytest.mark.parametrize("n", range(1, 13))
def test_the_interquartile_mean_agrees_with_scipy(n):
    values = np.random.default_rng(n).exponential(size=n)
    assert interquartile_mean_of(values).centre == pytest.approx(stats.trim_mean(values, 0.25))


def test_a_collapsed_seed_leaves_the_centre_and_widens_the_spread():
    sample = interquartile_mean_of(np.array([500.0, 500, 500, 500, 0]))
    assert sample.centre == 500
    assert math.sqrt(sample.variance / sample.n) > 100

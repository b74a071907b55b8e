import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rollwright.report.thinning import across, thin

CURVES = st.lists(st.tuples(st.integers(0, 10**9), st.floats(-1e9, 1e9)), min_size=1, max_size=60)


def band(curve, points):
    steps, values = zip(*curve, strict=True)
    return thin(np.array(steps), np.array(values), points)


@given(st.lists(CURVES, min_size=1, max_size=4), st.integers(1, 30))
def test_the_extremes_of_any_seeds_survive(seeds, points):
    merged = across([band(curve, points) for curve in seeds], points)
    values = [value for curve in seeds for _, value in curve]
    assert len(merged.steps) <= points
    assert np.allclose([merged.low.min(), merged.high.max()], [min(values), max(values)])
    drawn = ~np.isnan(merged.middle)
    assert drawn.any()
    assert (merged.low <= merged.middle + 1e-3)[drawn].all()
    assert (merged.middle <= merged.high + 1e-3)[drawn].all()


def test_a_spike_stays_where_it_was():
    values = np.zeros(100_000)
    values[61_803] = 7
    seeds = [thin(np.arange(100_000) + shift, curve, 200) for shift, curve in ((0, values), (3, 0 * values))]
    merged = across(seeds, 200)
    assert merged.high.max() == 7
    assert abs(merged.steps[merged.high.argmax()] - 61_803) <= 500


def test_a_short_curve_is_kept_whole_and_has_no_band():
    assert band([(0, 1.5), (10, 2.5)], 600).to_json() == {"x": [0, 10], "y": [1.5, 2.5]}


def test_the_mean_does_not_jump_to_the_seed_that_starts_first_or_ends_last():
    good, poor = band([(5, 500), (10, 500)], 9), band([(0, 20), (10, 20), (11, 20)], 9)
    drawn = across([good, good, good, poor], 9).to_json()
    assert (drawn["x"], drawn["y"]) == ([0, 5, 10, 11], [None, 380, 380, None])
    assert drawn["low"] == [20] * 4


def test_a_seed_that_died_at_once_leaves_the_mean_of_the_others():
    seeds = [band([(0, level), (100, level)], 9) for level in (4, 6)] + [band([(0, 0), (1, 0)], 9)]
    assert across(seeds, 9).middle.tolist() == [5, 5, 5]

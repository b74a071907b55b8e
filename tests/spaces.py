"""Hypothesis strategies for nested Gymnasium spaces."""

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

from rollwright.data.trees import named_leaves

shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
leaf_spaces = st.one_of(
    st.builds(
        lambda shape, dtype: spaces.Box(-2, 3, shape, dtype),
        shapes,
        st.sampled_from([np.float32, np.float64]),
    ),
    st.builds(lambda shape: spaces.Box(0, 9, shape, np.int32), shapes),
    st.builds(lambda n, start: spaces.Discrete(n, start=start), st.integers(1, 4), st.integers(-2, 2)),
    st.builds(
        lambda sizes, start: spaces.MultiDiscrete(sizes, start=[start] * len(sizes)),
        st.lists(st.integers(1, 4), min_size=1, max_size=3),
        st.integers(-1, 1),
    ),
    st.just(spaces.MultiDiscrete([[2, 3], [4, 2]])),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, [2, 2]])),
)
nested_spaces = st.recursive(
    leaf_spaces,
    lambda parts: st.one_of(
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple),
        st.dictionaries(st.sampled_from("zyabc"), parts, min_size=1, max_size=3).map(
            lambda unsorted: spaces.Dict(list(unsorted.items()))
        ),
    ),
    max_leaves=5,
)


def samples(space, count, seed=0):
    space.seed(seed)
    return [space.sample() for _ in range(count)]


def assert_trees_equal(actual, expected):
    actual, expected = dict(named_leaves(actual)), dict(named_leaves(expected))
    assert actual.keys() == expected.keys()
    for path, leaf in expected.items():
        np.testing.assert_array_equal(actual[path], leaf, err_msg=path)
        assert np.shape(actual[path]) == np.shape(leaf), path

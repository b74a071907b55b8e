import json
from collections import OrderedDict

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given

from rollwright.data.layout import Layout
from rollwright.data.space_json import space_from_json, space_to_json
from rollwright.errors import UsageError
from tests.spaces import assert_trees_equal, nested_spaces, samples

SPACE = spaces.Dict(arm=spaces.Tuple([spaces.Box(-1, 1, (3,)), spaces.Discrete(2)]))


@given(nested_spaces)
def test_rows_survive_stacking_and_splitting(space):
    layout, rows = Layout(space, "observation"), samples(space, 3)
    for back, row in zip(layout.split(layout.stack(rows)), rows, strict=True):
        assert_trees_equal(back, row)


@given(nested_spaces)
def test_a_space_survives_strict_json(space):
    assert space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False))) == space


def test_infinite_and_mixed_bounds_survive_strict_json():
    space = spaces.Box(np.float32([-np.inf, 0.1]), np.float32([np.inf, np.inf]))
    assert space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False))) == space


def test_lists_and_other_mappings_stand_for_tuples_and_dicts():
    stacked = Layout(SPACE, "action").stack([OrderedDict(arm=[[0, 0.5, 1], True])])
    assert_trees_equal(stacked, {"arm": ([[0, 0.5, 1]], [1])})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"arm": (np.zeros(1), 0)}, r"action 'arm/0' has shape \(1,\), expected \(3,\)"),
        ({"arm": (np.zeros(3), 0.7)}, "action 'arm/1' holds 0.7, which is no int64"),
        ({"arm": (np.zeros(3), np.nan)}, "action 'arm/1' holds nan"),
        ({"arm": (np.zeros(3), None)}, "action 'arm/1' holds None"),
        ({"arm": (np.zeros(3),)}, "action 'arm' is not a tuple of 2"),
        ({"leg": 1}, r"action has keys \['leg'\]"),
    ],
)
def test_a_row_that_does_not_fit_names_its_leaf(row, message):
    with pytest.raises(ValueError, match=message):
        Layout(SPACE, "action").stack([row])


def test_an_unsupported_space_is_named():
    with pytest.raises(UsageError, match="observation 'note' is a Text space"):
        Layout(spaces.Dict(note=spaces.Text(5)), "observation")

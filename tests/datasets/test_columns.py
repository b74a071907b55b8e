import numpy as np
import pytest
from gymnasium import spaces

from rollwright.data.layout import Layout, repeat_space
from rollwright.data.trees import named_leaves
from rollwright.datasets.columns import ActionColumn, ObservationColumns, tick_space
from rollwright.errors import UsageError

VECTOR = spaces.Box(-1, 1, (3,), np.float32)
NESTED = spaces.Dict(
    gripper=spaces.Discrete(3, start=-1),
    arm=spaces.Box(-1, 1, (2, 2), np.float32),
    lamps=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 5])]),
)


def picture(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def rows_of(space):
    space.seed(0)
    return Layout(space, "value").stack([space.sample() for _ in range(4)])


def assert_same(tree, other):
    np.testing.assert_equal(dict(named_leaves(tree)), dict(named_leaves(other)))
    assert {p: leaf.dtype for p, leaf in named_leaves(tree)} == {p: v.dtype for p, v in named_leaves(other)}


@pytest.mark.parametrize(
    ("space", "names"),
    [
        (VECTOR, ["observation.state"]),
        (spaces.Discrete(4), ["observation.state"]),
        (picture(8, 10, 3), ["observation.images.camera"]),
        (spaces.Dict(position=VECTOR, state=VECTOR), ["observation.position", "observation.state"]),
        (
            spaces.Dict(position=VECTOR, images=spaces.Dict(wrist=picture(8, 10, 3))),
            ["observation.images.wrist", "observation.state"],
        ),
        (spaces.Dict({"a": spaces.Dict(b=VECTOR), "a.b": VECTOR}), ["observation.a.b", "observation.a.b_"]),
        (
            spaces.Dict(grey=picture(8, 10), planes=picture(3, 8, 10), stack=picture(4, 8, 10)),
            ["observation.images.grey", "observation.images.planes", "observation.stack"],
        ),
        (spaces.Tuple([VECTOR, spaces.Box(0, 1, (0,))]), ["observation.0"]),
    ],
)
def test_an_observation_comes_back_from_its_columns(space, names):
    mapping, rows = ObservationColumns(space), rows_of(space)
    columns = mapping.to_columns(rows)
    assert list(columns) == list(mapping.features()) == names
    assert all(columns[name].shape == (4, 8, 10, 3) for name in names if "images" in name)
    leaves = dict(zip(mapping.layout.paths, mapping.layout.flatten(rows), strict=True))
    for path, name in mapping.names.items():
        assert_same(mapping.leaf(path, columns[name]), leaves[path])


@pytest.mark.parametrize("space", [VECTOR, spaces.Discrete(3), spaces.Box(0, 1, ()), NESTED])
def test_an_action_comes_back_from_its_vector(space):
    mapping, rows = ActionColumn(space), rows_of(space)
    assert mapping.to_column(rows).shape == (4, mapping.size)
    assert_same(mapping.from_column(mapping.to_column(rows)), rows)
    assert tick_space(repeat_space(space, 5), 5) == space


def test_the_parts_of_a_nested_action_are_named():
    assert ActionColumn(NESTED).feature()["names"][3:6] == ["arm/3", "gripper", "lamps/0/0"]


def test_what_a_dataset_lacks_is_put_in_words():
    space = spaces.Dict(state=VECTOR, goal=VECTOR)
    features = {"observation.state": {"shape": [2]}, "observation.goals": {"shape": [3]}}
    goal, state = ObservationColumns(space).misfits(features)
    assert "did you mean 'observation.goals'" in goal
    assert "has shape [2]" in state
    assert ObservationColumns(space, {"goal": "observation.goals"}).misfits(features) == [state]
    with pytest.raises(UsageError, match="no leaf 'gaol'"):
        ObservationColumns(space, {"gaol": "x"})

import numpy as np
import pytest

from rollwright.learn.sac.points import MOST_ENTRIES, MOST_PAIRS, find_offsets, repeated_entries
from rollwright.learn.sac.selection import Selection


def offsets_of(inputs, actions):
    return find_offsets(inputs, actions, repeated_entries(inputs, []))


def test_the_layer_comes_to_rely_on_the_offset_alone_where_a_dozen_scenes_fit_much_else():
    random = np.random.default_rng(0)
    things = np.repeat(random.uniform(-0.2, 0.2, (12, 9)), 20, 0)
    states = np.concatenate([things[:, 3:6] + random.uniform(-0.05, 0.05, (240, 3)), things], 1)
    deviation, wanted = states.std(0), 10 * (things[:, 3:6] - states[:, :3])
    inputs = np.float32((states - states.mean(0)) / deviation)
    selection = Selection.of_inputs(states, 0, np.zeros(12, bool), random.uniform(-0.3, 0.3, (12, 3)), 1e-2)
    selection.rescale(deviation)
    for _ in range(2500):
        error = inputs @ selection.weight(averaged=False) - (wanted - wanted.mean(0))
        selection.descend(inputs.T @ error / len(error), 0.05)
    weight, offset = selection.weight(averaged=True) / deviation[:, None], np.eye(12, 3, -6) - np.eye(12, 3)
    assert 8 < weight[6, 0] < 10  # the lasso shrinks it a little
    np.testing.assert_allclose(weight, weight[6, 0] * offset, atol=0.5)


@pytest.mark.parametrize("newest_first", [True, False])
def test_an_earlier_frame_and_entries_that_never_change_are_no_points(newest_first):
    path = np.random.default_rng(0).normal(size=(3002, 6)).cumsum(0)
    frames = [path[1:], np.zeros((3001, 3)), path[:-1]]
    states = np.concatenate(frames if newest_first else frames[::-1], 1)
    repeated = repeated_entries(states[1:], [states[:-1]])
    assert repeated[:: 1 if newest_first else -1].tolist() == [False] * 9 + [True] * 6
    offsets = find_offsets(states, 0, repeated)
    pairs = {(0, 3), (0, 4), (1, 4)} if newest_first else {(8, 11), (8, 12), (9, 12)}
    assert set(zip(offsets.first[::3], offsets.second[::3], strict=True)) == pairs


def test_a_thing_that_is_carried_is_no_copy_of_the_hand():
    hand = np.random.default_rng(0).normal(size=(3001, 3)).cumsum(0)
    states = np.concatenate([hand, hand + 3 * (np.arange(3001) < 300)[:, None], hand], 1)
    assert repeated_entries(states[1:], [states[:-1]]).tolist() == [False] * 6 + [True] * 3


def test_a_long_state_has_few_offsets_or_none():
    states = np.random.default_rng(0).normal(size=(100, MOST_ENTRIES + 1))
    assert len(offsets_of(states[:, :30], 0).scale) == 3 * MOST_PAIRS
    assert len(offsets_of(states, 0).scale) == len(offsets_of(0 * states[:, :9], 0).scale) == 0


def test_a_frozen_policys_target_is_set_against_its_joints_position():
    random = np.random.default_rng(0)
    joints = random.normal(size=(200, 2))
    actions = [joints[:, ::-1] + random.normal(0, 0.1, (200, 2)), random.normal(size=(200, 1))]
    offsets = offsets_of(np.concatenate([joints, *actions], 1), 3)
    assert (offsets.first.tolist(), offsets.second.tolist()) == ([2, 3], [1, 0])


def test_an_offset_is_scaled_down_once_it_varies_more_than_in_the_demonstrations():
    states = np.random.default_rng(0).normal(size=(500, 6))
    offsets, toppled = offsets_of(states, 0), states * [1, 1, 1, 1, 1, 30]
    assert (offsets.widened(0.1 * states).scale == offsets.scale).all()
    np.testing.assert_allclose((toppled @ offsets.widened(toppled).matrix(np.ones(6))).std(0), 1, rtol=1e-5)

"""A leader that stands elsewhere than its follower. Joint 0 turns from -90 to 90, and 1 is a gripper."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollwright.robot.drivers.lerobot.clutch import Clutch

LOW, HIGH = np.array([-90.0, 0]), np.array([90.0, 100])
leaders = st.tuples(st.floats(-150, 150), st.floats(-10, 110))
followers = st.tuples(st.floats(-90, 90), st.floats(0, 100))


def follow(target, *poses):
    """The targets for each pose of the leader. The clutch engages at the first."""
    poses = np.array(poses, float)
    clutch = Clutch(poses[0], np.array(target, float), LOW, HIGH, np.array([False, True]))
    return np.array([clutch.follow(pose) for pose in poses])


@given(followers, st.lists(leaders, min_size=1, max_size=12))
def test_the_follower_moves_only_with_the_leader_the_same_way_and_within_its_limits(target, poses):
    targets = follow(target, *poses)
    assert targets[0] == pytest.approx(target, abs=1e-9)
    assert (targets >= LOW).all() and (targets <= HIGH).all()
    moves, led = np.diff(targets, axis=0), np.diff(poses, axis=0)
    assert (np.abs(moves) <= np.abs(led) * [1, 3] + 1e-9).all()
    assert (moves * np.sign(led) >= -1e-9).all()


def test_a_joint_at_its_limit_waits_for_the_leader_and_is_then_in_line():
    targets = follow([60, 0], [0, 0], [10, 0], [50, 0], [40, 0], [120, 0], [100, 0], [-90, 0])
    assert targets[:, 0].tolist() == [60, 70, 90, 80, 90, 90, -90]


@pytest.mark.parametrize(("follower", "leader"), [(60, 30), (30, 60), (10, 60), (80, 40)])
@pytest.mark.parametrize("end", [0, 100])
def test_a_gripper_can_close_and_open_fully_and_is_then_in_line(follower, leader, end):
    assert follow([0, follower], [0, leader], [0, end], [0, 45])[:, 1] == pytest.approx([follower, end, 45])


def test_a_trembling_hand_loosens_no_grip():
    trembling = [[0, 90 + 0.1 * (tick % 2)] for tick in range(1000)]
    assert np.abs(follow([0, 5], *trembling)[:, 1] - 5).max() <= 0.3 + 1e-9

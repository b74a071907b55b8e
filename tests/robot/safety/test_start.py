"""`start`: a raised pose, reached and left as home is."""

import numpy as np
import pytest

from rollwright.robot.operator.screen import prompt_lines
from tests.robot.logged_arm import STEP

RAISED = {"start": [0.6, 0.3, None], "park_path": [[None, 0.9, None], [0, None, None]]}


def corners(targets):
    """Where a way of straight lines turns, and its ends."""
    way = np.array(targets)[:, :2]
    steps = np.diff(way, axis=0)
    heading = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    turns = np.abs(np.diff(heading, axis=0)).max(axis=1) > 0.3
    return way[[True, *turns, True]].round(3).tolist()


def test_an_episode_begins_at_start_by_way_of_home_and_the_park_path_and_leaves_the_same_way(harness):
    h = harness(**RAISED)
    h.pose[0] = -0.4
    h.start()
    up = len(h.targets)
    assert corners(h.targets) == [[-0.4, 0], [-0.4, 0.9], [0, 0.9], [0, 0], [0, 0.9], [0.6, 0.9], [0.6, 0.3]]
    h.machine.leave(h.now, "a")
    h.wait(2)
    assert corners(h.targets[up - 1 :]) == [[0.6, 0.3], [0.6, 0.9], [0, 0.9], [0, 0]] and h.is_parked()
    assert np.abs(np.diff(h.targets, axis=0)[:, :2]).max() <= STEP / 2


def test_the_operator_is_shown_the_way_to_start_and_asked_before_it_is_left(harness):
    h = harness(approve="first", **RAISED).connect()
    h.reset()
    assert h.stands_still()
    shown = " ".join(" ".join(prompt_lines(h.snapshot.prompt, h.snapshot)).split())
    assert "elbow 0.000 0.300 +0.300 +0.900" in shown and "move to the start pose?" in shown
    h.answer()
    h.submit(2)
    h.decide(False)
    h.answer()
    h.reset()
    assert h.stands_still() and h.snapshot.prompt.kind == "park"


def test_an_arm_that_does_not_reach_start_holds_and_no_episode_begins(harness):
    h = harness(start=[0.2, 0, None]).connect()
    h.blocked = True
    h.reset()
    assert "did not reach start: shoulder is at 0" in str(h.answer()) and h.torque


def test_a_stop_on_the_way_up_holds(harness):
    h = harness(**RAISED).connect()
    h.reset()
    h.wait(0.3)
    h.machine.stop(h.now, "me")
    assert h.stands_still() and h.torque and h.answer().code == "halted"


def test_the_park_key_takes_a_limp_arm_home_and_not_to_start(harness):
    h = harness(start=[0.6, 0, None])
    h.pose[0] = 0.3
    h.tick()
    h.mark("asked")
    h.machine.park(h.now)
    h.wait(2)
    assert h.is_parked() and np.max(h.targets) == pytest.approx(0.3)


def test_start_may_set_a_gripper(harness):
    assert harness(start=[0.2, 0, 0.5]).start().target.tolist() == pytest.approx([0.2, 0, 0.5])

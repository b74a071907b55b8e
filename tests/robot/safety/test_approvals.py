"""An approval holds only for the pose that it showed."""

import pytest

from rollwright.robot.safety.states import State


def ask(h, kind):
    if kind == "start":
        h.connect().reset()
    elif kind == "chunk":
        h.start().submit(5)
    else:
        h.start().run(6)
        h.machine.stop(h.now, "me")
        h.machine.release(h.now, "me")
        h.reset()
    h.tick()
    assert h.snapshot.prompt.kind == kind
    return h.snapshot.prompt


@pytest.mark.parametrize("kind", ["start", "chunk", "park"])
@pytest.mark.parametrize("enter", ["just before", "just after", "a tick after"])
def test_an_arm_moved_by_hand_is_asked_about_again_with_its_new_pose(harness, kind, enter):
    h = harness(approve="first")
    old = ask(h, kind)
    if enter == "just before":
        h.decide(True)
    h.push()
    if enter == "a tick after":
        h.tick()
    h.machine.decide(h.now, old.number, True)
    assert h.stands_still(0.5) and h.snapshot.prompt is None
    assert h.stands_still(1)
    new = h.snapshot.prompt
    assert (new.kind, new.chunk, new.start[0]) == (kind, old.chunk, h.pose[0])
    assert ["shoulder has moved" in note["message"] for note in h.said("warning")] == [True]
    assert len(h.answer().executed) == (5 if kind == "chunk" else 0)


def test_nothing_is_asked_for_as_long_as_the_arm_keeps_moving(harness):
    h = harness(approve="first")
    ask(h, "start")
    for _ in range(10):
        h.push()
        h.wait(0.5)
        assert h.snapshot.prompt is None
    assert len(h.said("warning")) == 1


@pytest.mark.parametrize("asked", [True, False])
def test_an_arm_that_moves_while_the_scene_is_set_is_not_powered_and_the_scene_is_set_once(harness, asked):
    h = harness(approve="first", wait_for_scene=asked).start(duration_s=0.1)
    h.run(20)
    h.wait(1)
    h.reset()
    while (command := h.begin()) is None:
        h.decide(True)
    assert command.scene is not None
    h.push()
    h.finish(command)
    assert h.stands_still() and not h.torque
    h.decide(True)
    while h.snapshot.state is not State.RUNNING:
        command = h.begin()
        assert command is None or command.scene is None
        h.finish(command)


def test_a_simulators_reset_may_move_its_arm(harness):
    h = harness(approve="first", hardware=False)
    ask(h, "start")
    h.decide(True)
    command = h.begin()
    h.pose[0] = 0.5
    h.finish(command)
    assert h.answer(approve=False).episode == 1


def test_noise_a_gripper_and_an_arm_that_catches_up_with_its_target_withdraw_nothing(harness):
    h = harness(approve="every").start()
    h.blocked = True
    h.run(2)
    h.submit(2)
    prompt = h.snapshot.prompt
    for share in (0.3, 0.7, 1):
        h.pose = h.target * share + [0.04, -0.04, 50]
        h.wait(0.1)
    assert h.snapshot.prompt is prompt

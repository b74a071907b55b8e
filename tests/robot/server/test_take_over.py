"""A hand on a real server. The rig's judge reads the driver's log after each test."""

import numpy as np
import pytest

from rollwright.errors import UsageError
from tests.robot.logged_arm import STEP
from tests.robot.logged_hand import LOSSES, Grip, teleop
from tests.robot.rig import SIMULATOR, exchange
from tests.robot.servers import wait_until


def in_lockstep(rig, **script):
    return rig.serve(driver=SIMULATOR, realtime=False, teleop=teleop(rig.folder, "Script", **script))


def heard(rig):
    return (rig.folder / "script.txt").read_text().splitlines()


def test_a_step_ends_when_the_hand_lets_go_or_after_as_many_ticks_as_it_had_rows(rig):
    env = in_lockstep(rig, first=2, last=5).running(raised=False)
    env.request_ticks()
    chunks = [rig.rows(4) for _ in range(3)]
    infos = [env.step_chunk(chunk)[4] for chunk in chunks]
    assert [info["intervention"].tolist() for info in infos] == [[0, 0, 1, 1], [1, 1], [0, 0, 0, 0]]
    assert [tag for tag in rig.tags() if tag % 1 == 0] == [1, 2, 9, 10, 11, 12]
    assert heard(rig)[1:10] == ["reset", "engage False", *(f"read {tag}" for tag in range(1, 8))]
    ticks = infos[1]["ticks"]
    assert np.array_equal(ticks.proposed, chunks[1][:2]) and ticks.intervention.all()
    assert np.allclose(ticks.executed[:, 0], ticks.observations["joints"][:, 0] - 0.0625)
    wait_until(lambda: [line["event"] for line in rig.audit("take_over", "hand_back")][1:] == ["hand_back"])


def test_a_hand_that_acts_alone_in_lockstep_repeats_exactly_and_no_sent_row_runs(rig):
    slot = in_lockstep(rig, last=4).slot(chunk=4, episode_duration_s=0.16)
    slot.hand_over()
    slot.request_ticks()
    played = []
    for _ in range(2):
        slot.reset(np.array([True]))
        steps = []
        for _ in range(2):
            slot.send(np.full((1, 4, 3), 1e9, np.float32))
            steps.append(slot.receive())
        assert [bool(step.truncated[0]) for step in steps] == [False, True]
        ticks = [step.infos[0]["ticks"] for step in steps]
        assert all(one.intervention.all() and np.isnan(one.proposed).all() for one in ticks)
        played.append(np.concatenate([one.executed[:, 0] for one in ticks]).tolist())
    assert played == [[-0.0625 * min(tick, 5) for tick in range(1, 9)]] * 2
    slot.close()
    rig.server.signal(15)
    rig.server.wait()
    assert heard(rig)[-2:] == ["engage False", "close"]
    assert set(heard(rig)) == {"reset", "engage True", "read None", "engage False", "close"}


def test_the_client_sees_each_tick_that_a_hand_drove_while_it_was_away(rig):
    grip = Grip(rig.folder)
    env = rig.serve(teleop=teleop(rig.folder), max_chunk_age_s=5).running()
    env.request_ticks()
    env.set_learning(True)
    before = len(rig.arm.events("command"))
    grip.goal[:], grip.mode = (-1.1, 0.9), "on"
    wait_until(lambda: rig.arm.target[0] == -1)
    env.observe()
    grip.mode = "off"
    wait_until(lambda: rig.audit("hand_back"))
    observation, _, _, _, info = env.step_chunk(rig.rows(3))
    commands = [event["target"] for event in rig.arm.events("command")[before:]]
    assert info["executed"].tolist() == commands and info["intervention"].all()
    assert len(info["ticks"]) == len(commands) >= 1.5 / STEP and np.isnan(info["ticks"].proposed).all()
    assert observation["joints"].tolist() == commands[-1]
    assert not env.step_chunk(rig.rows(3))[4]["intervention"].any()


def test_each_way_of_losing_a_hand_is_a_fault_that_says_why(rig, background):
    grip, faults = Grip(rig.folder), []
    env = rig.serve(teleop=teleop(rig.folder)).running(raised=False)
    for loss in LOSSES:
        grip.mode, before = "on", len(rig.arm.events("command"))
        step = background(env.step_chunk, rig.rows(3000))
        wait_until(lambda before=before: len(rig.arm.events("command")) > before + 2)
        grip.mode = loss
        faults.append(step.result()[4]["fault"])
        assert rig.status().state == "fault" and rig.arm.torque
        grip.mode = "off"
        rig.release()
        rig.arm.log("asked")
        env.reset()
    causes = ["unplugged", "within 0.2 s", "finite numbers", "3 finite numbers", "are the units right"]
    for fault, cause in zip(faults, causes, strict=True):
        assert fault.startswith("the hand is lost") and cause in fault


def test_a_take_over_ends_the_episode_of_a_client_that_knows_of_no_hand(rig):
    session, connected = in_lockstep(rig, first=1).session()
    rig.arm.log("asked")
    first = exchange(session, reset={})
    actions = {"dtype": "float32", "shape": [3, 3], "data": rig.rows(3).tobytes()}
    made_for = {"boot_id": connected.description.boot_id, "episode": first.episode, "observation": 1}
    reply = exchange(session, chunk={**made_for, "actions": [actions]})
    assert (reply.ticks, reply.end_reason, reply.success, reply.truncated) == (1, "taken_over", False, True)
    assert rig.tags() == [1]


def test_nobody_can_act_alone_without_a_teleop(rig):
    with pytest.raises(UsageError, match="set `teleop` in its robot file"):
        rig.serve().slot().hand_over()
    assert not rig.arm.events("command")

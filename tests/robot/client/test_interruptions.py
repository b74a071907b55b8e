"""What the rig or the operator did to a run is counted, and never scored."""

import os
import signal

import numpy as np
import pytest

from rollwright.robot import RobotError
from rollwright.rollout.episodes import EpisodeTracker
from tests.robot.operator.test_terminal import terminal  # noqa: F401
from tests.robot.rig import SIMULATOR
from tests.robot.servers import wait_until

ONE = np.array([True])


def step(slot, rows):
    slot.send(rows[None])
    return slot.receive()


def counts(slot):
    return {row["cause"]: row["count"] for row in slot.interruptions()}


def release(rig):
    rig.arm.log("releasing")
    rig.arm.log("asked")
    rig.call("Release")


def test_a_fault_is_cut_short_announced_and_counted_once_with_its_text(rig, background, caplog):
    slot = rig.serve(driver=SIMULATOR).slot(chunk=2)
    slot.reset(ONE)
    rig.arm.trouble = "command raises"
    info = step(slot, rig.rows(2)).infos[0]
    assert info["cut_short"] and "the bus is down" in info["fault"] and info["fault"] in caplog.text
    rig.arm.trouble = None
    reset = background(slot.reset, ONE)
    wait_until(lambda: "waiting for the robot" in caplog.text)
    release(rig)
    reset.result()
    assert slot.interruptions() == [{"cause": "fault", "text": info["fault"], "count": 1}]


def test_halts_between_episodes_are_counted_each_and_the_clock_is_none(rig, background, caplog):
    slot = rig.serve(driver=SIMULATOR).slot(chunk=50, episode_duration_s=0.01, episode_cooldown_s=600)
    slot.reset(ONE)
    info = step(slot, rig.rows(50)).infos[0]
    assert info["end_reason"] == "time_limit" and "cut_short" not in info and counts(slot) == {}
    reset = background(slot.reset, ONE)
    for count in (1, 2):
        wait_until(lambda resets=count + 1: len(rig.audit("reset")) == resets)
        rig.stop()
        wait_until(lambda stops=count: counts(slot) == {"stopped": stops})
        release(rig)
    wait_until(lambda: len(rig.audit("reset")) == 4)
    slot._client.set_timing(None, 0)
    reset.result()
    assert counts(slot) == {"stopped": 2} and caplog.text.count("between episodes: stopped") == 2


@pytest.mark.filterwarnings("ignore:the arm is not parked")
def test_a_fault_on_the_last_way_home_is_counted(rig):
    slot = rig.serve().slot(chunk=2)
    slot.reset(ONE)
    step(slot, rig.rows(2))
    rig.arm.trouble = "torque raises"
    slot.close()
    assert counts(slot) == {"fault": 1}


@pytest.mark.parametrize(
    ("number", "cause"),
    [(signal.SIGKILL, "disconnected"), (signal.SIGINT, "shutdown"), (0, "no_observation")],
)
def test_in_training_a_lost_server_or_camera_is_cut_short(rig, background, number, cause):
    slot = rig.serve(driver=SIMULATOR).slot(chunk=4000 if number else 2, training=True)
    slot.reset(ONE)
    rig.arm.trouble = None if number else "observe raises"
    rows = rig.rows(slot.action_space.shape[0])
    ending = background(step, slot, rows)
    rig.until_running(rows)
    rig.server.signal(number)
    info = ending.result().infos[0]
    assert (info["end_reason"], info["cut_short"], info["is_success"]) == (cause, True, False)
    assert counts(slot) == {cause: 1}


@pytest.mark.parametrize(("key", "cause"), [("x", "rejected"), ("h", "parked")])
def test_an_evaluation_asks_again_when_the_operator_refuses(rig, terminal, background, key, cause):  # noqa: F811
    def refuse(question):
        terminal.sees(question)
        terminal.sees("Enter approves")
        terminal.sees("\n")
        terminal.types(key)

    rig.serve(("--approve", "first"), os.ttyname(terminal.slave))
    with rig.env() as env:
        reset = background(env.reset)
        refuse("move home?")
        with pytest.raises(RobotError, match=cause):
            reset.result()
    slot = rig.slot(chunk=2, reconnect_s=0)
    reset = background(slot.reset, ONE)
    refuse("move home?")
    terminal.approves("Enter approves")
    reset.result()
    ending = background(step, slot, rig.rows(2))
    refuse("Run chunk 1?")
    assert ending.result().infos[0]["cut_short"] and counts(slot) == {cause: 2}


def test_the_console_shows_an_early_status_and_the_runs_own_episode_number(rig, terminal, background):  # noqa: F811
    slot = rig.serve(("--approve", "first"), os.ttyname(terminal.slave)).slot(chunk=2)
    slot.push_status({"noise": 0.25}, "a small noise")
    slot.push_status({"x" * 65: 1})
    slot.name_episode(0, "41")
    with pytest.warns(UserWarning, match="did not reach"):
        reset = background(slot.reset, ONE)
        shown = terminal.approves("Enter approves")
        reset.result()
    ending = background(step, slot, rig.rows(2))
    shown += terminal.approves("Run chunk 1?")
    ending.result()
    assert "chunk 1 of episode 41" in shown and "noise: 0.25" in shown and "a small noise" in shown


def test_a_question_ties_the_episodes_index_to_the_status_lines_count(rig, terminal, background):  # noqa: F811
    slot = rig.serve(("--approve", "first"), os.ttyname(terminal.slave)).slot(chunk=2)
    slot.push_progress(0, 2, None)
    slot.name_episode(0, "0")
    reset = background(slot.reset, ONE)
    assert "before episode 0 (1 of 2)" in terminal.approves("Enter approves")
    reset.result()
    ending = background(step, slot, rig.rows(2))
    assert "chunk 1 of episode 0 (1 of 2)" in terminal.approves("Run chunk 1?")
    ending.result()


def test_what_waiting_earns_reaches_the_return_and_not_the_length(rig):
    slot = rig.serve(driver=SIMULATOR).slot(chunk=2, episode_duration_s=600)
    tracker = EpisodeTracker(slot)
    slot.reset(ONE)
    for _ in range(2):
        tracker.add(step(slot, rig.rows(2)))
        used_s = rig.status().used_s
        wait_until(lambda until=used_s + 0.5: rig.status().used_s > until)
    slot._client.set_timing(0.01, None)
    last = step(slot, rig.rows(2))
    (episode,) = tracker.add(last)
    assert (episode.length, last.ticks[0]) == (4, 0) and last.reward[0] > 0
    assert episode.reward() == pytest.approx(4 / (1 - slot.metrics()["idle_share"]))  # 1 for each tick

"""Labelling through a real pseudo-terminal."""

import os

import pytest

from tests.robot.operator.test_terminal import terminal  # noqa: F401
from tests.robot.servers import wait_until

# ruff: noqa: F811


@pytest.fixture
def moving(rig, terminal, background):
    """A step that lasts until the episode is ended."""

    def moving(**settings):
        env = rig.serve(terminal=os.ttyname(terminal.slave), **settings).running(raised=False)
        chunk = rig.rows(4000)
        step = background(env.step_chunk, chunk)
        rig.until_running(chunk)
        return step

    return moving


def test_a_failure_is_given_its_stage_corrected_and_noted(rig, terminal, moving):
    step = moving(rubric=["grasped", "lifted", "placed"])
    terminal.types("f")
    terminal.sees("How far did episode 1 get? 0 no stage, 1 grasped, 2 lifted, 3 placed, v void\r\n")
    terminal.types("2")
    *_, terminated, truncated, info = step.result()
    assert (terminated, truncated, info["end_reason"], "cut_short" in info) == (False, True, "failure", False)
    assert info["operator_label"] == {"success": False, "score": 2 / 3, "stage": "lifted"}
    terminal.types("c1")
    terminal.sees("episode 1 corrected: success False, reached grasped")
    rig.until("idle")
    terminal.types("m")
    terminal.sees("Note on episode 1")
    terminal.types("it's empty, é\x7fü\x1b[D\rty")
    terminal.sees("note on episode 1: it's empty, ü")
    wait_until(lambda: rig.audit("note"))
    assert [line["score"] for line in rig.audit("correction")] == [1 / 3]
    assert not rig.audit("stop", "cut_torque", "park")


def test_a_void_waits_for_its_reason(rig, terminal, moving):
    step = moving()
    terminal.types("v")
    terminal.sees("Why is episode 1 void?")
    terminal.sees("[ Esc stops ] reason:")
    assert not step.done()
    terminal.types("the cube was missing\r")
    info = step.result()[4]
    assert info["operator_label"] == {"void": True, "void_reason": "the cube was missing"}
    assert (info["end_reason"], info["is_success"], info["cut_short"]) == ("void", False, True)


@pytest.mark.parametrize("key", ["s", " ", "\x1b"])
def test_each_stop_key_works_in_mid_note_and_the_rest_of_it_stays_text(rig, terminal, moving, key):
    step = moving()
    terminal.types("m")
    terminal.sees("s, space and Esc STOP")
    terminal.types(f"a{key}")
    assert step.result()[4]["end_reason"] == "stopped"
    rig.arm.log("stopped")
    for letter in "rhty\r":
        terminal.types(letter)
    terminal.sees("rhty\r\n")
    assert rig.arm.torque and rig.status().state == "stopped"


@pytest.mark.parametrize(("key", "reward"), [("k", 1), ("f", 0)])
def test_the_verdict_can_be_the_reward(rig, terminal, background, key, reward):
    env = rig.serve(terminal=os.ttyname(terminal.slave), reward="operator").env()
    env.request_ticks()
    rig.arm.log("asked")
    env.reset()
    _, first, *_, info = env.step_chunk(rig.rows(2))
    assert first == 0 and "reward_missing" not in info
    chunk = rig.rows(4000)
    step = background(env.step_chunk, chunk)
    rig.until_running(chunk[2:])
    terminal.types(key)
    _, last, terminated, truncated, info = step.result()
    assert (last, terminated, truncated, info["is_success"]) == (reward, True, False, key == "k")
    assert info["ticks"].rewards.tolist() == [0] * (len(info["executed"]) - 1) + [reward]

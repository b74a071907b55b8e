"""A person's hand on the state machine."""

import numpy as np
import pytest

from rollwright.robot import RobotError
from rollwright.robot.drivers.lerobot.clutch import Clutch
from rollwright.robot.safety import rows
from rollwright.robot.safety.messages import HandInput
from rollwright.robot.safety.states import State
from tests.robot.logged_arm import HZ, STEP

PULL = (-0.9, 0.9)


@pytest.fixture
def taken_over(harness):
    """Three rows into a chunk of twenty, the hand has had two ticks."""

    def make(duration_s=100, **rules):
        h = harness(teleop=True, **rules).start(duration_s=duration_s)
        h.submit(20)
        while h.target[2] < 2:
            if h.snapshot.prompt:
                h.decide(True)
            h.tick()
        h.hand = PULL
        while h.snapshot.state is not State.TAKEN_OVER:
            h.tick()
        h.tick()
        return h

    return make


def test_a_hand_far_from_the_arm_moves_it_a_step_a_tick_until_the_chunk_has_had_its_ticks(taken_over):
    report = taken_over().answer()
    assert report.intervention == [False] * 3 + [True] * 17
    assert [row[2] for row in report.proposed] == list(range(1, 21))
    assert np.abs(np.diff(report.executed, axis=0)[:, :2]).max() <= STEP + 1e-7
    assert report.executed[-1][:2] == pytest.approx(PULL)


def test_a_chunk_made_before_the_hand_let_go_runs_no_row_however_old_and_the_next_one_runs(taken_over):
    h = taken_over(max_chunk_age_s=1)
    h.answer()
    h.wait(2)
    h.hand = None
    h.wait(0.1)
    report = h.run(5)
    assert len(report.executed) > 2 * HZ and all(report.intervention) and not any(report.proposed)
    assert h.run(5).intervention == [False] * 5


def test_a_prefetched_chunk_does_not_run_after_a_take_over_that_it_never_saw(harness):
    h = harness(teleop=True).start()
    h.run(10, prefetch_rows=8)
    h.hand = PULL
    h.wait(0.06)
    h.hand = None
    h.wait(0.06)
    assert h.snapshot.state is State.RUNNING
    assert h.run(10, prefetch_rows=8).intervention == [False, True, True, True]


@pytest.mark.parametrize("approve", ["first", "every"])
def test_a_hand_is_ignored_until_the_first_chunk_is_approved_and_then_outranks_it(harness, approve):
    h = harness(teleop=True, approve=approve)
    h.hand = PULL
    h.start()
    assert h.stands_still(1)
    h.submit(3)
    h.engage(True)
    assert h.stands_still(1) and h.snapshot.state is State.ASKING_CHUNK
    assert all(h.answer().intervention)
    h.submit(3)
    assert all(h.answer(approve=False).intervention)


def test_a_leader_that_moves_during_a_question_causes_no_sweep(harness):
    h = harness(teleop=True, approve="every").start()
    h.run(3)
    limits, leader, clutches = h.rules.limits, np.zeros(3), {}

    def read_leader():  # a device is told of each latching, and then clutches anew
        if (query := h.snapshot.hand).episode is not None:
            anew = Clutch(leader.copy(), h.target, limits.low, limits.high, limits.grippers)
            h.given = HandInput(query.turn, clutches.setdefault(query.latchings, anew).follow(leader))

    h.read_hand, held = read_leader, h.target
    h.engage(True)
    read_leader()
    h.submit(20)
    assert h.snapshot.state is State.ASKING_CHUNK
    leader[0] = -0.9
    assert all(h.answer().intervention) and h.target == pytest.approx(held)


def test_the_key_holds_the_arm_until_it_is_handed_back_though_the_device_gives_nothing(harness):
    h = harness(teleop=True).start()
    h.submit(200)
    h.wait(0.06)
    h.engage(True)
    held = h.target
    h.wait(1)
    assert np.array_equal(h.target, held) and h.snapshot.hand_engaged
    h.engage(False)
    report = h.answer()
    assert sum(report.intervention) == HZ - 1 and np.array_equal(h.target, held)


def test_the_latch_ends_with_its_episode_and_the_key_does_nothing_outside_one(taken_over):
    h = taken_over()
    h.engage(True)
    h.answer()
    h.hand = None
    h.reset()
    h.engage(True)
    h.answer()
    assert h.run(3).intervention == [False] * 3


def test_the_clock_runs_under_a_hand_while_the_client_learns_and_its_end_parks(taken_over):
    h = taken_over(duration_s=1)
    h.answer()
    h.machine.configure(h.now, h.lease, h.snapshot.client, True)
    h.wait(3)
    assert h.is_parked()
    assert h.run(1).end_reason == "time_limit"


def test_a_stop_outranks_the_hand_and_a_release_does_not_give_the_arm_back_to_it(taken_over):
    h = taken_over()
    h.machine.stop(h.now, "me")
    assert h.stands_still(1) and h.answer().end_reason == "stopped"
    h.machine.release(h.now, "me")
    assert h.stands_still(1)


def test_a_hand_whose_client_is_lost_loses_the_arm(taken_over):
    h = taken_over()
    h.beating = False
    h.wait(2)
    assert h.snapshot.state is State.IDLE and h.stands_still(1)


def test_a_hand_that_acts_alone_needs_only_the_start_approved_and_cannot_be_handed_back(harness):
    h = harness(teleop=True, approve="every")
    h.hand_alone = True
    h.start().submit(4)
    assert h.answer(approve=False).intervention == [True] * 4
    h.engage(False)
    report = h.run(4)
    assert report.intervention == [True] * 4 and not np.any(report.executed)
    assert [said["kind"] for said in h.said("prompt")] == ["start"]


def test_a_hand_cannot_act_alone_without_a_teleop(harness):
    h = harness().connect()
    h.hand_alone = True
    with pytest.raises(RobotError, match="names no `teleop`"):
        h.reset()


def test_an_older_run_is_paused_by_a_take_over_and_the_arm_holds(harness):
    h = harness(teleop=True).start(unattended=True, knows_hand=False)
    h.run(3)
    h.hand = PULL
    h.wait(0.1)
    assert h.run(3).end_reason == "taken_over" and h.snapshot.runs_paused and h.stands_still(1)


def test_a_hands_rows_do_not_pile_up_without_bound(taken_over, monkeypatch):
    monkeypatch.setattr(rows, "MAX_UNREPORTED_ROWS", 40)
    h = taken_over()
    h.answer()
    h.wait(1)
    assert "has not asked" in h.snapshot.fault and len(h.run(1).executed) == 40


def test_a_lost_page_is_a_fault_only_while_its_hand_is_engaged(harness):
    h = harness(teleop=True).start()
    h.machine.lose_hand(h.now, "its page closed")
    assert h.run(2).end_reason == ""
    h.engage(True)
    h.machine.lose_hand(h.now, "its page closed")
    assert h.snapshot.fault == "the hand is lost: its page closed"


def test_an_arm_in_use_holds_when_its_last_console_is_lost(harness):
    h = harness()
    h.machine.add_console(h.now, "page 1")
    h.machine.lose_console(h.now, "page 1", "it closed")
    for name in ("page 2", "page 3"):
        h.machine.add_console(h.now, name)
    h.start().machine.lose_console(h.now, "page 2", "it closed")
    assert h.run(2).end_reason == ""
    h.machine.lose_console(h.now, "page 3", "it closed")
    assert h.snapshot.fault == "the only console, page 3, is lost: it closed" and h.stands_still(1)


@pytest.mark.parametrize(
    ("rules", "holds"),
    [({"paced": False}, False), ({"paced": True}, True), ({"paced": False, "ask_success": True}, True)],
)
def test_only_an_unpaced_simulator_that_asks_nothing_goes_on_without_its_console(harness, rules, holds):
    h = harness(hardware=False, **rules).start()
    h.machine.add_console(h.now, "page")
    h.machine.lose_console(h.now, "page", "it closed")
    assert bool(h.snapshot.fault) == holds


def test_a_shutdown_parks_though_its_console_goes(harness):
    h = harness().start()
    h.machine.add_console(h.now, "page")
    h.run(5)
    h.machine.shut_down(h.now)
    h.machine.lose_console(h.now, "page", "it closed")
    h.wait(2)
    assert h.is_parked()

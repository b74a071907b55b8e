import numpy as np
import pytest

from rollwright.robot import RobotError
from rollwright.robot.safety.messages import ClientSettings, Source
from tests.robot.logged_arm import HZ, STEP
from tests.robot.safety.harness import limits


def test_starting_connecting_and_leaving_move_nothing(harness):
    h = harness().connect()
    h.pose[0] = 0.7
    assert h.stands_still()
    h.machine.leave(h.now, "a")
    assert h.stands_still()
    assert not h.snapshot.may_close  # an earlier server may have left it holding there


def test_torque_and_homing_wait_for_approval(harness):
    h = harness(approve="first").connect()
    h.reset()
    assert h.stands_still()
    assert h.snapshot.prompt.kind == "start"
    h.decide(False)
    assert h.answer().code == "rejected"
    assert h.stands_still()


@pytest.mark.parametrize(
    ("rules", "asked"),
    [
        ({"approve": "first", "wait_for_scene": True}, ["start", "chunk", "start", "chunk"]),
        ({"approve": "first"}, ["start", "chunk"]),
        ({"approve": "every"}, ["start", "chunk", "chunk", "start", "chunk", "chunk"]),
        ({"wait_for_scene": True}, ["start"]),
        ({}, []),
    ],
)
def test_each_approval_mode_asks_its_own_questions_over_two_episodes(harness, rules, asked):
    h = harness(**rules).connect()
    for _ in range(2):
        h.reset()
        h.answer()
        h.run(3)
        h.run(3)
    assert [note.details["kind"] for note in h.notes if note.event == "prompt"] == asked


def test_an_arm_moved_by_hand_is_not_restarted_without_approval(harness):
    h = harness(approve="first").start(duration_s=0.1)
    h.run(20)
    h.wait(2)
    h.pose[0] = 0.6
    h.reset()
    assert h.stands_still()


def test_torque_comes_on_at_the_measured_pose_and_home_does_not_drift(harness):
    h = harness()
    for lease, limp in enumerate([0.4, -0.03, 0.04]):
        h.pose[0], first = limp, len(h.targets)
        h.start(lease=str(lease))
        assert h.targets[first][0] == pytest.approx(limp)
        assert h.target[:2].tolist() == [0, 0]
        h.machine.leave(h.now, str(lease))
        h.wait(1)


def test_a_pose_far_outside_the_limits_is_never_powered(harness):
    h = harness().connect()
    h.pose[1] = 57.0
    h.reset()
    assert "elbow is measured at 57" in str(h.answer())
    assert h.targets == []


def test_each_target_names_its_source(harness):
    h = harness().start()
    h.submit(1)
    row = h.begin()
    h.finish(row)
    h.machine.park(h.now)
    assert (row.source, h.begin().source) == (Source.POLICY, Source.HOMING)


def test_a_snapshot_cannot_be_written_to_and_does_not_follow_the_machine(harness):
    h = harness(approve="every").start()
    h.submit(2)
    before = h.snapshot
    with pytest.raises(AttributeError):
        before.prompt = None
    with pytest.raises(ValueError, match="read-only"):
        before.prompt.start[0] = 1  # the arm's own target
    h.machine.stop(h.now, "me")
    assert (before.halt, before.prompt.kind, h.snapshot.prompt) == (None, "chunk", None)


def test_a_leap_is_spread_over_ticks_across_chunks_and_counted(harness):
    h = harness().start()
    first, second = h.run(4, goal=(1.15, 0)), h.run(8, goal=(1.15, 0))
    shoulder = [row[0] for row in first.executed + second.executed]
    assert shoulder == pytest.approx([min(1, STEP * tick) for tick in range(1, 13)], abs=1e-5)
    assert (first.clamped, second.clamped) == (4, 8)


def test_rows_within_the_limits_run_unchanged(harness):
    h = harness().start()
    reports = [h.run(1, goal=(STEP * tick, 0)) for tick in range(1, 11)]
    assert sum(report.clamped for report in reports) == 0
    assert h.run(1, goal=(0.95, 0.03)).executed[0][:2].tolist() == np.float32([0.95, 0.03]).tolist()


@pytest.mark.parametrize(
    ("chunk", "cause"),
    [
        ([[0, 0, 0], [0, np.nan, 0]], "row 1 sends elbow to nan"),
        ([[np.inf, 0, 0]], "not a finite number"),
        ([[0, 0, 0], [1.21, 0, 0]], "are the units right"),
        ([[0, 0]], r"shape \(1, 2\)"),
    ],
)
def test_a_doubtful_chunk_is_refused_whole(chunk, cause):
    with pytest.raises(RobotError, match=cause):
        limits().valid_chunk(np.array(chunk))


def test_parking_follows_its_path_and_the_gripper_keeps_its_command(harness):
    h = harness(park_path=[[None, 0.5, None], [0, 0.5, None]]).start()
    h.run(6)
    h.machine.leave(h.now, "a")
    before = len(h.targets)
    h.wait(3)
    way = np.array(h.targets[before:])
    assert [0.5, 0.5] in way[:, :2].tolist() and [0, 0.5] in way[:, :2].tolist()
    assert np.abs(np.diff(way[:, :2], axis=0)).max() <= STEP / 2
    assert set(way[:, 2]) == {6} and h.is_parked()


def test_an_arm_that_does_not_reach_home_keeps_its_torque(harness):
    h = harness().start()
    h.run(2)
    h.blocked = True
    h.machine.shut_down(h.now)
    h.wait(5)
    assert "did not reach home" in h.snapshot.fault
    assert h.torque and h.snapshot.finished and not h.snapshot.may_close


def test_an_invalid_position_holds_the_arm_even_at_home(harness):
    h = harness().start()
    h.unreadable = True
    h.machine.shut_down(h.now)
    assert h.stands_still() and h.torque and not h.snapshot.may_close


def test_a_blocked_joint_is_a_fault_after_which_the_operator_can_park(harness):
    h = harness().start()
    h.blocked = True
    report = h.run(100, goal=(0.9, 0))
    assert (report.end_reason, report.success) == ("fault", False)
    assert "shoulder is blocked" in report.fault and len(report.executed) < HZ
    h.machine.release(h.now, "me")
    assert h.stands_still() and not h.snapshot.halt
    h.machine.park(h.now)
    h.wait(2)
    assert h.is_parked()


def test_nothing_moves_a_stopped_arm_and_releasing_does_not_either(harness):
    h = harness(park_on_disconnect=True).start(duration_s=1)
    h.submit(40)
    h.wait(0.1)
    h.machine.stop(h.now, "me")
    h.mark("stopped")
    report = h.answer()
    assert (report.end_reason, len(report.executed), report.success) == ("stopped", 5, False)
    for request in (h.reset, lambda: h.submit(1)):
        with pytest.raises(RobotError, match="stopped by me"):
            request()
    h.machine.park(h.now)
    h.wait(2)
    h.machine.leave(h.now, "a")
    h.machine.shut_down(h.now)
    assert h.stands_still() and not h.snapshot.may_close
    h.mark("releasing")
    h.machine.release(h.now, "me")
    assert h.stands_still() and h.torque


def test_a_stop_is_confirmed_only_after_the_row_under_way_which_is_reported(harness):
    h = harness().start()
    h.submit(10)
    command = h.begin()
    h.machine.stop(h.now, "me")
    h.finish(command)
    assert not h.snapshot.stop_confirmed
    assert len(h.answer().executed) == 1
    h.tick()
    assert h.snapshot.stop_confirmed


def test_a_chunk_runs_once_for_its_own_client_episode_server_and_observation(harness):
    h = harness().start()
    old = h.chunk(2)
    h.ask("submit", old)
    h.answer()
    restarted = h.chunk(2)._replace(boot_id="another")
    attempts = {
        "repeated": lambda: h.machine.submit(h.now, "a", h.sequence, h.chunk(2)),
        "lost": lambda: h.machine.submit(h.now, "b", 99, h.chunk(2)),
        "stale": lambda: h.ask("submit", old),
        "episode": lambda: h.ask("submit", restarted),
    }
    for code, attempt in attempts.items():
        with pytest.raises(RobotError) as refusal:
            attempt()
        assert refusal.value.code == code
    earlier = h.chunk(2)
    h.reset()
    h.answer()
    with pytest.raises(RobotError, match="another episode"):
        h.ask("submit", earlier)
    assert h.stands_still()


def test_a_stale_chunk_is_refused_until_a_new_observation(harness):
    h = harness(max_chunk_age_s=1).start()
    h.wait(1.1)
    with pytest.raises(RobotError, match=r"1\.1 s old"):
        h.submit(2)
    h.ask("observe")
    h.answer()
    assert len(h.run(2).executed) == 2


def test_waiting_for_approval_counts_against_neither_age_nor_clock(harness):
    h = harness(approve="every", max_chunk_age_s=1).start(duration_s=2)
    h.run(1)
    h.submit(5)
    h.wait(30)
    report = h.answer()
    assert len(report.executed) == 5 and not report.truncated
    assert (report.approval_s, report.motion_s) == pytest.approx((30, 5 / HZ))


@pytest.mark.parametrize("meanwhile", ["client dies", "operator parks", "stop"])
def test_an_approval_that_comes_too_late_runs_nothing(harness, meanwhile):
    h = harness(approve="every").start()
    h.submit(5)
    prompt = h.snapshot.prompt
    if meanwhile == "client dies":
        h.beating = False
    elif meanwhile == "stop":
        h.machine.stop(h.now, "me")
        h.machine.release(h.now, "me")
    else:
        h.machine.park(h.now)
    h.wait(2)
    h.machine.decide(h.now, prompt.number, True)
    assert h.stands_still() and h.target[2] == 0


def test_a_rejected_chunk_is_truncated_with_no_rows(harness):
    h = harness(approve="first").start()
    h.submit(5)
    h.decide(False)
    report = h.answer()
    assert (report.truncated, report.end_reason, report.executed) == (True, "rejected", [])


@pytest.mark.parametrize("park", [False, True])
def test_a_silent_client_loses_the_robot_within_two_seconds(harness, park):
    h = harness(park_on_disconnect=park).start(duration_s=5)
    h.submit(400)
    h.beating = False
    with pytest.raises(RobotError, match="busy"):
        h.connect("b")
    h.wait(2)
    assert h.snapshot.lease is None
    h.wait(10)
    assert h.target[2] < 2 * HZ and h.is_parked() == park


def test_the_clock_starts_at_the_first_action_and_pauses_for_learning(harness):
    h = harness(max_chunk_age_s=100).start(duration_s=1)
    h.wait(20)
    h.run(10)
    h.machine.configure(h.now, "a", ClientSettings(), learning=True)
    h.wait(20)
    report = h.run(100)
    assert (report.end_reason, len(report.executed)) == ("time_limit", 40)


def test_the_clock_parks_cools_down_restarts_and_counts_the_episode_once(harness):
    h = harness().start(duration_s=0.2, cooldown_s=3)
    h.run(5)  # the clock runs out between chunks
    h.wait(1)
    assert h.is_parked()
    report = h.run(5)
    assert (report.truncated, report.end_reason, report.executed) == (True, "time_limit", [])
    h.reset()
    assert h.stands_still(2)
    h.answer()
    h.reset()
    h.answer()
    h.machine.leave(h.now, "a")
    assert h.snapshot.episodes == 1


def test_timing_changes_at_once_within_the_files_caps(harness):
    h = harness(max_duration_s=10, min_cooldown_s=2).start(duration_s=99)
    assert (h.snapshot.duration_s, h.snapshot.cooldown_s) == (10, 2)
    h.run(20)
    h.machine.set_timing(h.now, "a", 0.1, 50, anew=False)
    h.wait(4)
    assert h.is_parked() and h.snapshot.cooldown_left_s > 45
    h.machine.set_timing(h.now, "a", None, 0, anew=False)
    assert h.snapshot.cooldown_left_s == 0


def test_an_unpaced_simulators_clock_counts_ticks(harness):
    h = harness(hardware=False, paced=False).start(duration_s=0.5)
    h.run(10)
    h.wait(5)
    assert len(h.run(100).executed) == 15


def test_prefetch_never_stands_still_and_drops_only_the_rows_that_are_past(harness):
    h = harness().start()
    h.wait(3)  # a slow first inference skips nothing
    assert [row[2] for row in h.run(30, prefetch_rows=15).executed] == list(range(1, 16))
    h.wait(10 / HZ)
    assert [row[2] for row in h.run(30, prefetch_rows=15).executed] == [*range(16, 26), *range(41, 46)]


def test_a_prefetched_chunk_that_arrives_in_mid_tick_is_not_played_a_tick_late(harness):
    h = harness().start()
    h.run(30, prefetch_rows=15)
    h.wait(9 / HZ)
    command = h.begin()
    h.submit(30, prefetch_rows=15)
    h.finish(command)
    assert [row[2] for row in h.answer().executed] == [*range(16, 26), *range(41, 46)]


def test_the_operators_label_is_waited_for(harness):
    h = harness(ask_success=True).start(duration_s=0.1)
    assert h.run(20).label_pending
    h.ask("await_label")
    h.wait(2)
    assert h.answers == [] and h.is_parked()
    h.decide(True)
    assert h.answer().success is True


def test_a_reset_that_waits_does_not_restart_a_server_that_is_shutting_down(harness):
    h = harness().start()
    h.run(6)
    h.reset()
    h.wait(2 / HZ)
    h.machine.shut_down(h.now)
    h.wait(3)
    assert h.answer().code == "shutdown" and h.is_parked() and h.snapshot.may_close


def test_a_command_that_raised_does_not_make_the_next_step_a_double_one(harness):
    h = harness(park_path=[[1, 0, None]]).start()
    h.run(2, goal=(1, 0))
    h.submit(5, goal=(1, 0))
    h.begin()
    h.machine.failed(h.now, "the bus is down")  # and that target never reached the motors
    h.machine.release(h.now, "me")
    h.machine.park(h.now)
    h.wait(3)
    assert h.is_parked()


def test_an_abandoned_chunk_runs_neither_on_a_late_approval_nor_on_a_late_arrival(harness):
    h = harness(approve="every").start()
    h.submit(5)
    prompt = h.snapshot.prompt
    h.machine.abandon(h.now, "a")
    h.machine.decide(h.now, prompt.number, True)
    assert h.answer().end_reason == "interrupted"
    with pytest.raises(RobotError, match="out of turn"):
        h.reset()
    assert h.stands_still() and h.target[2] == 0


def start_run(h):
    h.connect(unattended=True).reset()
    h.answer()
    return h


@pytest.mark.parametrize("what", ["stop", "fault", "h", "h between episodes", "stop between runs"])
def test_no_run_moves_hardware_again_until_a_person_says_so(harness, what):
    h = start_run(harness(park_on_disconnect=True))
    h.run(6)
    if what == "h between episodes":
        h.reset()
        h.wait(2 / HZ)
    elif what == "stop between runs":
        h.machine.leave(h.now, "a")
        h.wait(1)
    if what.startswith("h"):
        h.machine.park(h.now)
        h.wait(1)
        assert h.is_parked()
    else:
        if what == "fault":
            h.machine.report_fault(h.now, "jammed")
        else:
            h.machine.stop(h.now, "me")
        h.machine.resume(h.now, "someone, too early")
        h.machine.release(h.now, "me")
    h.machine.drop(h.now, "a", "its run ended")
    h.connect("the next run", unattended=True)
    with pytest.raises(RobotError, match="release --let-runs-move"):
        h.reset()
    assert h.stands_still()
    h.answers = []
    h.machine.resume(h.now, "me")
    h.reset()
    h.answer()
    assert len(h.run(2).executed) == 2


@pytest.mark.parametrize("approve", ["never", "first"])
def test_a_run_that_ends_after_a_release_leaves_hardware_where_it_was_stopped(harness, approve):
    h = start_run(harness(approve=approve))
    h.run(6)
    h.machine.stop(h.now, "me")
    h.machine.release(h.now, "me")
    h.machine.leave(h.now, "a")
    assert h.stands_still() and h.torque


def test_a_run_that_finds_a_stop_from_before_a_restart_is_paused_too(harness):
    h = harness()
    h.boot(stopped="me")
    h.connect(unattended=True)
    with pytest.raises(RobotError, match="stopped by me"):
        h.reset()
    h.machine.release(h.now, "me")
    with pytest.raises(RobotError, match="paused"):
        h.reset()


def test_closing_does_not_make_the_move_home_that_the_operator_has_just_refused(harness):
    h = harness(approve="first").start()
    h.run(6)
    h.machine.stop(h.now, "me")
    h.machine.release(h.now, "me")
    h.reset()
    h.tick()
    assert h.snapshot.prompt.kind == "park"
    h.decide(False)
    h.machine.leave(h.now, "a")
    assert h.stands_still() and "h or Ctrl+C parks it" in h.notes[-1].details["message"]

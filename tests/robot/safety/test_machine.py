import numpy as np
import pytest

from rollwright.robot import RobotError
from tests.robot.logged_arm import HZ, STEP
from tests.robot.safety.bench import Bench, limits


@pytest.fixture
def bench():
    made = []
    yield lambda **rules: made.append(Bench(**rules)) or made[-1]
    assert [one.judge.broken for one in made] == [[]] * len(made)


def test_starting_connecting_and_leaving_move_nothing(bench):
    b = bench().connect()
    b.pose[0] = 0.7
    assert b.stands_still()
    b.machine.leave(b.now, "a")
    assert b.stands_still()
    assert not b.machine.may_close  # an earlier server may have left it holding there


def test_torque_and_homing_wait_for_approval(bench):
    b = bench(approve="first").connect()
    b.reset()
    assert b.stands_still()
    assert b.machine.prompt.kind == "start"
    b.decide(False)
    assert b.answer().code == "rejected"
    assert b.stands_still()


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
def test_each_approval_mode_asks_its_own_questions_over_two_episodes(bench, rules, asked):
    b = bench(**rules).connect()
    for _ in range(2):
        b.reset(), b.answer(), b.run(3), b.run(3)
    assert [note.details["kind"] for note in b.notes if note.event == "prompt"] == asked


def test_an_arm_moved_by_hand_is_not_restarted_without_approval(bench):
    b = bench(approve="first").start(duration_s=0.1)
    b.run(20), b.wait(2)
    b.pose[0] = 0.6
    b.reset()
    assert b.stands_still()


def test_torque_comes_on_at_the_measured_pose_and_home_does_not_drift(bench):
    b = bench()
    for lease, limp in enumerate([0.4, -0.03, 0.04]):
        b.pose[0], first = limp, len(b.targets)
        b.start(lease=str(lease))
        assert b.targets[first][0] == pytest.approx(limp)
        assert b.target[:2].tolist() == [0, 0]
        b.machine.leave(b.now, str(lease)), b.wait(1)


def test_a_pose_far_outside_the_limits_is_never_powered(bench):
    b = bench().connect()
    b.pose[1] = 57.0
    b.reset()
    assert "elbow is measured at 57" in str(b.answer())
    assert b.targets == []


def test_a_leap_is_spread_over_ticks_across_chunks_and_counted(bench):
    b = bench().start()
    first, second = b.run(4, goal=(1.15, 0)), b.run(8, goal=(1.15, 0))
    shoulder = [row[0] for row in first.executed + second.executed]
    assert shoulder == pytest.approx([min(1, STEP * tick) for tick in range(1, 13)], abs=1e-5)
    assert (first.clamped, second.clamped) == (4, 8)


def test_rows_within_the_limits_run_unchanged(bench):
    b = bench().start()
    reports = [b.run(1, goal=(STEP * tick, 0)) for tick in range(1, 11)]
    assert sum(report.clamped for report in reports) == 0
    assert b.run(1, goal=(0.95, 0.03)).executed[0][:2].tolist() == np.float32([0.95, 0.03]).tolist()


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


def test_parking_follows_its_path_and_the_gripper_keeps_its_command(bench):
    b = bench(park_path=[[None, 0.5, None], [0, 0.5, None]]).start()
    b.run(6)
    b.machine.leave(b.now, "a")
    before = len(b.targets)
    b.wait(3)
    way = np.array(b.targets[before:])
    assert [0.5, 0.5] in way[:, :2].tolist() and [0, 0.5] in way[:, :2].tolist()
    assert np.abs(np.diff(way[:, :2], axis=0)).max() <= STEP / 2
    assert set(way[:, 2]) == {6} and b.is_parked()


def test_an_arm_that_does_not_reach_home_keeps_its_torque(bench):
    b = bench().start()
    b.run(2)
    b.blocked = True
    b.machine.shut_down(b.now), b.wait(5)
    assert "did not reach home" in b.machine.fault
    assert b.torque and b.machine.finished and not b.machine.may_close


def test_an_invalid_position_holds_the_arm_even_at_home(bench):
    b = bench().start()
    b.unreadable = True
    b.machine.shut_down(b.now)
    assert b.stands_still() and b.torque and not b.machine.may_close


def test_a_blocked_joint_is_a_fault_after_which_the_operator_can_park(bench):
    b = bench().start()
    b.blocked = True
    report = b.run(100, goal=(0.9, 0))
    assert (report.end_reason, report.success) == ("fault", False)
    assert "shoulder is blocked" in report.fault and len(report.executed) < HZ
    b.machine.release(b.now, "me")
    assert b.stands_still() and not b.machine.halted
    b.machine.park(b.now), b.wait(2)
    assert b.is_parked()


def test_nothing_moves_a_stopped_arm_and_releasing_does_not_either(bench):
    b = bench(park_on_disconnect=True).start(duration_s=1)
    b.submit(40), b.wait(0.1)
    b.machine.stop(b.now, "me"), b.mark("stopped")
    report = b.answer()
    assert (report.end_reason, len(report.executed), report.success) == ("stopped", 5, False)
    for request in (b.reset, lambda: b.submit(1)):
        with pytest.raises(RobotError, match="stopped by me"):
            request()
    b.machine.park(b.now), b.wait(2), b.machine.leave(b.now, "a"), b.machine.shut_down(b.now)
    assert b.stands_still() and not b.machine.may_close
    b.mark("releasing"), b.machine.release(b.now, "me")
    assert b.stands_still() and b.torque


def test_a_stop_is_confirmed_only_after_the_row_under_way_which_is_reported(bench):
    b = bench().start()
    b.submit(10)
    order = b.begin()
    b.machine.stop(b.now, "me")
    b.finish(order)
    assert not b.machine.halt_confirmed
    assert len(b.answer().executed) == 1
    b.tick()
    assert b.machine.halt_confirmed


def test_a_chunk_runs_once_for_its_own_client_episode_server_and_observation(bench):
    b = bench().start()
    old = b.chunk(2)
    b.ask("submit", old), b.answer()
    restarted = b.chunk(2)
    restarted.boot_id = "another"
    attempts = {
        "repeated": lambda: b.machine.submit(b.now, "a", b.sequence, b.chunk(2)),
        "lost": lambda: b.machine.submit(b.now, "b", 99, b.chunk(2)),
        "stale": lambda: b.ask("submit", old),
        "episode": lambda: b.ask("submit", restarted),
    }
    for code, attempt in attempts.items():
        with pytest.raises(RobotError) as refusal:
            attempt()
        assert refusal.value.code == code
    earlier = b.chunk(2)
    b.reset(), b.answer()
    with pytest.raises(RobotError, match="another episode"):
        b.ask("submit", earlier)
    assert b.stands_still()


def test_a_stale_chunk_is_refused_until_a_new_observation(bench):
    b = bench(max_chunk_age_s=1).start()
    b.wait(1.1)
    with pytest.raises(RobotError, match=r"1\.1 s old"):
        b.submit(2)
    b.ask("observe"), b.answer()
    assert len(b.run(2).executed) == 2


def test_waiting_for_approval_counts_against_neither_age_nor_clock(bench):
    b = bench(approve="every", max_chunk_age_s=1).start(duration_s=2)
    b.run(1), b.submit(5), b.wait(30)
    report = b.answer()
    assert len(report.executed) == 5 and not report.truncated
    assert (report.approval_s, report.motion_s) == pytest.approx((30, 5 / HZ))


@pytest.mark.parametrize("meanwhile", ["client dies", "operator parks", "stop"])
def test_an_approval_that_comes_too_late_runs_nothing(bench, meanwhile):
    b = bench(approve="every").start()
    b.submit(5)
    prompt = b.machine.prompt
    if meanwhile == "client dies":
        b.beating = False
    elif meanwhile == "stop":
        b.machine.stop(b.now, "me"), b.machine.release(b.now, "me")
    else:
        b.machine.park(b.now)
    b.wait(2)
    b.machine.decide(b.now, prompt.number, True)
    assert b.stands_still() and b.target[2] == 0


def test_a_rejected_chunk_is_truncated_with_no_rows(bench):
    b = bench(approve="first").start()
    b.submit(5), b.decide(False)
    report = b.answer()
    assert (report.truncated, report.end_reason, report.executed) == (True, "rejected", [])


@pytest.mark.parametrize("park", [False, True])
def test_a_silent_client_loses_the_robot_within_two_seconds(bench, park):
    b = bench(park_on_disconnect=park).start(duration_s=5)
    b.submit(400)
    b.beating = False
    with pytest.raises(RobotError, match="busy"):
        b.connect("b")
    b.wait(2)
    assert b.machine.lease is None
    b.wait(10)
    assert b.target[2] < 2 * HZ and b.is_parked() == park


def test_the_clock_starts_at_the_first_action_and_pauses_for_learning(bench):
    b = bench(max_chunk_age_s=100).start(duration_s=1)
    b.wait(20), b.run(10)
    b.machine.lease.learning = True
    b.wait(20)
    report = b.run(100)
    assert (report.end_reason, len(report.executed)) == ("time_limit", 40)


def test_the_clock_parks_cools_down_restarts_and_counts_the_episode_once(bench):
    b = bench().start(duration_s=0.2, cooldown_s=3)
    b.run(5), b.wait(1)  # the clock runs out between chunks
    assert b.is_parked()
    report = b.run(5)
    assert (report.truncated, report.end_reason, report.executed) == (True, "time_limit", [])
    b.reset()
    assert b.stands_still(2)
    b.answer(), b.reset(), b.answer(), b.machine.leave(b.now, "a")
    assert b.machine.episodes == 1


def test_timing_changes_at_once_within_the_files_caps(bench):
    b = bench(max_duration_s=10, min_cooldown_s=2).start(duration_s=99)
    assert (b.machine.timing.duration_s, b.machine.timing.cooldown_s) == (10, 2)
    b.run(20)
    b.machine.set_timing(b.now, "a", 0.1, 50), b.wait(4)
    assert b.is_parked() and b.machine.cooldown_left(b.now) > 45
    b.machine.set_timing(b.now, "a", None, 0)
    assert b.machine.cooldown_left(b.now) == 0


def test_an_unpaced_simulators_clock_counts_ticks(bench):
    b = bench(hardware=False, paced=False).start(duration_s=0.5)
    b.run(10), b.wait(5)
    assert len(b.run(100).executed) == 15


def test_prefetch_never_stands_still_and_drops_only_the_rows_that_are_past(bench):
    b = bench().start()
    b.wait(3)  # a slow first inference skips nothing
    assert [row[2] for row in b.run(30, lead=15).executed] == list(range(1, 16))
    b.wait(10 / HZ)
    assert [row[2] for row in b.run(30, lead=15).executed] == [*range(16, 26), *range(41, 46)]


def test_a_prefetched_chunk_that_arrives_in_mid_tick_is_not_played_a_tick_late(bench):
    b = bench().start()
    b.run(30, lead=15), b.wait(9 / HZ)
    order = b.begin()
    b.submit(30, lead=15), b.finish(order)
    assert [row[2] for row in b.answer().executed] == [*range(16, 26), *range(41, 46)]


def test_the_operators_label_is_waited_for(bench):
    b = bench(ask_success=True).start(duration_s=0.1)
    assert b.run(20).label_pending
    b.ask("await_label"), b.wait(2)
    assert b.answers == [] and b.is_parked()
    b.decide(True)
    assert b.answer() is True


def test_a_reset_that_waits_does_not_restart_a_server_that_is_shutting_down(bench):
    b = bench().start()
    b.run(6), b.reset(), b.wait(2 / HZ)
    b.machine.shut_down(b.now), b.wait(3)
    assert b.answer().code == "shutdown" and b.is_parked() and b.machine.may_close


def test_a_command_that_raised_does_not_make_the_next_step_a_double_one(bench):
    b = bench(park_path=[[1, 0, None]]).start()
    b.run(2, goal=(1, 0)), b.submit(5, goal=(1, 0)), b.begin()
    b.machine.failed(b.now, "the bus is down")  # and that target never reached the motors
    b.machine.release(b.now, "me"), b.machine.park(b.now), b.wait(3)
    assert b.is_parked()


def test_an_abandoned_chunk_runs_neither_on_a_late_approval_nor_on_a_late_arrival(bench):
    b = bench(approve="every").start()
    b.submit(5)
    prompt = b.machine.prompt
    b.machine.abandon(b.now, "a"), b.machine.decide(b.now, prompt.number, True)
    assert b.answer().end_reason == "interrupted"
    with pytest.raises(RobotError, match="out of turn"):
        b.reset()
    assert b.stands_still() and b.target[2] == 0


def start_run(b):
    b.connect(unattended=True).reset()
    b.answer()
    return b


@pytest.mark.parametrize("what", ["stop", "fault", "h", "h between episodes", "stop between runs"])
def test_no_run_moves_hardware_again_until_a_person_says_so(bench, what):
    b = start_run(bench(park_on_disconnect=True))
    b.run(6)
    if what == "h between episodes":
        b.reset(), b.wait(2 / HZ)
    elif what == "stop between runs":
        b.machine.leave(b.now, "a"), b.wait(1)
    if what.startswith("h"):
        b.machine.park(b.now), b.wait(1)
        assert b.is_parked()
    else:
        b.machine.report_fault(b.now, "jammed") if what == "fault" else b.machine.stop(b.now, "me")
        b.machine.resume("someone, too early")
        b.machine.release(b.now, "me")
    b.machine.drop(b.now, "a", "its run ended")
    b.connect("the next run", unattended=True)
    with pytest.raises(RobotError, match="release --let-runs-move"):
        b.reset()
    assert b.stands_still()
    b.answers = []
    b.machine.resume("me"), b.reset(), b.answer()
    assert len(b.run(2).executed) == 2


@pytest.mark.parametrize("approve", ["never", "first"])
def test_a_run_that_ends_after_a_release_leaves_hardware_where_it_was_stopped(bench, approve):
    b = start_run(bench(approve=approve))
    b.run(6), b.machine.stop(b.now, "me"), b.machine.release(b.now, "me"), b.machine.leave(b.now, "a")
    assert b.stands_still() and b.torque


def test_a_run_that_finds_a_stop_from_before_a_restart_is_paused_too(bench):
    b = bench()
    b.boot(stopped="me"), b.connect(unattended=True)
    with pytest.raises(RobotError, match="stopped by me"):
        b.reset()
    b.machine.release(b.now, "me")
    with pytest.raises(RobotError, match="paused"):
        b.reset()


def test_closing_does_not_make_the_move_home_that_the_operator_has_just_refused(bench):
    b = bench(approve="first").start()
    b.run(6), b.machine.stop(b.now, "me"), b.machine.release(b.now, "me"), b.reset(), b.tick()
    assert b.machine.prompt.kind == "park"
    b.decide(False), b.machine.leave(b.now, "a")
    assert b.stands_still() and "h or Ctrl+C parks it" in b.notes[-1].details["message"]

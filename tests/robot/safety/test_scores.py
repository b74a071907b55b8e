"""Reward is counted over the episode's whole clock, and the clock's rate is measured."""

import pytest

from rollwright.robot.operator.screen import note_line, prompt_lines
from rollwright.robot.safety.messages import ClientSettings, TickResult
from tests.robot.logged_arm import HZ


def play(h, think_s=0.0, drag_s=0.0):
    """One episode's reports. The policy thinks before each chunk, and the driver drags in each tick."""
    reports = []
    while not (reports and reports[-1].end_reason):
        h.wait(think_s)
        h.submit(10)
        while not h.answers:
            command = h.begin()
            h.lag(drag_s)
            h.finish(command)
        reports.append(h.answers.pop())
    return reports


@pytest.mark.parametrize(("think_s", "rows"), [(0, 100), (0.2, 50), (1, 20), (5, 10)])
def test_the_return_is_the_same_however_long_the_policy_thinks(harness, think_s, rows):
    h = harness().start(duration_s=2)
    reports = play(h, think_s)
    assert sum(report.reward for report in reports) == 2 * HZ == h.scored
    assert sum(len(report.executed) for report in reports) == rows
    assert sum(report.waiting_ticks for report in reports) == 2 * HZ - rows
    assert sum(report.clock_s for report in reports) == pytest.approx(2)
    assert h.said("warning") == []


def test_waiting_earns_for_the_next_row_and_never_for_a_mere_observation(harness):
    h = harness().start()
    h.run(3)
    h.wait(1)
    h.ask("observe")
    assert h.answer().reward == 0
    report = h.run(2)
    assert (report.reward, report.longest_gap_s) == (HZ + 2, pytest.approx(1 + 1 / HZ))


def test_a_stall_that_lasts_to_the_episodes_end_is_its_longest_gap(harness):
    h = harness().start(duration_s=2)
    h.run(3)
    h.wait(3)
    h.ask("observe")
    assert h.answer().longest_gap_s == pytest.approx(2 - 2 / HZ, abs=1 / HZ)


def test_one_unknown_reward_while_waiting_makes_the_next_rows_unknown(harness):
    h = harness().start()
    h.run(3)
    h.outcome = TickResult(None)
    h.tick()
    h.outcome = TickResult(1.0)
    assert (h.run(2).reward, h.run(2).reward) == (None, 2)


def test_nothing_is_scored_before_the_first_row_or_during_approval_or_learning(harness):
    h = harness(approve="every").start()
    h.wait(1)
    h.run(2)
    h.machine.configure(h.now, "a", ClientSettings(), learning=True)
    h.wait(1)
    h.submit(2)
    h.wait(1)
    report = h.answer()
    assert (h.scored, report.reward, report.waiting_ticks) == (4, 2, 0)
    assert (report.clock_s, report.longest_gap_s) == pytest.approx((2 / HZ, 1 / HZ))


def test_an_unpaced_simulator_neither_waits_nor_has_a_rate(harness):
    h = harness(hardware=False, paced=False).start(duration_s=0.5)
    reports = play(h, think_s=0.2, drag_s=0.1)
    assert h.scored == HZ / 2 and h.said("warning") == []
    assert {(one.waiting_ticks, one.clock_s, one.longest_gap_s) for one in reports} == {(0, 0, 0)}


@pytest.mark.parametrize("approve", ["never", "every"])
def test_success_while_waiting_ends_the_episode_and_the_chunk_that_comes_meanwhile_never_runs(
    harness, approve
):
    h = harness(approve=approve).start()
    h.run(3)
    h.outcome = TickResult(10.0, success=True, terminated=True)
    command = h.begin()
    h.submit(5)
    h.finish(command)
    report = h.answer()
    assert (report.end_reason, report.success, report.reward, report.executed) == ("success", True, 10, [])
    h.wait(1)
    assert h.is_parked() and h.target[2] == 3 and h.snapshot.prompt is None


def test_an_episode_that_is_stopped_in_its_winning_tick_is_truncated_and_not_terminated(harness):
    h = harness().start()
    h.submit(5)
    h.outcome = TickResult(10.0, success=True, terminated=True)
    command = h.begin()
    h.machine.stop(h.now, "me")
    h.finish(command)
    report = h.answer()
    assert report.end_reason == "stopped"
    assert (report.success, report.terminated, report.truncated) == (False, False, True)


def test_a_waiting_tick_that_is_under_way_when_the_clock_runs_out_still_counts(harness):
    h = harness().start(duration_s=0.1)
    h.run(3)
    command = h.begin()
    h.lag(0.1)
    h.submit(5)
    h.finish(command)
    assert h.answer().reward == 1


@pytest.mark.parametrize("duration_s", [0.5, 4])
def test_a_dragging_driver_is_measured_and_warned_of_once_in_each_episode(harness, duration_s):
    h = harness().start(duration_s=duration_s)
    reports = play(h, drag_s=1.5 / HZ)
    ticks = sum(len(report.executed) + report.waiting_ticks for report in reports)
    assert ticks / sum(report.clock_s for report in reports) == pytest.approx(HZ / 2.5, rel=0.1)
    h.reset()
    h.answer()
    play(h, drag_s=0.2 / HZ)
    first, second = (note["message"] for note in h.said("warning"))
    assert first.startswith("episode 1 runs at 2") and second.startswith("episode 2 runs at 4")


def test_ticks_that_are_missed_at_an_episodes_very_end_lower_its_rate_too(harness):
    h = harness().start(duration_s=1)
    h.run(25)
    h.lag(0.5)
    h.tick()
    assert h.run(1).clock_s == pytest.approx(0.5)
    assert "runs at 25.0 Hz" in h.said("warning")[0]["message"]


def test_the_console_calls_each_episode_what_its_client_does_even_one_with_no_row(harness):
    h = harness(approve="every", ask_success=True).connect(duration_s=0.1)
    shown = []

    def answer(yes):
        h.wait(0.5)
        shown.extend(prompt_lines(h.snapshot.prompt, h.snapshot))
        h.decide(yes)

    h.reset("7")
    answer(True)
    assert h.answer().name == "7"
    h.submit(5)
    answer(False)
    h.answer()
    h.reset("8")
    h.answer()
    h.run(20)
    answer(True)
    h.collect()
    text = "\n".join([*shown, *(note_line(note, True) or "" for note in h.notes)])
    for said in (
        "before episode 7",
        "of episode 7",
        "episode 7 ended",
        "Did episode 8",
        "episode 8 labelled",
    ):
        assert said in text

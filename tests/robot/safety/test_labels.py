"""The operator's verdict, on the state machine alone."""

import pytest

from rollwright.robot.operator.screen import prompt_lines
from rollwright.robot.safety.labels import REVIEW_S, partial_credit
from rollwright.robot.safety.messages import Mark, Scene, SharedScene, TickResult
from rollwright.robot.safety.states import State

RUBRIC = ("grasped", "lifted", "placed")


def in_mid_chunk(h, key="a"):
    h.ask("reset", Scene(key=key))
    h.mark("asked")
    h.answer()
    h.submit(30)
    h.wait(0.1)
    return h


def end(h, **mark):
    h.machine.label(h.now, h.snapshot.running_label.episode, Mark(**mark))
    return h.answer(approve=False)


def correct(h, **mark):
    h.machine.label(h.now, h.snapshot.last_label.episode, Mark(**mark))
    return h.snapshot.last_label


@pytest.mark.parametrize(
    ("mark", "reason"),
    [({"success": True}, "success"), ({"success": False}, "failure"), ({"void": True}, "void")],
)
def test_a_verdict_ends_the_episode_at_once_and_parks(harness, mark, reason):
    h = in_mid_chunk(harness().connect())
    ran = 30 - h.snapshot.rows_left
    report = end(h, **mark)
    assert (report.end_reason, report.terminated, len(report.executed)) == (reason, reason == "success", ran)
    h.wait(2)
    assert h.is_parked() and h.target[2] == ran and not h.snapshot.cooldown_left_s


def test_a_failure_outranks_a_success_in_the_tick_under_way(harness):
    h = in_mid_chunk(harness().connect())
    command, h.outcome = h.begin(), TickResult(1.0, True, True)
    h.machine.label(h.now, 1, Mark(success=False))
    h.finish(command)
    report = h.answer()
    assert (report.success, report.terminated, report.label.success) == (False, False, False)


def test_an_episode_that_has_not_moved_can_only_be_voided(harness):
    h = harness().start()
    h.machine.label(h.now, 1, Mark(success=True))
    assert h.snapshot.state is State.RUNNING and "has not begun" in h.said("warning")[0]["message"]
    h.machine.label(h.now, 1, Mark(void=True))
    assert h.snapshot.last_label.void


@pytest.mark.parametrize(("stages", "score", "stage"), [(0, 0, None), (2, 2 / 3, "lifted"), (3, 1, "placed")])
def test_a_rubric_asks_how_far_a_failure_got(harness, stages, score, stage):
    h = in_mid_chunk(harness(rubric=RUBRIC).connect())
    assert end(h, success=False).label_pending
    h.ask("await_label")
    correct(h, stages=4)
    h.wait(1)
    assert not h.answers and "0 no stage, 1 grasped" in prompt_lines(h.snapshot.prompt, h.snapshot)[-1]
    correct(h, stages=stages)
    label = h.answer()
    assert (label.success, partial_credit(label, RUBRIC)) == (stages == 3, {"score": score, "stage": stage})
    assert not h.said("correction")


def test_a_drivers_success_has_full_credit_unasked(harness):
    h = in_mid_chunk(harness(rubric=RUBRIC).connect())
    h.outcome = TickResult(1.0, True, True)
    report = h.answer()
    assert (report.label.stages, report.label_pending, h.snapshot.prompt) == (3, False, None)


def test_a_stopped_episode_scores_nothing_and_can_be_voided_but_made_no_success(harness):
    h = in_mid_chunk(harness(rubric=RUBRIC).connect())
    h.machine.stop(h.now, "me")
    assert h.answer().label.stages == 0
    assert not correct(h, success=True).success and not correct(h, stages=3).success
    assert correct(h, stages=1).stages == 1 and correct(h, void=True).void
    assert correct(h, stages=2).stages == 1 and h.snapshot.halt


def test_a_correction_outlasts_its_client_and_a_new_try_under_its_key_forgets_it(harness):
    h = in_mid_chunk(harness().connect())
    end(h, success=True)
    h.machine.drop(h.now, "a", "it died")
    correct(h, success=False)
    assert h.snapshot.corrected["a"].success is False
    assert h.said("correction") == [{"episode": 1, "name": "1", "success": False, "was": True}]
    in_mid_chunk(h.connect("b"), "a")
    assert h.snapshot.corrected == {}


def test_no_reset_goes_on_while_a_note_is_written_unless_its_console_is_lost(harness):
    h = harness().connect()
    for name in ("one", "two"):
        h.machine.add_console(h.now, name)
    h.machine.write(h.now, "one", True)
    h.reset()
    assert h.stands_still() and h.snapshot.at_rest
    h.machine.lose_console(h.now, "one", "it closed")
    assert h.answer().observation == 1


def test_a_runs_end_waits_for_a_correction_and_says_when_one_comes_too_late(harness):
    h = in_mid_chunk(harness().connect())
    h.machine.add_console(h.now, "one")
    end(h, success=True)
    h.ask("await_label", True)
    h.machine.write(h.now, "one", True)
    h.wait(REVIEW_S + 1)
    correct(h, success=False)
    h.machine.write(h.now, "one", False)
    h.wait(REVIEW_S - 1)
    assert not h.answers and not h.said("warning")
    assert h.answer(approve=False).success is False
    correct(h, success=True)
    assert "only the audit log" in h.said("warning")[0]["message"]


def test_a_run_whose_operator_has_never_labelled_ends_at_once(harness):
    h = harness().start(duration_s=0.1)
    h.machine.add_console(h.now, "one")
    h.run(20)
    h.ask("await_label", True)
    h.collect()
    assert h.answers and not h.said("prompt")


@pytest.mark.parametrize("hardware", [True, False])
def test_a_shared_scene_is_asked_for_on_hardware_even_without_approvals(harness, hardware):
    h = harness(hardware=hardware).connect()
    h.machine.add_console(h.now, "one")
    h.ask("reset", Scene(shared=SharedScene("7.1")))
    h.mark("asked")
    h.wait(0.2)
    prompt = h.snapshot.prompt
    assert bool(prompt) == hardware
    assert not prompt or "as it was for episode 7.1" in prompt_lines(prompt, h.snapshot)[-1]


def test_a_client_that_concludes_parks_the_arm_and_leaves_the_verdict_to_the_driver_and_the_operator(harness):
    h = harness().connect()
    h.ask("reset", Scene(key="a"))
    h.mark("asked")
    h.answer()
    h.outcome = TickResult(0.0, False)
    h.run(3)
    h.ask("conclude")
    report = h.answer(approve=False)
    assert (report.end_reason, report.terminated, report.success) == ("judged", True, False)
    h.wait(2)
    assert h.is_parked() and h.target[2] == 3
    assert correct(h, success=True).success and "a" in h.snapshot.corrected

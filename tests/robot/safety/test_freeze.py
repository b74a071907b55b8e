import numpy as np
import pytest

from rollwright.robot.safety.freeze import FreezeWatch


def watch(frame_at, times, driven=lambda now: now):
    """The time and the text of the first fault, and of the first warning."""
    camera, fault, warning = FreezeWatch("wrist"), None, None
    for now in times:
        camera.see(np.array([frame_at(now)]), now, driven(now))
        fault = fault or (camera.fault and (now, camera.fault)) or None
        warning = warning or (camera.warning and (now, camera.warning)) or None
    return fault, warning


TENTHS = np.arange(0, 30, 0.1)


@pytest.mark.parametrize(("fps", "within_s"), [(30, 1.2), (5, 1.2), (1, 4.2)])
def test_a_live_camera_that_freezes_is_named(fps, within_s):
    (when, text), warning = watch(lambda now: int(min(now, 10) * fps), TENTHS)
    assert 10 < when <= 10 + within_s and "'wrist' is frozen" in text and warning is None


def test_a_camera_that_never_changes_is_named_in_a_warning():
    fault, (when, text) = watch(lambda now: 0, TENTHS)
    assert fault is None and when < 2 and "'wrist' never changes" in text and "still_cameras" in text


@pytest.mark.parametrize("fps", [0.7, 1, 2, 5, 15])
def test_a_slow_camera_raises_no_alarm_however_it_is_looked_at(fps):
    random = np.random.default_rng(0)
    for _ in range(20):
        times, phase = np.cumsum(random.choice([0.01, 0.1, 0.1, 0.1, 0.7, 20], 100)), random.random()
        assert watch(lambda now, phase=phase: int(now * fps + phase), times) == (None, None)


def test_a_camera_that_gives_one_frame_an_episode_never_comes_to_count_as_slow():
    camera = FreezeWatch("wrist")
    for episode in range(10):
        for now in 60 * episode + TENTHS[:60]:
            camera.see(np.array([episode]), now, now)
        assert camera.fault if episode else camera.warning


def test_a_camera_without_noise_may_repeat_itself_while_no_row_runs():
    assert watch(lambda now: int(min(now, 10) * 30), TENTHS, driven=lambda now: min(now, 10)) == (None, None)


def test_a_frozen_camera_holds_the_arm_until_it_is_live_again_and_does_not_keep_it_from_parking(harness):
    h = harness().start()
    h.submit(100)
    h.wait(0.1)
    h.frozen = "the camera 'wrist' is frozen"
    h.mark("blind")
    report = h.answer()
    assert (report.end_reason, report.fault, len(report.executed)) == ("fault", h.frozen, 5)
    h.machine.release(h.now, "me")
    h.reset()
    h.answer()
    assert h.run(5).end_reason == "fault"
    h.machine.release(h.now, "me")
    h.frozen = ""
    h.mark("sighted")
    h.reset()
    h.answer()
    assert len(h.run(5).executed) == 5


def test_both_ends_are_told_of_a_doubtful_camera_once_in_each_episode(harness):
    h = harness().start()
    h.doubts = ("the camera 'wrist' never changes",)
    assert [h.run(5).warnings, h.run(5).warnings] == [[*h.doubts], []]
    assert h.said("warning") == [{"message": h.doubts[0]}]

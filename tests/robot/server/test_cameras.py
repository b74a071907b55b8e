"""Slow cameras on a made-up clock, and frozen ones through a real server."""

import threading
import time
from queue import SimpleQueue

import numpy as np
import pytest

from rollwright.robot.server.camera_thread import CameraThread
from tests.robot.logged_arm import MAX_TAG, LoggedArm
from tests.robot.server.fake_time import FakeTime
from tests.robot.servers import wait_until

DT = 1 / 30


class Camera:
    """Each call of `observe` waits until the test lets it end. Its one leaf is the call's number."""

    def __init__(self, monkeypatch, takes_s, max_age_s=0.1):
        self.clock, self.takes_s = FakeTime(monkeypatch), takes_s
        self.calls, self.threads, self._ends = 0, set(), SimpleQueue()
        self.thread = CameraThread(self._observe, 1 / DT, max_age_s, {})
        for _ in range(3):  # it learns how slow the camera is
            look = self.thread.ask()
            self.end_call(self.calls_ended + 1)
            look.leaves.result(60)

    calls_ended = 0

    def _observe(self):
        self.calls += 1
        self.threads.add(threading.get_ident())
        number = self.calls
        self._ends.get(timeout=60)
        return [number]

    def end_call(self, number):
        wait_until(lambda: self.calls == number)
        self.clock.now += self.takes_s
        self.calls_ended = number
        self._ends.put(None)

    def step(self):
        self.thread.row_ran(rows_left=0)
        return self.thread.ask(ready=True)


def test_single_steps_each_get_a_new_observation_without_waiting_for_a_camera_that_takes_a_tick(monkeypatch):
    camera = Camera(monkeypatch, takes_s=0.033)
    first = camera.step()
    camera.end_call(4)
    assert first.leaves.result(60) == [4]
    for number in range(5, 30):
        camera.end_call(number)
        wait_until(lambda number=number: camera.calls == number + 1)
        look = camera.step()
        assert look.leaves.result(0) == [number] and camera.clock.now - look.asked_at < 0.04
    assert len(camera.threads) == 1 and threading.get_ident() not in camera.threads
    again = camera.step()  # before the next one is there
    assert not again.leaves.done()
    camera.clock.now += 1  # the policy has stopped stepping, so the looking ahead stops too
    camera.end_call(30)
    assert again.leaves.result(60) == [30]
    asked = camera.step()
    camera.clock.now += 1
    camera.end_call(31)
    assert asked.leaves.result(60) == [31] and asked.asked_at == pytest.approx(camera.clock.now - 1.033)


def test_whoever_needs_a_fresh_observation_gets_one_that_begins_after_they_ask(monkeypatch):
    camera = Camera(monkeypatch, takes_s=0.033)
    camera.thread.row_ran(rows_left=2)
    camera.end_call(4)
    wait_until(lambda: camera.calls == 5)
    fresh = camera.thread.ask()
    later = camera.thread.ask(ready=True)  # and nobody then gets an older one
    camera.clock.now += 1
    for number in (5, 6, 7):
        camera.end_call(number)
    assert (fresh.leaves.result(60), later.leaves.result(60)) == ([6], [7])


@pytest.mark.parametrize(("takes_s", "max_age_s"), [(0.001, 0.1), (0.033, 0), (0.5, 0.1)])
def test_nothing_is_begun_ahead_if_the_camera_is_quick_or_it_would_be_too_old(
    monkeypatch, takes_s, max_age_s
):
    camera = Camera(monkeypatch, takes_s, max_age_s)
    camera.thread.row_ran(rows_left=1)
    camera.clock.now += DT
    look = camera.step()
    assert look.asked_at == camera.clock.now
    camera.end_call(4)
    assert look.leaves.result(60) == [4]


class Noisy(LoggedArm):
    """Its camera is live until the file `freeze` exists."""

    frame = None

    def observe(self):
        if self.frame is None or not (self.arm.path.parent / "freeze").exists():
            self.frame = np.random.default_rng().integers(0, 256, (16, 24, 3), np.uint8)
        return {**super().observe(), "image": self.frame}


class NoisySim(Noisy):
    def advance(self, dt):
        pass


class Lagging(LoggedArm):
    def observe(self):
        observation = super().observe()
        time.sleep(0.03)
        return observation


def test_a_camera_that_freezes_in_mid_chunk_holds_the_arm(rig):
    env = rig.serve(driver=f"{__name__}:Noisy").running()
    env.step_chunk(rig.rows(20))
    (rig.folder / "freeze").touch()
    info = env.step_chunk(rig.rows(4000))[4]
    assert info["end_reason"] == "fault" and "the camera 'image' is frozen" in info["fault"]
    wait_until(lambda: "FAULT: the camera 'image' is frozen" in rig.server.output())
    assert rig.arm.torque


@pytest.mark.parametrize(
    ("settings", "warned"),
    [
        ({"driver": f"{__name__}:Noisy"}, True),
        ({"driver": f"{__name__}:Noisy", "still_cameras": ["image"]}, False),
        ({"driver": f"{__name__}:NoisySim"}, False),
    ],
)
@pytest.mark.filterwarnings("ignore:the camera")
def test_a_camera_that_never_changes_is_warned_of_unless_it_is_excused_or_simulated(rig, settings, warned):
    (rig.folder / "freeze").touch()
    env = rig.serve(**settings).running()
    assert len(env.step_chunk(rig.rows(120))[4]["executed"]) == 120
    env.step_chunk(rig.rows(1))
    env.close()
    wait_until(lambda: "left: it closed" in rig.server.output())
    assert ("the camera 'image' never changes" in rig.server.output()) == warned


def test_a_slow_cameras_observations_never_go_back_and_one_that_is_asked_for_is_fresh(rig):
    env = rig.serve(driver=f"{__name__}:Lagging", max_observation_age_s=1).running()
    sent = rig.rows(30)
    seen = [env.step(row)[0]["joints"][2] for row in sent]
    assert seen == sorted(seen) and (seen < sent[:, 2]).any()
    assert env.observe()["joints"][2] == sent[-1, 2]


def test_an_episode_that_ends_while_the_policy_thinks_is_last_seen_before_the_arm_has_parked(rig):
    env = rig.serve(park_speed=[0.25, 0.25, MAX_TAG]).running()
    env.set_episode_timing(duration_s=0.001)
    wait_until(rig.is_parked)
    observation, *_, info = env.step_chunk(rig.rows(5))
    assert info["end_reason"] == "time_limit" and observation["joints"][0] > 0
    assert env.reset()[0]["joints"][0] == 0

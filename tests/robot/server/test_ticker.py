"""The real control loop on a made-up clock, with a driver that is late wherever a test says."""

import random

import numpy as np
import pytest

from rollwright.robot.config.robot_file import RobotFile
from rollwright.robot.safety.machine import Machine
from rollwright.robot.safety.messages import Chunk, Scene
from rollwright.robot.server.backends import DriverBackend
from rollwright.robot.server.control_loop import ControlLoop
from tests.robot.judge import Judge
from tests.robot.logged_arm import HZ, SETTINGS, LoggedArm, rows
from tests.robot.server.fake_time import FakeTime
from tests.robot.servers import write_robot_file

PLACES = ["position", "before the write", "after the write", "outcome", "sleep"]


class LateArm:
    observation_space, action_space = LoggedArm.observation_space, LoggedArm.action_space

    def __init__(self, clock, late, between_ticks):
        self.clock, self.late, self.between_ticks = clock, late, between_ticks
        self.pose, self.log = np.zeros(3), [{"event": "asked"}]

    def note(self, event, **details):
        self.log.append({"event": event, "time": self.clock.now, "pose": self.pose.tolist(), **details})

    def observe(self):
        return self.observation_space.sample()

    def position(self):
        self.between_ticks()
        self.clock.now += self.late("position")
        return self.pose

    def command(self, target):
        self.clock.now += self.late("before the write")
        self.note("command", target=target.tolist())
        self.pose = target
        self.clock.now += self.late("after the write")

    def set_torque(self, on):
        self.note("torque", on=on)

    def outcome(self):
        self.clock.now += self.late("outcome")
        return 0.0, False


@pytest.fixture
def gaps(tmp_path, monkeypatch):
    """The ticks between the targets of one long chunk, in which `late(place)` gives each delay in ticks."""

    def run(late, count=100):
        def client():
            loop.apply(Machine.heartbeat, "a")
            robot = loop.snapshot()
            if robot.stage and not robot.chunks:
                loop.apply(Machine.submit, "a", 2, Chunk(list(rows(1, count).astype(float)), "boot", 1, 1))
            elif robot.halt or (robot.stage and not robot.rows_left):
                loop.apply(Machine.stop, "the test")
                loop.apply(Machine.shut_down)
                loop.end_if_finished()

        clock = FakeTime(monkeypatch, oversleep=lambda: late("sleep") / HZ)
        file = RobotFile(write_robot_file(tmp_path, {**SETTINGS, "max_episode_duration_s": 1e6}))
        arm = LateArm(clock, lambda place: late(place) / HZ, client)
        limits = file.limits(arm)
        machine = Machine(file.rules(limits, True, "never"), "boot")
        loop = ControlLoop(machine, DriverBackend(arm, limits, file), None, lambda note: None)
        loop.apply(Machine.connect, "a", "a")
        loop.apply(Machine.set_timing, "a", 1e6, 0, True)
        loop.apply(Machine.reset, "a", 1, Scene())
        loop.run()
        times = [line["time"] for line in arm.log if line["event"] == "command" and line["target"][2]]
        assert Judge().read(arm.log).broken == [] and len(times) == count
        return np.diff(times) * HZ

    return run


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("ticks", [0.6, 1.5, 10])
def test_the_target_after_a_late_one_is_not_sent_early(gaps, place, ticks):
    calls = iter(range(10**6))
    found = gaps(lambda at: ticks if at == place and next(calls) == 40 else 0)
    assert found.min() >= 0.75 - 1e-6 and (np.abs(found - 1) > 1e-6).sum() <= 2


@pytest.mark.parametrize("place", PLACES[:4])
def test_a_driver_that_steadily_takes_most_of_a_tick_keeps_the_rate(gaps, place):
    assert gaps(lambda at: 0.7 if at == place else 0) == pytest.approx(1)


def test_jitter_does_not_lower_the_rate(gaps):
    draw = random.Random(0)
    assert gaps(lambda at: draw.uniform(0, 0.06)).mean() == pytest.approx(1, abs=0.01)


def test_no_stretch_is_faster_than_max_speed_however_the_driver_is_late(gaps):
    draw = random.Random(0)
    found = gaps(lambda at: draw.choice([0.3, 0.9, 1.5, 7]) if draw.random() < 0.1 else 0, count=4000)
    ahead = np.cumsum(1 - found)  # of a clock that ticks evenly
    assert (ahead - np.minimum.accumulate(ahead)).max() <= 0.25 + 1e-6 and (found > 1.2).sum() > 1000

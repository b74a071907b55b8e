import signal
import sys

import pytest
from gymnasium import spaces

from rollwright.config.document import ConfigError, parse_document
from rollwright.robot.config.robot_file import RobotFile
from rollwright.robot.server.backends import DriverBackend
from rollwright.robot.server.check import check_robot_file, is_robot_file
from tests.robot.logged_arm import LoggedArm
from tests.robot.servers import ROOT, wait_until, write_robot_file


class Unopened(LoggedArm):
    def __init__(self, port="/dev/arm"):
        pass

    def position(self):
        return [0, 0, 0]

    def observe(self):
        return self.observation_space.sample()

    def close(self):
        pass


class NanLimit(Unopened):
    def __init__(self):
        self.action_space = type(self.action_space)(-1, 1, (3,))
        self.action_space.high[1] = float("nan")


class InDegrees(Unopened):
    action_space = spaces.Box(-90, 90, (3,))


class Conveyor(Unopened):
    def advance(self, dt):
        raise AssertionError("the belt has moved")


class LoggedConveyor(LoggedArm):
    advance = Conveyor.advance


DRIVER = f"driver: {__name__}:Unopened\n"
GOOD = DRIVER + "max_speed: 1.5\nhome: [0, 0, null]\n"


def load(tmp_path, text, approve=None):
    (path := tmp_path / "robot.yaml").write_text(text)
    file = RobotFile(path)
    driver = file.build_driver()
    limits = file.limits(driver)
    DriverBackend(driver, limits, file)
    return file.rules(limits, file.is_hardware(driver), approve)


def test_hardware_defaults_are_the_careful_ones(tmp_path):
    rules = load(tmp_path, GOOD)
    assert (rules.approve, rules.wait_for_scene, rules.park_on_disconnect) == ("first", True, False)
    assert rules.limits.step[0] == 1.5 / 30 and rules.limits.park_step[0] == 0.5 / 30
    assert not load(tmp_path, GOOD, "never").wait_for_scene


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DRIVER, "max_speed: required"),
        (DRIVER + "max_speed: .nan", ":2: max_speed: expected a finite number"),
        (DRIVER + "max_speed: 0", ":2: max_speed"),
        (DRIVER + "max_speed: [1, 1]", ":2: max_speed: expected one number, or 3"),
        (DRIVER + "max_speed: 1e-9\nhome: [0, 0, null]", "too slow"),
        (DRIVER + "max_speed: 1\nhome: [0, 0]", ":3: home: expected 3 values"),
        (DRIVER + "max_speed: 1\nhome: [0, 90, null]", "outside the joint's limits"),
        (DRIVER + "max_speed: 1\nhome: [null, null, null]", "every joint is null"),
        (GOOD + "home_tolerance: 1", ":4: home_tolerance: covers all of joint 0's range"),
        (GOOD + "park_speed: 2", ":4: park_speed: must not be above"),
        (GOOD + "park_path: [[0, 0, null], [5, 0, null]]", ":4: park_path"),
        (GOOD + "realtime: false", "only a simulator"),
        (GOOD + "realtime: false\nhardware: false", "only a simulator"),
        (GOOD.replace("Unopened", "Conveyor") + "realtime: false\nhardware: true", "only a simulator"),
        ("env: {id: CartPole-v1}\nhardware: true", ":2: hardware: applies to a driver only"),
        (GOOD + "start: [0, 0]", ":4: start: expected 3 values"),
        (GOOD + "start: [0, 90, null]", "outside the joint's limits"),
        (GOOD + "still_cameras: [imag]", ":4: still_cameras: .*did you mean 'image'"),
        (GOOD + "options: {prot: a}", "did you mean 'port'"),
        (GOOD + "on_disconect: park", "did you mean 'on_disconnect'"),
        (GOOD.replace("Unopened", "NanLimit"), "limits must be finite"),
        ("driver: simarm\nmax_speed: 1", "did you mean 'sim-arm'"),
        ("env: {id: CartPole-v1}\nmax_speed: 1", ":2: max_speed: applies to a driver only"),
        (GOOD + "env: {id: CartPole-v1}", "exactly one of"),
        (GOOD + "teleop: {}", ":4: teleop: expected exactly one of `type` and `target`"),
        (GOOD + "teleop: {type: keybord}", ":4: teleop.type"),
        (GOOD + "teleop: {type: keyboard}\nrealtime: false", ":5: realtime: .*a person"),
        (GOOD + "teleop: {target: 'no_such_module:Hand'}", ":4: teleop.*no_such_module"),
        (GOOD + "teleop: {target: 'collections:Counter'}", ":4: teleop.*no read"),
        (
            GOOD + "teleop: {target: 'tests.robot.logged_hand:Script', kwargs: {foldr: a}}",
            ":4: teleop.*folder",
        ),
        ("env: {id: CartPole-v1}\nteleop: {type: keyboard}", ":2: teleop: applies to a driver only"),
    ],
)
def test_a_wrong_file_is_refused_with_its_place_and_cause(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "doubted"),
    [
        (GOOD, []),
        (GOOD + "home_tolerance: 0.5", ["over a tenth"]),
        (GOOD.replace("Unopened", "Conveyor"), ["because it has an `advance` method"]),
        (GOOD.replace("Unopened", "Conveyor") + "hardware: false", []),
        (GOOD.replace("Unopened", "InDegrees") + "home_tolerance: 2", ["max_tracking_error suits radians"]),
    ],
)
def test_check_doubts_tolerances_that_do_not_suit_the_limits(rig, monkeypatch, text, doubted):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    lines = check_robot_file(write_robot_file(rig.folder, text))
    doubts = [line for line in lines if line.startswith("warning:")]
    assert all(part in doubt for part, doubt in zip(doubted, doubts, strict=True))


def test_start_keeps_a_joint_that_is_null_as_it_is_at_home_and_check_shows_it(rig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    lines = check_robot_file(rig.write(home=[0, -0.5, None], start=[0.25, None, None]))
    assert "episodes begin at [0.25, -0.5, null], reached from home in a straight line" in lines


def test_the_server_says_when_advance_alone_makes_a_simulator_and_the_file_overrules_it(rig):
    rig.serve(driver=f"{__name__}:LoggedConveyor")
    wait_until(lambda: "because it has an `advance` method" in rig.server.output())
    rig.server.signal(signal.SIGINT)
    rig.server.wait()
    code, output = rig.run(
        "serve", rig.write(driver=f"{__name__}:LoggedConveyor", hardware=True), "--port", 0
    )
    assert code == 2 and "not a terminal" in output
    rig.serve(driver=f"{__name__}:LoggedConveyor", hardware=True).running()
    assert rig.call("Describe").hardware and rig.tags() == [1, 2, 3, 4, 5]
    assert "`advance`" not in rig.server.output()


def test_hardware_false_makes_a_simulator_of_a_driver_without_advance(tmp_path):
    assert not load(tmp_path, GOOD + "hardware: false").hardware


def test_an_env_that_says_it_is_hardware_is_not_served(tmp_path):
    (path := tmp_path / "robot.yaml").write_text("env: {target: 'tests.envs.test_adapters:Machine'}")
    with pytest.raises(ConfigError, match=r":1: env: .* through a `driver`"):
        RobotFile(path).build_env()


def test_a_robot_file_is_told_from_an_experiment():
    verdicts = [
        is_robot_file(parse_document(text, "f")) for text in (GOOD, "env: {id: A}", "name: a\nruns: {}")
    ]
    assert verdicts == [True, True, False]


def test_check_prints_the_pose_before_home_is_set_and_leaves_a_raised_arm_holding(rig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    rig.arm.pose[:], rig.arm.torque = [0.25, -0.5, 10], True
    lines = check_robot_file(rig.write(home=None))
    assert "measured pose: [0.25, -0.5, 10]" in lines and "`home` is not set" in lines[-2]
    assert rig.arm.torque and [event["event"] for event in rig.arm.events()] == ["boot"]


def test_a_wrong_file_does_not_close_the_driver_that_it_was_checked_against(rig):
    for home in (None, [0, 0]):
        code, output = rig.run("serve", rig.write(home=home), "--port", 0, "--approve", "never")
        assert code == 2 and "home" in output and "Traceback" not in output
    assert rig.arm.events("close") == []


def test_hardware_is_the_same_robot_in_a_moved_folder_and_another_with_another_driver(tmp_path):
    def names(folder, driver):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "moved_arm.py").write_text(driver)
        (tmp_path / folder / "robot.yaml").write_text("{driver: 'moved_arm:Arm', max_speed: 1}")
        file = RobotFile(tmp_path / folder / "robot.yaml")
        file.driver_factory()
        try:
            return set(file.names(hardware=True))
        finally:
            del sys.modules["moved_arm"]
            sys.path.remove(str(tmp_path / folder))

    before = names("before", "class Arm: port = 0")
    assert before & names("after", "class Arm: port = 0")
    assert not before & names("other", "class Arm: port = 1")

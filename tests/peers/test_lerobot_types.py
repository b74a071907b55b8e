"""Every robot type that the real LeRobot registers: driven on simulated servos, or refused with a reason."""

import gc
import importlib
import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from rollwright.errors import RollwrightError, UsageError
from rollwright.robot.drivers.lerobot.config import make_robot
from rollwright.robot.drivers.lerobot.driver import LeRobotDriver
from tests.peers import light_lerobot
from tests.peers.servo_bus import FIRMWARE, DynamixelBus, FeetechBus, ScsBus

pytestmark = pytest.mark.peers

SIDES = ("left_arm_config", "right_arm_config")
SERVO_TYPES = {
    "so100_follower": FeetechBus,
    "so101_follower": FeetechBus,
    "bi_so_follower": FeetechBus,
    "koch_follower": DynamixelBus,
    "omx_follower": DynamixelBus,
    "hope_jr_arm": FeetechBus,
    "hope_jr_hand": ScsBus,
}
CAN_TYPES = {
    "openarm_follower": "a dead link looks like a still arm",
    "rebot_b601_follower": "a dead link looks like a still arm.*gripper keeps its last torque",
    "yam_follower": "does not hold when nothing is sent",
}
UNFIT_TYPES = {
    **CAN_TYPES,
    **{f"bi_{kind}": reason for kind, reason in CAN_TYPES.items()},
    "unitree_g1": "humanoid",
    "sim": "ignores actions",
}
MOBILE_TYPES = {
    "lekiwi": "x.vel",
    "lekiwi_client": "x.vel",
    "earthrover_mini_plus": "linear_velocity",
}
MODELS = {"sts3215": 777, "sts3250": 2825, "sm8512bl": 11272, "scs0009": 1284}
MODELS |= {"xl430-w250": 1060, "xl330-m288": 1200}


@pytest.fixture(scope="module", autouse=True)
def lerobot():
    light_lerobot.load_lerobot()


@pytest.fixture
def rig(tmp_path):
    """Makes calibrated servos for a type, and the driver's options for them. `keys` go to its last arm."""
    opened = []

    def make(kind, **keys):
        robot = {"type": kind, "id": "arm", "calibration_dir": str(tmp_path)}
        arms = [{"port": ""}, {"port": ""}] if kind.startswith("bi_") else [robot]
        robot |= dict(zip(SIDES, arms, strict=True)) if len(arms) == 2 else {"port": ""}
        robot |= {"side": "left"} if kind == "hope_jr_hand" else {}
        made = make_robot(robot)
        motors = getattr(made, "left_arm", made).bus.motors
        buses = [SERVO_TYPES[kind]({m.id: MODELS[m.model] for m in motors.values()}) for _ in arms]
        opened.extend(buses)
        low, high = buses[0].range
        common = {"drive_mode": 0, "homing_offset": 0, "range_min": low, "range_max": high}
        calibration = {name: {"id": motor.id, **common} for name, motor in motors.items()}
        for name in ("arm", "arm_left", "arm_right"):
            (tmp_path / f"{name}.json").write_text(json.dumps(calibration))
        for arm, bus in zip(arms, buses, strict=True):
            arm["port"] = bus.port
        arms[-1] |= keys
        limits = {name.removesuffix(".pos"): (0, 80) for name in made.action_features}
        return buses, {"robot": robot, "limits": limits}

    yield make
    gc.collect()
    for bus in opened:
        bus.close()


@pytest.fixture
def plugin(monkeypatch):
    """The `robot` option for a function of the user's that returns this robot."""

    def name(robot):
        monkeypatch.setitem(sys.modules, "my_robot", SimpleNamespace(make=lambda: robot))
        return "my_robot:make"

    return name


@pytest.fixture
def pretend_installed(monkeypatch):
    """Lets LeRobot build its robots without their device libraries, which only connecting would use."""
    from lerobot.utils import import_utils

    names = ("motorbridge", "placo", "can", "zmq")
    monkeypatch.setattr(import_utils, "_require_package_cache", dict.fromkeys(names, True))
    monkeypatch.setitem(sys.modules, "requests", MagicMock())


@pytest.fixture
def slider(tmp_path):
    """A plugin's robot with no servo bus. Its `send_action` returns what `reply` makes of the action."""
    from lerobot.robots import Robot, RobotConfig

    @dataclass
    class SliderConfig(RobotConfig):
        max_relative_target: float | None = None
        joint_limits: dict = field(default_factory=lambda: {"rail": (0, 0.6)})

    class Slider(Robot):
        name, is_connected, is_calibrated = "slider", False, True
        action_features = observation_features = {"rail.pos": float}  # noqa: RUF012
        calibrate = configure = disconnect = None
        config, reply = SliderConfig(calibration_dir=tmp_path), staticmethod(dict)

        def connect(self, calibrate=True):
            self.is_connected = True

        def get_observation(self):
            return {"rail.pos": 0.0}

        def send_action(self, action):
            return self.reply(action)

    return Slider(Slider.config)


def open_slider(plugin, slider):
    return LeRobotDriver(plugin(slider), {"rail": [0, 1]}, safe_to_connect=True)


def test_no_type_that_lerobot_registers_is_left_out():
    from lerobot import robots

    sources = "".join(path.read_text() for path in Path(robots.__file__).parent.rglob("*.py"))
    registered = re.findall(r'RobotConfig\.register_subclass\("(\w+)"\)', sources)
    assert sorted(registered) == sorted([*SERVO_TYPES, *UNFIT_TYPES, *MOBILE_TYPES])


@pytest.mark.parametrize("kind", SERVO_TYPES)
def test_a_servo_robot_is_powered_where_it_lies_and_then_follows_and_holds(rig, kind):
    buses, options = rig(kind)
    driver = LeRobotDriver(**options)
    assert not any(bus.writes for bus in buses)
    driver.set_torque(True)
    assert all(all(bus.torque) and not bus.poses for bus in buses)
    target = np.linspace(10, 70, len(driver.joint_names))
    driver.command(target)
    assert driver.observe()["position"] == pytest.approx(target, abs=0.2)
    driver.close()

    driver = LeRobotDriver(**options)
    assert driver.held_target() == pytest.approx(target, abs=0.2)
    assert driver.position() == pytest.approx(target, abs=0.2)
    driver.set_torque(False)
    assert not any(any(bus.torque) for bus in buses)


@pytest.mark.parametrize("kind", SERVO_TYPES)
def test_one_bad_packet_costs_no_observation_and_no_pose(rig, kind):
    buses, options = rig(kind)
    driver = LeRobotDriver(**options)
    pose = driver.position()
    for read in (driver.position, lambda: driver.observe()["position"]):
        buses[-1].garbled = 1
        assert read() == pytest.approx(pose)
        assert buses[-1].garbled == 0


@pytest.mark.parametrize("kind", ["so101_follower", "koch_follower", "hope_jr_arm", "hope_jr_hand"])
def test_a_dead_servo_is_never_read_as_still_and_keeps_no_other_powered(rig, kind, monkeypatch):
    from lerobot.motors.motors_bus import SerialMotorsBus

    monkeypatch.setattr(SerialMotorsBus, "default_timeout", 250)
    (bus,), options = rig(kind)
    driver = LeRobotDriver(**options)
    driver.set_torque(True)
    bus.dead.add(1)
    with pytest.raises(ConnectionError):
        driver.position()
    with pytest.raises(RollwrightError, match=f"lerobot: {driver.joint_names[0]} may still have torque"):
        driver.set_torque(False)
    assert bus.torque[0] == sum(bus.torque) == 1


def test_hope_jrs_shoulder_may_have_other_firmware_and_is_read_alone(rig):
    (bus,), options = rig("hope_jr_arm")
    bus.set(FIRMWARE, 9, [1])
    LeRobotDriver(**options).set_torque(True)
    assert all(bus.torque)
    assert {tuple(servos) for servos in bus.read_together} == {(2, 3, 4, 5, 6, 7)}


def test_other_arms_still_shake_hands(rig):
    (bus,), options = rig("so101_follower")
    bus.set(FIRMWARE, 9, [1])
    with pytest.raises(RollwrightError, match="different firmware"):
        LeRobotDriver(**options)


@pytest.mark.parametrize("kind", ["koch_follower", "omx_follower"])
def test_an_arm_that_defaults_to_percent_says_so_and_how_to_get_degrees(rig, kind):
    _, options = rig(kind)
    assert set(LeRobotDriver(**options).units) == {"percent"}
    options["limits"]["wrist_roll"] = (-160, 160)
    with pytest.raises(UsageError, match=r"wrist_roll` is in percent.*`use_degrees: true`"):
        LeRobotDriver(**options)
    options["robot"]["use_degrees"] = True
    assert LeRobotDriver(**options).units == ["deg"] * 5 + ["percent"]


@pytest.mark.parametrize("cap", [5.0, 5, 0.0, {"elbow_flex": 5.0}])
@pytest.mark.parametrize("kind", [kind for kind in SERVO_TYPES if kind != "hope_jr_hand"])
def test_max_relative_target_is_refused_by_name(rig, kind, cap):
    buses, options = rig(kind, max_relative_target=cap)
    key = "right_arm_config.max_relative_target" if len(buses) == 2 else "max_relative_target"
    with pytest.raises(UsageError, match=f"`{key}` changes targets.*`max_speed`"):
        LeRobotDriver(**options)
    assert not any(bus.writes for bus in buses)


def test_max_relative_target_is_refused_in_a_plugin_too(plugin, slider):
    slider.config.max_relative_target = 0.1
    with pytest.raises(UsageError, match="`max_relative_target`"):
        open_slider(plugin, slider)
    assert not slider.is_connected


def test_a_servo_arms_own_joint_limits_are_refused_by_name(rig):
    _, options = rig("omx_follower", joint_limits={"shoulder_lift": [-64.0, 43.0]})
    with pytest.raises(UsageError, match=r"`joint_limits` changes targets.*`limits`"):
        LeRobotDriver(**options)


def test_a_clip_that_the_driver_could_not_foresee_is_a_fault(rig, plugin):
    _, options = rig("so101_follower", max_relative_target=None)
    robot = make_robot(options["robot"])
    driver = LeRobotDriver(plugin(robot), options["limits"])
    driver.set_torque(True)
    driver.command(np.full(6, 10.0))
    robot.config.max_relative_target = 5.0
    driver.command(np.full(6, 12.0))
    with pytest.raises(RollwrightError, match=r"given 30 for elbow_flex\.pos and says that it sent 16\.9"):
        driver.command(np.array([12, 12, 30, 12, 12, 12.0]))
    assert driver.position()[2] == pytest.approx(17, abs=0.2)


def clip_in_place(action):
    action["rail.pos"] = 0.6
    return action


@pytest.mark.parametrize(
    ("reply", "sent"),
    [(clip_in_place, "0.6"), (lambda _: {"rail.pos": np.nan}, "nan"), (lambda _: {}, "nothing")],
)
def test_what_a_robot_says_it_sent_must_be_the_target(plugin, slider, reply, sent):
    slider.reply = reply
    driver = open_slider(plugin, slider)
    driver.set_torque(True)
    with pytest.raises(RollwrightError, match=f"given 0.7 for rail.pos and says that it sent {sent};"):
        driver.command(np.array([0.7]))


@pytest.mark.parametrize("reply", [{"rail.pos": np.float32(0.7003), "rail.vel": 0.0}, None])
def test_rounding_or_no_reply_is_no_fault(plugin, slider, reply):
    slider.reply = MagicMock(return_value=reply)
    driver = open_slider(plugin, slider)
    driver.set_torque(True)
    driver.command(np.array([0.7]))
    slider.reply.assert_called_once_with({"rail.pos": 0.7})


@pytest.mark.parametrize("kind", UNFIT_TYPES)
def test_a_type_that_would_not_hold_or_hides_a_dead_link_is_refused_whatever_the_user_vouches(kind):
    with pytest.raises(UsageError, match=f"lerobot: {kind} is not supported.*{UNFIT_TYPES[kind]}"):
        LeRobotDriver({"type": kind, "port": "can0"}, safe_to_connect=True)


@pytest.mark.parametrize("kind", [kind for kind in UNFIT_TYPES if kind.endswith("_follower")])
def test_it_is_refused_from_a_function_and_under_another_name(kind, plugin, pretend_installed, tmp_path):
    import draccus
    from lerobot.robots import RobotConfig, make_robot_from_config

    importlib.import_module(f"lerobot.robots.{kind}")
    arms = {side: {"port": side} for side in SIDES} if kind.startswith("bi_") else {"port": "absent"}
    config = draccus.decode(RobotConfig, {"type": kind, "calibration_dir": str(tmp_path), **arms})
    renamed = type("Mine", (type(make_robot_from_config(config)),), {"name": "mine"})
    with pytest.raises(UsageError, match=f"lerobot: mine is not supported.*{UNFIT_TYPES[kind]}"):
        LeRobotDriver(plugin(renamed(config)), safe_to_connect=True)


@pytest.mark.parametrize("family", ["Damiao", "Robstride"])
def test_a_plugin_on_a_bus_that_hides_a_dead_link_is_refused(plugin, slider, pretend_installed, family):
    module = importlib.import_module(f"lerobot.motors.{family.lower()}")
    slider.bus = getattr(module, f"{family}MotorsBus")("absent", {})
    with pytest.raises(UsageError, match=r"slider is not supported.*dead link"):
        open_slider(plugin, slider)


def test_a_plugin_that_must_be_told_to_hold_is_refused(plugin, slider):
    slider.supports_command_hold = True
    with pytest.raises(UsageError, match=r"slider is not supported.*hold\(\)"):
        open_slider(plugin, slider)


@pytest.mark.parametrize("kind", MOBILE_TYPES)
def test_a_robot_with_other_actions_than_joint_positions_is_refused(kind, pretend_installed, tmp_path):
    keys = {"remote_ip": "127.0.0.1"} if kind == "lekiwi_client" else {}
    with pytest.raises(UsageError, match=f"not measured joint positions.*{MOBILE_TYPES[kind]}"):
        LeRobotDriver({"type": kind, "calibration_dir": str(tmp_path), **keys}, safe_to_connect=True)


def test_a_lerobot_that_is_too_old_is_told_to_upgrade(monkeypatch):
    monkeypatch.delattr("lerobot.motors.motors_bus.SerialMotorsBus")  # as up to 0.4.3
    with pytest.raises(UsageError, match=r"too old.*SerialMotorsBus.*pip install --upgrade"):
        LeRobotDriver({"type": "so101_follower"})

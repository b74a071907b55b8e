"""The `lerobot` driver against the real package, down to the bytes on a serial port."""

import gc
import json
import shutil
import sys
import threading
from dataclasses import dataclass
from unittest.mock import MagicMock

import numpy as np
import pytest

from rollwright.errors import RollwrightError, UsageError
from rollwright.robot import RemoteEnv
from rollwright.robot.drivers.lerobot.driver import LeRobotDriver
from tests.peers import light_lerobot
from tests.peers.servo_bus import FALLEN, GOAL, MOTORS, P_GAIN, PRESENT, RANGE, TORQUE, FeetechBus
from tests.robot.servers import rollwright, serve, write_robot_file

pytestmark = pytest.mark.peers

LIMITS = {**dict.fromkeys(MOTORS, (-85, 85)), "gripper": (0, 100)}
RAISED = 2400
ON, OFF = [1] * 6, [0] * 6


def degrees(steps):
    return (steps - sum(RANGE) / 2) * 360 / 4095


@pytest.fixture(scope="module", autouse=True)
def lerobot():
    light_lerobot.load_lerobot()


@pytest.fixture
def make_bus():
    buses = []
    yield lambda **state: buses.append(FeetechBus(**state)) or buses[-1]
    gc.collect()
    for bus in buses:
        bus.close()


@pytest.fixture
def config(tmp_path):
    calibration = {
        motor: {"id": n, "drive_mode": 0, "homing_offset": 0, "range_min": RANGE[0], "range_max": RANGE[1]}
        for n, motor in enumerate(MOTORS, 1)
    }
    for name in ("arm", "arm_left", "arm_right"):
        (tmp_path / f"{name}.json").write_text(json.dumps(calibration))
    return {"type": "so101_follower", "id": "arm", "calibration_dir": str(tmp_path)}


@pytest.fixture
def open_arm(config):
    return lambda bus, limits=LIMITS, **keys: LeRobotDriver({**config, "port": bus.port, **keys}, limits)


@pytest.fixture(scope="module")
def camera(lerobot):
    """A camera type of the user's own, as a LeRobot plugin would add. Its `read_latest` can be held up."""
    from lerobot.cameras import CameraConfig, utils

    @CameraConfig.register_subclass("still")
    @dataclass
    class StillConfig(CameraConfig):
        color_mode: str = "rgb"

    class Still:
        reading, may_return = threading.Event(), threading.Event()
        is_connected = False

        def __init__(self, config):
            self.height, self.width, self.color_mode = config.height, config.width, config.color_mode

        def connect(self):
            self.is_connected = True

        def disconnect(self):
            self.is_connected = False

        def read_latest(self):
            self.reading.set()
            self.may_return.wait()
            return np.full((self.height, self.width, 3), (200, 30, 10), np.uint8)

    Still.may_return.set()
    Still.keys = {"type": "still", "width": 8, "height": 6, "fps": 30}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(utils, "make_device_from_device_class", Still)
        yield Still


def test_lerobots_own_connect_drops_a_raised_arm_and_jumps_to_an_old_target(make_bus, config):
    """The control for the tests below: this bus does show both faults."""
    from rollwright.robot.drivers.lerobot.config import make_robot

    raised, limp = make_bus(steps=RAISED, torque=True), make_bus(goal=2900)
    for bus in (raised, limp):
        make_robot({**config, "port": bus.port}).connect(calibrate=False)
    assert (1, FALLEN) in raised.poses
    assert (1, 2900) in limp.poses


@pytest.mark.parametrize("torque", [False, True])
def test_opening_reading_and_closing_write_nothing(make_bus, open_arm, torque):
    bus = make_bus(steps=RAISED, torque=torque)
    driver = open_arm(bus)
    assert driver.position() == pytest.approx([degrees(RAISED)] * 5 + [70])
    assert driver.observe() in driver.observation_space
    assert (driver.joint_names, driver.units) == (list(MOTORS), ["deg"] * 5 + ["percent"])
    driver.command(np.zeros(6))
    driver.close()
    assert bus.writes == []


def test_torque_comes_on_where_the_arm_lies_and_not_at_its_old_target(make_bus, open_arm):
    bus = make_bus(goal=2900)
    driver = open_arm(bus)
    bus.set(PRESENT, 985)  # moved by hand since it was opened, past the calibrated range
    driver.set_torque(True)
    assert (bus.torque, bus.get(GOAL), bus.poses) == (ON, [985] * 6, [])
    assert bus.get(P_GAIN) == [16] * 6


def test_torque_stays_off_when_the_new_target_gets_lost(make_bus, open_arm):
    bus = make_bus()
    driver = open_arm(bus)
    bus.deaf_to.add(GOAL)
    with pytest.raises(ConnectionError, match="Goal_Position"):
        driver.set_torque(True)
    assert (bus.torque, bus.poses) == (OFF, [])


def test_an_arm_found_holding_is_neither_configured_nor_let_sag(make_bus, open_arm):
    bus = make_bus(steps=RAISED, torque=True, sag=20)
    driver = open_arm(bus)
    driver.set_torque(True)
    assert (bus.writes, bus.torque) == ([], ON)
    assert driver.held_target()[0] == pytest.approx(degrees(RAISED + 20))
    assert open_arm(make_bus()).held_target() is None


def test_one_tripped_servo_is_powered_without_dropping_the_others(make_bus, open_arm):
    bus = make_bus(steps=RAISED, torque=True)
    bus.set(TORQUE, 0, [3])
    bus.set(PRESENT, 1500, [3])
    open_arm(bus).set_torque(True)
    assert (bus.torque, bus.poses) == (ON, [])


def test_a_limp_servo_does_not_make_the_holding_ones_forget_their_targets(make_bus, open_arm):
    bus = make_bus(steps=RAISED, torque=True, sag=20)
    bus.set(TORQUE, 0, [3])
    bus.set(PRESENT, 1500, [3])
    held = [degrees(RAISED + 20), degrees(RAISED + 20), degrees(1500)]
    assert open_arm(bus).held_target()[:3] == pytest.approx(held)


def test_a_joint_whose_reading_lerobot_clips_is_not_powered_outside_its_range(make_bus, open_arm):
    """It would read as the end of the range, and the first command would throw it there."""
    bus = make_bus()
    bus.set(PRESENT, 400, [2])
    driver = open_arm(bus, use_degrees=False)
    with pytest.raises(RollwrightError, match=r"shoulder_lift is at step 400.*1000 to 3000"):
        driver.set_torque(True)
    assert bus.torque == OFF
    driver.close()
    driver = open_arm(bus, use_degrees=True)
    driver.set_torque(True)
    driver.command(driver.position())
    assert bus.get(PRESENT)[1] == pytest.approx(400, abs=1)


def test_an_arm_that_is_moved_while_it_is_configured_is_not_sent_back(make_bus, open_arm, monkeypatch):
    from lerobot.robots.so_follower import SOFollower

    bus = make_bus()
    driver = open_arm(bus)
    before = driver.position()
    monkeypatch.setattr(SOFollower, "configure", lambda self: bus.set(PRESENT, 1500, [2]))
    with pytest.raises(RollwrightError, match="shoulder_lift moved"):
        driver.set_torque(True)
    driver.command(before)
    assert (bus.torque, bus.poses) == (ON, [])


def test_a_function_that_returns_no_robot_is_named():
    with pytest.raises(UsageError, match="builtins:dict returned a dict, expected a LeRobot"):
        LeRobotDriver("builtins:dict", LIMITS)


def test_commands_move_each_joint_and_torque_goes_off_when_asked(make_bus, open_arm):
    bus = make_bus()
    driver = open_arm(bus)
    driver.set_torque(True)
    target = np.array([-40, -20, 0, 20, 40, 75])
    driver.command(target)
    assert driver.position() == pytest.approx(target, abs=0.1)
    with pytest.raises(ValueError, match="finite"):
        driver.command(target * np.nan)
    driver.set_torque(False)
    driver.set_torque(True)
    assert bus.get(PRESENT) == [FALLEN] * 6


def test_a_driver_that_is_collected_leaves_the_arm_holding(make_bus, open_arm):
    bus = make_bus(steps=RAISED)
    driver = open_arm(bus, disable_torque_on_disconnect=True)
    driver.set_torque(True)
    del driver
    gc.collect()
    assert (bus.torque, bus.poses) == (ON, [])


def test_an_uncalibrated_arm_is_refused_with_no_prompt_and_keeps_holding(make_bus, open_arm):
    bus = make_bus(steps=RAISED, torque=True)
    with pytest.raises(UsageError, match=r"other\.json.*lerobot-calibrate"):
        open_arm(bus, id="other")
    gc.collect()
    assert bus.writes == []
    assert open_arm(bus).position()[0] == pytest.approx(degrees(RAISED))


def test_two_arms_have_two_buses_each_with_its_own_torque_state(make_bus, config, camera):
    left, right = make_bus(steps=RAISED, torque=True), make_bus()
    robot = {
        **config,
        "type": "bi_so_follower",
        "left_arm_config": {"port": left.port},
        "right_arm_config": {"port": right.port, "cameras": {"wrist": camera.keys}},
    }
    limits = {f"{side}_{motor}": pair for side in ("left", "right") for motor, pair in LIMITS.items()}
    driver = LeRobotDriver(robot, limits)
    driver.set_torque(True)
    assert (left.writes, right.poses, right.torque) == ([], [], ON)
    driver.command(np.arange(12.0))
    assert driver.position() == pytest.approx(np.arange(12), abs=0.1)
    assert set(driver.observe()) == {"position", "right_wrist"}
    driver.set_torque(False)
    assert left.torque == right.torque == OFF


def test_a_hung_camera_does_not_hold_up_the_motors(make_bus, open_arm, camera):
    driver = open_arm(make_bus(), cameras={"front": camera.keys})
    driver.set_torque(True)
    assert driver.observe()["front"][0, 0].tolist() == [200, 30, 10]
    camera.reading.clear()
    camera.may_return.clear()
    watcher = threading.Thread(target=driver.observe)
    watcher.start()
    try:
        camera.reading.wait()
        driver.command(np.full(6, 10.0))
        assert driver.position() == pytest.approx([10] * 6, abs=0.1)
    finally:
        camera.may_return.set()
        watcher.join()


def test_two_threads_share_the_bus(make_bus, open_arm):
    driver = open_arm(make_bus())
    driver.set_torque(True)
    seen = []
    watcher = threading.Thread(target=lambda: seen.extend(driver.observe() for _ in range(100)))
    watcher.start()
    for value in np.linspace(0, 50, 100):
        driver.command(np.full(6, value))
        assert driver.position() == pytest.approx([value] * 6, abs=0.1)
    watcher.join()
    assert len(seen) == 100


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"type": "so101_folower"}, "did you mean 'so101_follower'"),
        ({"prot": "x"}, "prot"),
        ({"type": "lekiwi"}, "x.vel"),
        ({"limits": None}, "lacks shoulder_pan, shoulder_lift"),
        ({"limits": {**LIMITS, "griper": (0, 1)}}, "did you mean 'gripper'"),
        ({"limits": {**LIMITS, "gripper": (0, np.nan)}}, "finite"),
        ({"limits": {**LIMITS, "gripper": (50, 10)}}, r"\[low, high\]"),
        ({"limits": {**LIMITS, "gripper": (-90, 90)}}, "percent, from 0 to 100"),
    ],
)
def test_a_wrong_option_is_named(make_bus, open_arm, keys, message):
    with pytest.raises(UsageError, match=message):
        open_arm(make_bus(), **keys)


def test_a_bgr_camera_is_refused(make_bus, open_arm, camera):
    with pytest.raises(UsageError, match="'front' must have `color_mode: rgb`"):
        open_arm(make_bus(), cameras={"front": {**camera.keys, "color_mode": "bgr"}})


def test_a_missing_port_is_named(config, tmp_path):
    with pytest.raises(RollwrightError, match=r"cannot open.*unplugged"):
        LeRobotDriver({**config, "port": str(tmp_path / "unplugged")}, LIMITS)


def test_a_robot_that_converts_its_units_is_refused(make_bus, open_arm, monkeypatch):
    from lerobot.robots.so_follower import SOFollower

    read = SOFollower.get_observation
    monkeypatch.setattr(
        SOFollower, "get_observation", lambda self: {k: v / 57 for k, v in read(self).items()}
    )
    with pytest.raises(UsageError, match="converts its units"):
        open_arm(make_bus())


def test_a_robot_with_no_servo_bus_needs_the_users_word_and_is_disconnected_only_by_close(
    monkeypatch, tmp_path
):
    from lerobot.robots import Robot, RobotConfig

    calls = []

    class Slider(Robot):
        name, is_connected, is_calibrated, at = "slider", False, True, 0.0
        action_features = {"rail.pos": float}  # noqa: RUF012
        observation_features = {"rail.pos": float, "force": float}  # noqa: RUF012
        calibrate = configure = None

        def connect(self, calibrate=True):
            self.is_connected = True
            calls.append(("connect", calibrate))

        def disconnect(self):
            self.is_connected = False
            calls.append("disconnect")

        def get_observation(self):
            return {"rail.pos": self.at, "force": 2.0}

        def send_action(self, action):
            self.at = action["rail.pos"]

    module = MagicMock(make=lambda: Slider(RobotConfig(calibration_dir=tmp_path)))
    monkeypatch.setitem(sys.modules, "my_slider", module)
    options = {"robot": "my_slider:make", "limits": {"rail": [0, 1]}}
    with pytest.raises(UsageError, match="safe_to_connect"):
        LeRobotDriver(**options)
    LeRobotDriver(**options, safe_to_connect=True)
    gc.collect()
    assert calls == [("connect", False)]

    driver = LeRobotDriver(**options, safe_to_connect=True)
    driver.set_torque(True)
    driver.command(np.array([0.5]))
    assert driver.observe() == {"position": [0.5], "force": 2.0}
    driver.close()
    assert calls[-1] == "disconnect"


def robot_file(bus, config):
    shutil.copy(light_lerobot.__file__, config["calibration_dir"])  # beside the robot file
    return {
        "driver": "light_lerobot:Driver",
        "options": {"robot": {**config, "port": bus.port}, "limits": {k: list(v) for k, v in LIMITS.items()}},
        "max_speed": 90,
        "park_speed": 90,
        "home": [degrees(FALLEN)] * 5 + [None],
        "home_tolerance": 2,
        "max_tracking_error": 20,
    }


def test_check_prints_the_pose_of_a_raised_arm_and_writes_nothing(make_bus, config, tmp_path):
    bus = make_bus(steps=RAISED, torque=True)
    done = rollwright(tmp_path, "check", write_robot_file(tmp_path, robot_file(bus, config)))
    assert done.returncode == 0, done.stderr
    assert f"measured pose: [{degrees(RAISED):.4f}," in done.stdout
    assert bus.writes == []


@pytest.mark.parametrize(
    "start", [{}, {"steps": 1500, "torque": True, "sag": 15}], ids=["limp", "left holding"]
)
def test_a_served_arm_never_jumps_and_loses_torque_only_at_home(make_bus, config, tmp_path, start):
    bus = make_bus(**start)
    began = bus.get(PRESENT)[0]
    with serve(tmp_path, robot_file(bus, config), "--approve", "never") as server:
        assert bus.writes == []
        with RemoteEnv(server.address, token=server.token) as env:
            env.reset()
            observation, *_, info = env.step_chunk(np.tile([-40.0] * 5 + [30], (20, 1)))
            assert observation["position"] == pytest.approx([-40] * 5 + [30], abs=1.5)
            assert info["reward_missing"]
    path = [began] + [steps for servo, steps in bus.poses if servo == 1]
    assert np.abs(np.diff(path)).max() <= 90 / 30 * 4095 / 360 + 1
    assert (path[-1], bus.torque) == (FALLEN, OFF)

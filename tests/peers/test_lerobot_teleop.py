"""The `lerobot` teleop against the real package's leaders, on simulated servos."""

# ruff: noqa: F811 (fixtures are imported)

import gc
import importlib
import json
import pkgutil
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from rollwright.errors import RollwrightError, UsageError
from rollwright.experiment.file.starter import write_starter
from rollwright.robot.client.slot import RemoteSlot
from rollwright.robot.drivers.lerobot.config import make_teleoperator
from rollwright.robot.drivers.lerobot.teleop import LeRobotTeleop
from tests.peers.servo_bus import FALLEN, MOTORS, PRESENT, RANGE, DynamixelBus, FeetechBus
from tests.peers.test_lerobot import RAISED, config, lerobot, make_bus, robot_file  # noqa: F401
from tests.peers.test_lerobot_types import MODELS
from tests.robot.servers import rollwright, serve, wait_until, write_robot_file

pytestmark = pytest.mark.peers

SERVO_TYPES = {
    **dict.fromkeys(("so100_leader", "so101_leader", "bi_so_leader"), FeetechBus),
    **dict.fromkeys(("koch_leader", "omx_leader"), DynamixelBus),
}
REFUSED_TYPES = {
    **dict.fromkeys(
        ("gamepad", "keyboard", "keyboard_ee", "keyboard_rover", "phone", "unitree_g1"),
        "no joint positions; to jog",
    ),
    **dict.fromkeys(
        ("openarm_leader", "bi_openarm_leader", "rebot_102_leader", "bi_rebot_102_leader"), "last known pose"
    ),
    "composite": "name its `arm` alone",
}
STEP = 360 / 4095  # degrees


def follower(names=MOTORS, units=("deg",) * 5 + ("percent",), target=10.0):
    grippers = np.array([name.endswith("gripper") for name in names])
    low, high = np.where(grippers, 0.0, -85), np.where(grippers, 100.0, 85)
    limits = SimpleNamespace(names=names, units=units, grippers=grippers, low=low, high=high)
    arm = SimpleNamespace(limits=limits, at=np.full(len(names), target))
    arm.target = lambda: arm.at
    return arm


@pytest.fixture
def leader_keys(config):
    return lambda bus, **keys: {**config, "type": "so101_leader", "port": bus.port, **keys}


@pytest.fixture
def bus(make_bus):
    return make_bus(steps=RAISED)


def engaged(arm, device, **options):
    teleop = LeRobotTeleop(arm, device, **options)
    teleop.reset()
    teleop.engage(True)
    return teleop


def test_a_leader_far_from_the_arm_moves_it_only_by_its_change_and_only_while_engaged(bus, leader_keys):
    arm = follower()
    with closing(LeRobotTeleop(arm, leader_keys(bus))) as teleop:
        teleop.reset()
        assert teleop.read(None, None) is None
        teleop.engage(True)
        assert [teleop.read(None, None).tolist() for _ in range(3)] == [pytest.approx([10] * 6)] * 3
        bus.set(PRESENT, RAISED + 100, [2])
        arm.at = teleop.read(None, None)
        assert arm.at == pytest.approx([10, 10 + 100 * STEP, 10, 10, 10, 10])
        teleop.engage(False)
        bus.set(PRESENT, FALLEN)
        assert teleop.read(None, None) is None
        teleop.engage(True)
        assert teleop.read(None, None) == pytest.approx(arm.at)
        teleop.reset()
        assert teleop.read(None, None) is None


def test_joints_are_matched_by_name_in_the_arms_order(bus, leader_keys):
    with closing(
        engaged(follower(("elbow_flex", "shoulder_pan"), ("deg", "deg")), leader_keys(bus))
    ) as teleop:
        teleop.read(None, None)
        bus.set(PRESENT, RAISED - 100, [1])
        assert teleop.read(None, None) == pytest.approx([10, 10 - 100 * STEP])


@pytest.mark.parametrize(
    ("arm", "keys", "message"),
    [
        (follower(("base", "gripper")), {}, "lacks the arm's base; it has shoulder_pan"),
        (
            follower(),
            {"use_degrees": False},
            "shoulder_pan is in percent on the leader, and in deg on the arm",
        ),
        (follower(units=("rad",) * 6), {}, "in deg on the leader, and in rad on the arm"),
        (follower(units=()), {}, "the driver does not say what its units are.*same_units"),
        (follower(), {"id": "never_calibrated"}, "is not calibrated.*lerobot-calibrate"),
        (follower(), {"type": "so101_leeder"}, "did you mean 'so101_leader'"),
        (follower(), {"prot": "x"}, "prot"),
    ],
)
def test_a_leader_that_does_not_fit_is_refused_without_a_write(make_bus, leader_keys, arm, keys, message):
    holding = make_bus(steps=RAISED, torque=True)  # as the follower is, when the ports are mixed up
    with pytest.raises(UsageError, match=message):
        LeRobotTeleop(arm, leader_keys(holding, **keys))
    gc.collect()
    assert holding.writes == []


def test_a_leader_is_made_limp_only_when_an_episode_starts(make_bus, leader_keys):
    holding = make_bus(steps=RAISED, torque=True)
    LeRobotTeleop(follower(), leader_keys(holding)).close()
    assert holding.writes == []
    with closing(engaged(follower(), leader_keys(holding))):
        assert holding.torque == [0] * 6


def test_a_missing_port_is_named(leader_keys, tmp_path):
    with pytest.raises(RollwrightError, match="cannot open the leader so_leader"):
        LeRobotTeleop(follower(), leader_keys(SimpleNamespace(port=str(tmp_path / "no-port"))))


@pytest.mark.parametrize("on", [True, False], ids=["engaged", "hands off"])
def test_an_unplugged_leader_raises_and_is_opened_anew_for_the_next_episode(leader_keys, tmp_path, on):
    port, first = tmp_path / "port", FeetechBus(steps=RAISED)
    port.symlink_to(first.port)
    teleop = engaged(follower(), leader_keys(SimpleNamespace(port=str(port))))
    teleop.engage(on)
    first.close()
    with pytest.raises(RollwrightError, match="the leader so_leader is lost"):
        teleop.read(None, None)
    port.unlink()
    with pytest.raises(RollwrightError, match="cannot open the leader"):
        teleop.reset()
    with closing(FeetechBus()) as second, closing(teleop):
        port.symlink_to(second.port)
        teleop.reset()
        teleop.engage(True)
        assert teleop.read(None, None) == pytest.approx([10] * 6)


def test_a_wrist_whose_count_wraps_around_sweeps_nothing(bus, leader_keys):
    bus.set(PRESENT, 4090, [5])
    with closing(engaged(follower(), leader_keys(bus))) as teleop:
        teleop.read(None, None)
        bus.set(PRESENT, 3, [5])
        with pytest.raises(RollwrightError, match=r"wrist_roll jumped from 183\.7 to -175\.6"):
            teleop.read(None, None)


@pytest.mark.parametrize("kind", SERVO_TYPES)
def test_each_servo_leader_drives_each_of_its_joints(kind, tmp_path):
    device = {"type": kind, "id": "arm", "calibration_dir": str(tmp_path)}
    arms = [{"port": ""}, {"port": ""}] if kind.startswith("bi_") else [device]
    device |= {"left_arm_config": arms[0], "right_arm_config": arms[1]} if len(arms) == 2 else {"port": ""}
    made = make_teleoperator(device)
    motors = getattr(made, "left_arm", made).bus.motors
    models = {motor.id: (MODELS | {"xl330-m077": 1190})[motor.model] for motor in motors.values()}
    common = {"drive_mode": 0, "homing_offset": 0, "range_min": RANGE[0], "range_max": RANGE[1]}
    for name in ("arm", "arm_left", "arm_right"):
        calibration = {joint: {"id": motor.id, **common} for joint, motor in motors.items()}
        (tmp_path / f"{name}.json").write_text(json.dumps(calibration))
    buses = [SERVO_TYPES[kind](models, steps=2000) for _ in arms]
    for arm, servos in zip(arms, buses, strict=True):
        arm["port"] = servos.port
    names = [key.removesuffix(".pos") for key in made.action_features]
    with closing(engaged(follower(names, ()), device, same_units=True)) as teleop:
        for servos in buses:
            servos.set(PRESENT, 2000)
        assert teleop.read(None, None) == pytest.approx([10] * len(names))
        for servos in buses:
            servos.set(PRESENT, 2050)
            servos.garbled = 1
        assert (teleop.read(None, None) > 11).all()
    for servos in buses:
        assert not any(servos.torque)
        servos.close()


@pytest.mark.parametrize(("kind", "reason"), REFUSED_TYPES.items())
def test_a_device_that_gives_moves_or_stale_poses_is_refused_with_the_reason(kind, reason):
    with pytest.raises(UsageError, match=f"{kind} is not supported: it .*{reason}"):
        LeRobotTeleop(follower(), {"type": kind})


def test_the_manual_names_every_type_that_lerobot_registers():
    package = importlib.import_module("lerobot.teleoperators")
    for module in pkgutil.iter_modules(package.__path__):
        with suppress(ImportError):
            importlib.import_module(f"{package.__name__}.{module.name}")
    named = set(
        re.findall(r"`(\w+)`", (Path(__file__).parents[2] / "docs/reference/operator.md").read_text())
    )
    known = package.TeleoperatorConfig.get_known_choices()
    assert known.keys() >= SERVO_TYPES.keys()
    assert [kind for kind in known if kind not in named and kind.removeprefix("bi_") not in named] == []


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """A device of the user's own, which `my_dial:make` gives."""
    from lerobot.teleoperators import Teleoperator, TeleoperatorConfig

    class Dial(Teleoperator):
        name, is_connected, is_calibrated, asks = "dial", False, True, False
        action_features, feedback_features, action = {"gripper.pos": float}, {}, {"gripper.pos": 10.0}
        calibrate = configure = send_feedback = None

        def connect(self, calibrate=True):
            self.is_connected = True
            if self.asks:
                input("move the dial, and press Enter")

        def disconnect(self):
            self.is_connected = False

        def get_action(self):
            return self.action

    dial = Dial(TeleoperatorConfig(calibration_dir=tmp_path))
    monkeypatch.setitem(sys.modules, "my_dial", SimpleNamespace(make=lambda: dial))
    return dial


def test_a_plugin_needs_the_users_word_on_its_units_and_must_give_numbers(plugin):
    arm = follower(("gripper",), ("percent",))
    with pytest.raises(UsageError, match="the leader dial does not say what its units are"):
        LeRobotTeleop(arm, "my_dial:make")
    with closing(engaged(arm, "my_dial:make", same_units=True)) as teleop:
        teleop.read(None, None)
        plugin.action = {"gripper.pos": 30.0}
        assert teleop.read(None, None) == [30]
        plugin.action = {"gripper.pos": np.nan}
        with pytest.raises(RollwrightError, match="gives no position for gripper"):
            teleop.read(None, None)
    assert not plugin.is_connected


@pytest.mark.parametrize(
    ("trait", "message"),
    [({"asks": True}, "is not calibrated"), ({"action_features": {"delta_x": float}}, "no joint positions")],
)
def test_a_plugin_that_asks_questions_or_gives_moves_is_refused(plugin, trait, message):
    vars(plugin).update(trait)
    with pytest.raises(UsageError, match=message):
        LeRobotTeleop(follower(("gripper",)), "my_dial:make", same_units=True)
    assert not plugin.is_connected


def test_a_served_arm_follows_its_leader_without_a_sweep_and_holds_when_it_is_lost(
    make_bus, bus, leader_keys, config, tmp_path
):
    arm = make_bus()
    file = robot_file(arm, config) | {"teleop": {"type": "lerobot", "kwargs": {"device": leader_keys(bus)}}}
    with (
        serve(tmp_path, file, "--approve", "never") as server,
        ThreadPoolExecutor(1) as pool,
        closing(RemoteSlot(server.address, token=server.token, episode_duration_s=600)) as env,
    ):
        steps = []

        def demonstrate():
            env.hand_over()
            env.reset(np.ones(1, bool))
            while not steps or steps[-1].ended is None:
                env.send(np.zeros((1, 6), np.float32))
                steps.append(env.receive())

        episode = pool.submit(demonstrate)
        try:
            wait_until(lambda: episode.done() or sum(step.ticks[0] for step in steps[:]) >= 5)
            assert arm.get(PRESENT) == pytest.approx([FALLEN] * 6, abs=2)
            bus.set(PRESENT, RAISED + 200, [1])
            wait_until(lambda: episode.done() or arm.get(PRESENT)[0] >= FALLEN + 198)
        finally:
            bus.dead.update(range(1, 7))
        episode.result()
        assert arm.get(PRESENT) == pytest.approx([FALLEN + 200] + [FALLEN] * 5, abs=2)
        assert steps[-1].infos[0]["end_reason"] == "fault"
        assert arm.torque == [1] * 6
        env.close()
        server.process.kill()  # it would hold the arm until the fault is released


def test_the_starter_is_checked_with_no_write_and_is_not_served_without_a_home(
    make_bus, bus, config, tmp_path
):
    write_starter(tmp_path / "starter", "lerobot")
    file, arm = yaml.safe_load((tmp_path / "starter/robot.yaml").read_text()), make_bus()
    here = {"id": config["id"], "calibration_dir": config["calibration_dir"]}
    file["driver"] = robot_file(arm, config)["driver"]
    file["options"]["robot"] |= {**here, "port": arm.port, "cameras": {}}
    file["teleop"]["kwargs"]["device"] |= {**here, "port": bus.port}
    checked = rollwright(tmp_path, "check", path := write_robot_file(tmp_path, file))
    assert checked.returncode == 0, checked.stderr
    assert "teleop: lerobot" in checked.stdout and "warning" not in checked.stdout
    assert "home: required" in rollwright(tmp_path, "serve", path, "--port", 0).stderr
    assert arm.writes == bus.writes == []

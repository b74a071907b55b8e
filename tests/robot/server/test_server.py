"""The promises through a real server process. The `rig` fixture also judges each test's whole driver log."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image

from rollwright.errors import UsageError
from rollwright.robot import RemoteEnv, RobotError
from rollwright.robot.client.client import Client
from rollwright.robot.client.connection import Connection
from rollwright.robot.protocol.v1 import pb
from rollwright.robot.server.serve import required_token
from tests.robot.logged_arm import picture
from tests.robot.rig import SIMULATOR, TOKEN, Relay, Repeater
from tests.robot.servers import wait_until


def test_starting_linking_and_ending_a_server_move_nothing(rig):
    rig.serve().env().close()
    code, output = rig.run("link", rig.address)
    assert code == 0 and "JPEG" in output and "at 50 Hz" in output
    rig.server.signal(signal.SIGINT)
    assert rig.server.wait() == 130
    assert [event["event"] for event in rig.arm.events()] == ["boot", "close"]


@pytest.mark.parametrize("flags", [(), ("--approve", "every")])
def test_approval_without_a_terminal_is_exit_2_before_the_device_is_opened(rig, flags):
    code, output = rig.run("serve", rig.write(), "--port", 0, *flags)
    assert code == 2 and "not a terminal" in output
    assert rig.arm.events() == []


def test_a_busy_port_is_named_and_one_arm_has_one_server(rig):
    port = rig.serve().address.rpartition(":")[2]
    code, output = rig.run("serve", rig.write(), "--port", port, "--approve", "never")
    assert code == 2 and f"127.0.0.1:{port}: Address already in use" in output
    code, output = rig.run("serve", rig.write(), "--port", 0, "--approve", "never")
    assert code == 2 and "has this robot open" in output
    assert len(rig.arm.events("boot")) == 1


def test_hardware_needs_the_token_which_local_clients_find(rig):
    rig.variables["ROLLWRIGHT_TOKEN"] = ""
    rig.serve()
    assert rig.address.startswith("127.0.0.1:")
    assert (rig.folder / "state/rollwright/token").stat().st_mode & 0o077 == 0
    RemoteEnv(rig.address).close()
    for name in ("Describe", "Stop", "Release"):
        with pytest.raises(RobotError, match="needs another token"):
            rig.call(name)
    (rig.folder / "state/rollwright/token").unlink()
    with pytest.raises(RobotError, match="needs a token"):
        RemoteEnv(rig.address)


def test_tls_carries_a_session_and_refuses_a_plain_client(rig):
    cert, key = rig.folder / "cert.pem", rig.folder / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=robot"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    rig.serve(tls={"cert": "cert.pem", "key": "key.pem"})
    with pytest.raises(RobotError, match="is TLS on at both ends"):
        rig.env()
    rig.running(tls_ca=cert).close()
    assert rig.tags() == [1, 2, 3, 4, 5] and rig.is_parked()


def test_one_client_holds_the_robot_and_a_refused_chunk_leaves_its_episode_running(rig):
    env = rig.serve().running()
    with pytest.raises(RobotError, match="busy"):
        rig.env()
    for wrong in (
        [[0, 0, 9], [np.nan, 0, 9]],
        [[0, 45.0, 9]],
        [[0, 0]],
        [0, 0, 9],
        [],
        [["a", "b", "c"]],
        [[0], [0, 0]],
    ):
        with pytest.raises(RobotError) as refusal:
            env.step_chunk(wrong)
        assert refusal.value.code == "invalid"
    with pytest.raises(RobotError, match=r"is \(1, 3\), expected \(3,\)"):
        env.step([[0, 0, 9]])
    observation, reward, terminated, truncated, info = env.step([1.05, -0.4, 6])
    assert (reward, terminated, truncated, info["reward_missing"], info["clamped"]) == (
        0.0,
        False,
        False,
        True,
        1,
    )
    assert observation in env.observation_space and info["executed"].tolist() == [rig.arm.target.tolist()]
    assert (env.joint_names, env.units, env.control_hz) == (["shoulder", "elbow", "tag"], ["rad"] * 3, 50)
    env.close()
    assert rig.is_parked() and rig.tags() == [1, 2, 3, 4, 5, 6]


def test_stop_and_status_get_through_in_mid_chunk_and_the_stop_outlasts_a_restart(rig, background):
    env, chunk = rig.serve().running(), rig.rows(4000)
    step = background(env.step_chunk, chunk)
    rig.until_running(chunk)
    env.push_status({"score": 1.0})
    assert rig.run("stop", rig.address)[0] == 0
    rig.arm.log("stopped")
    *_, truncated, info = step.result()
    assert truncated and (info["end_reason"], info["is_success"]) == ("stopped", False)
    assert info["executed"][:, 2].tolist() == rig.tags()[5:]
    env.close()
    rig.server.signal(signal.SIGINT)
    assert rig.server.wait() == 1 and "NOT parked" in rig.server.output()
    env = rig.restart(same_port=False).env()
    with pytest.raises(RobotError, match="stopped by"):
        env.reset()
    rig.arm.log("releasing")
    assert rig.run("release", rig.address)[0] == 0
    assert rig.status().state == "idle" and rig.arm.torque
    rig.arm.log("asked")
    env.reset()
    assert not rig.arm.pose[:2].any()
    assert {"connect", "timing", "chunk", "stop", "release", "state", "torque"} <= {
        a["event"] for a in rig.audit()
    }


def test_stop_fails_without_a_server(rig):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        code, output = rig.run("stop", f"127.0.0.1:{unused.getsockname()[1]}")
    assert code == 1 and "NOT confirmed" in output
    assert rig.run("stop", "no port")[0] == 2


@pytest.mark.slow
def test_stop_is_not_confirmed_while_the_driver_hangs(rig, background):
    env = rig.serve().running()
    rig.arm.trouble = "command hangs"
    step = background(env.step_chunk, rig.rows(50))
    wait_until(lambda: rig.arm.hanging)
    code, output = rig.run("stop", rig.address)
    assert code == 1 and "use the emergency stop" in output
    assert step.result()[4]["reward_missing"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_parks_the_arm_and_a_second_does_not_cut_that_short(rig, background, number):
    env, chunk = rig.serve(park_speed=[1, 1, 1e6]).running(), rig.rows(4000)
    step = background(env.step_chunk, chunk)
    rig.until_running(chunk)
    rig.server.signal(number)
    assert step.result()[4]["end_reason"] == "shutdown"
    rig.server.signal(number)
    assert rig.server.wait() == 130 and rig.is_parked()
    assert [event["event"] for event in rig.arm.events()[-2:]] == ["torque", "close"]


@pytest.mark.parametrize(
    "trouble", ["command raises", "command exits", "position raises", "position is NaN", "blocked"]
)
def test_a_failing_driver_holds_with_a_fault_and_is_never_closed(rig, trouble):
    env = rig.serve().running()
    rig.arm.trouble = trouble
    *_, truncated, info = env.step_chunk(rig.rows(200, goal=(-0.5, 0)))
    assert truncated and info["end_reason"] == "fault" and info["fault"]
    rig.arm.log("holding")
    env.close()
    rig.server.signal(signal.SIGINT)
    assert rig.server.wait() == 1
    assert rig.arm.torque and rig.arm.events("close") == []


def test_a_restarted_server_resumes_from_the_held_target_so_a_sagging_arm_does_not_dip(rig):
    env = rig.serve(sag=0.04).running()
    rig.server.signal(signal.SIGKILL)
    with pytest.raises(RobotError) as lost:
        rig.server.wait()
        env.step_chunk(rig.rows(5))
    assert lost.value.code == "lost"
    before = rig.arm.events("command")
    rig.restart().arm.log("asked")
    env.reset()
    assert rig.arm.events("command")[len(before)]["target"] == before[-1]["target"]
    assert rig.tags() == [1, 2, 3, 4, 5]


def test_a_repeated_message_runs_once_and_its_reply_is_not_taken_for_the_next(rig):
    with contextlib.closing(Repeater(rig.serve().address)) as relay:
        env = rig.running(raised=False, address=relay.address)
        for first in (1, 4):
            assert env.step_chunk(rig.rows(3))[4]["executed"][:, 2].tolist() == [first, first + 1, first + 2]
        assert len(rig.arm.events("command")) == 1 + 6 and relay.repeated == 2


@pytest.mark.parametrize(("driver", "parks"), [({}, False), ({"driver": SIMULATOR}, True)])
def test_a_cut_link_ends_the_chunk_and_hardware_holds_where_a_simulator_parks(rig, background, driver, parks):
    relay = Relay(rig.serve(**driver).address)
    env, chunk = rig.running(address=relay.address), rig.rows(4000)
    step = background(env.step_chunk, chunk)
    rig.until_running(chunk)
    relay.close()
    assert step.exception().code == "lost"
    rig.until("idle")
    assert rig.is_parked() == parks and len(rig.tags()) < 4000


@pytest.mark.slow
def test_a_slow_policy_keeps_the_lease_and_a_frozen_client_loses_it(rig):
    env = rig.serve().running(episode_duration_s=3)
    wait_until(rig.is_parked)  # the clock outlasts the lease's 2 s
    assert env.step_chunk(rig.rows(1))[4]["end_reason"] == "time_limit"
    env.close()
    client = rig.spawn(rig.address, 100, 4000, target="tests.robot.logged_arm:run_client")
    wait_until(lambda: rig.arm.target[2] >= 100)
    client.signal(signal.SIGSTOP)
    frozen_at = rig.arm.target[2]
    rig.until("idle")
    assert rig.arm.target[2] - frozen_at <= 2 * 50  # ticks
    rig.arm.log("holding")
    client.signal(signal.SIGCONT)
    assert client.wait() == 7


@pytest.mark.slow
def test_a_frozen_server_and_a_held_reply_each_end_the_call(rig):
    relay = Relay(rig.serve().address)
    env = rig.running(address=relay.address, timeout_s=2)
    relay.hold([relay.gates[1][1]])  # the session's replies; heartbeats still pass
    with pytest.raises(RobotError, match="did not reply within"):
        env.step_chunk(rig.rows(1))
    relay.close()
    rig.until("idle")
    env = rig.running()
    rig.server.signal(signal.SIGSTOP)
    with pytest.raises(RobotError, match="did not answer in time"):
        env.step_chunk(rig.rows(1))


@pytest.mark.slow
def test_a_hung_camera_is_an_error_that_does_not_keep_the_clock_from_parking(rig):
    env = rig.serve().running()
    rig.arm.trouble = "observe hangs"
    env.set_episode_timing(duration_s=0.5)
    with pytest.raises(RobotError, match="did not return"):
        env.step_chunk(rig.rows(100))
    assert rig.is_parked()


def test_a_wrong_observation_is_an_error_that_names_its_leaf(rig):
    env = rig.serve().running()
    for trouble, cause in [
        ("is misshapen", r"'joints' has shape \(2,\)"),
        ("is NaN", "'joints' holds NaN"),
        ("raises", "bus"),
    ]:
        rig.arm.trouble = f"observe {trouble}"
        with pytest.raises(RobotError, match=cause):
            env.observe()


def test_timing_is_capped_logged_and_checked(rig):
    with pytest.warns(UserWarning, match="duration_s to 30, in place of 120"):
        env = rig.serve(max_episode_duration_s=30).running(episode_duration_s=120)
    for wrong in (0, -1, float("nan"), True, "5"):
        with pytest.raises(UsageError, match="duration_s"):
            env.set_episode_timing(duration_s=wrong)
    env.set_episode_timing(duration_s=0.01, cooldown_s=1000)
    rig.until("cooling")
    env.set_episode_timing(cooldown_s=0)
    env.reset()
    wait_until(lambda: len(rig.audit("timing")) == 3)
    assert [(a["duration_s"], a["cooldown_s"]) for a in rig.audit("timing")] == [
        (30, 0),
        (0.01, 1000),
        (0.01, 0),
    ]


def test_a_failed_status_push_warns_and_a_failed_task_raises(rig):
    env = rig.serve().env()
    with pytest.raises(RobotError, match="at most 2000"):
        env.set_task("x" * 2001)
    with pytest.warns(UserWarning, match="did not reach"):
        env.push_status({"score": None})
    rig.server.signal(signal.SIGKILL)
    rig.server.wait()
    with pytest.warns(UserWarning, match="did not reach"):
        env.push_status({"score": 1})
    with pytest.raises(RobotError):
        env.set_task("fold")


def test_cameras_are_jpeg_on_hardware_with_their_channels_in_order(rig):
    rig.serve()
    with rig.running() as env:
        error = np.abs(env.observe()["image"].astype(int) - picture(5))
    assert 0 < error.mean() < 15
    assert np.array_equal(rig.running(jpeg_quality=0).observe()["image"], picture(10))


def test_lossless_frames_come_back_and_are_saved_by_episode_beside_earlier_ones(rig):
    (rig.folder / "frames/episode-00007").mkdir(parents=True)
    env = rig.serve(driver=SIMULATOR, realtime=False, save_frames="frames").env(jpeg_quality=50)
    with pytest.raises(RobotError, match="did you mean 'image'"):
        env.request_frames("imag", 5)
    env.request_frames("image", 5)
    env.set_task("fold")
    rig.arm.log("asked")
    for count, tags in [(12, [5, 10, 12]), (10, [17, 22])]:
        assert np.array_equal(env.reset()[0]["image"], picture(rig.next_tag - 1))
        assert np.array_equal(
            env.step_chunk(rig.rows(count))[4]["frames"]["image"], [picture(tag) for tag in tags]
        )
        env.push_status({"top_reward_score": -19.25})
    rig.server.signal(signal.SIGINT)
    rig.server.wait()
    assert sorted(path.name[-2:] for path in (rig.folder / "frames").iterdir()) == ["07", "08", "09"]
    folder = rig.folder / "frames/episode-00008"
    _, chunk, score = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    assert (chunk["task"], score["after_chunk"], score["values"]) == ("fold", 1, {"top_reward_score": -19.25})
    assert np.array_equal(Image.open(folder / chunk["frames"][1]), picture(10))


def test_an_end_that_observe_meets_is_still_returned_by_the_next_step(rig):
    env = rig.serve().running()
    env.set_episode_timing(duration_s=1e-3)
    wait_until(rig.is_parked)
    env.observe()
    env.observe()
    *_, truncated, info = env.step_chunk(rig.rows(2))
    assert (truncated, info["end_reason"], info["executed"].shape) == (True, "time_limit", (0, 3))
    assert info["reward_missing"]  # this driver has no rewards, so not even a 0 for no rows


@pytest.mark.slow
def test_a_signal_ends_a_server_whose_driver_hangs_in_reset(rig, background):
    rig.serve().arm.trouble = "reset hangs"
    background(rig.env().reset)
    wait_until(lambda: rig.arm.hanging)
    rig.server.signal(signal.SIGINT)
    assert rig.server.wait() == 1 and rig.arm.events("close") == []


def test_an_arm_that_an_earlier_server_left_raised_is_exit_1_and_its_client_is_warned(rig):
    env = rig.serve().running()
    rig.server.signal(signal.SIGKILL)
    rig.server.wait()
    with pytest.raises(RobotError):
        env.step_chunk(rig.rows(1))
    with pytest.warns(UserWarning, match="may not be parked"):
        env.close()
    rig.restart().stop()  # once that is confirmed, a tick has read the arm
    rig.server.signal(signal.SIGINT)
    assert rig.server.wait() == 1 and rig.arm.torque


def test_a_clients_name_brings_no_escape_code_to_other_clients(rig):
    with Connection(rig.serve().address, TOKEN) as connection:
        connection.call("Stop", pb.Caller(name="me\x1b[2J"))
    with pytest.raises(RobotError, match=r"stopped by me\\x1b\[2J"):
        rig.env().reset()


def test_stop_does_not_wait_for_numpy_to_load():
    modules = "sys, rollwright.cli.robot, rollwright.robot.client.connection"
    script = f"import {modules}; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_ctrl_c_in_a_call_drops_its_rows_and_close_still_parks(rig, background):
    env, chunk, main = rig.serve().running(), rig.rows(4000), threading.get_ident()

    def interrupt():
        rig.until_running(chunk)
        signal.pthread_kill(main, signal.SIGINT)

    background(interrupt)
    with pytest.raises(KeyboardInterrupt):
        env.step_chunk(chunk)
    assert rig.status().state == "idle" and rig.arm.torque and len(rig.tags()) < 4000
    env.close()
    assert rig.is_parked()


@pytest.mark.parametrize("call", ["step_chunk", "reset"])
def test_ctrl_c_just_after_a_request_has_left_abandons_it_too(call, rig):
    class Interrupted(Client):
        pressed = False

        def receive(self):
            if self.pressed:
                raise KeyboardInterrupt
            return super().receive()

    client = Interrupted(rig.serve().address, token=TOKEN)
    rig.arm.log("asked")
    client.reset(None)
    client.step(rig.rows(5), single=False)
    client.pressed = True
    with pytest.raises(KeyboardInterrupt):
        if call == "step_chunk":
            client.step(rig.rows(4000), single=False)
        else:
            client.reset(None)
    wait_until(lambda: rig.audit("abandon"))
    assert rig.status().state != "running" and len(rig.tags()) < 4000
    client.close()
    assert rig.is_parked()


def test_the_server_imports_no_torch_and_logs_no_token(rig):
    rig.serve().running().close()
    with open(f"/proc/{rig.server.pid}/maps") as libraries:
        assert "libtorch" not in libraries.read()
    assert TOKEN not in rig.server.output() + str(rig.audit())


def test_only_a_simulator_on_loopback_needs_no_token(rig):
    assert required_token("127.0.0.1", hardware=False) is None
    (token,) = {required_token(*case) for case in [("0.0.0.0", False), ("::", False), ("localhost", True)]}
    assert len(token) >= 32


def test_a_stop_survives_a_kill_and_a_renamed_robot_file(rig):
    rig.serve().running()
    rig.stop()
    rig.server.signal(signal.SIGKILL)
    rig.server.wait()
    renamed = rig.write(max_chunk_age_s=5).rename(rig.folder / "copy.yaml")
    assert rig.restart(file=renamed).status().state == "stopped"

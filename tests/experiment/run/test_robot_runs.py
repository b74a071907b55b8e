"""Runs that drive a robot, against a real server."""

import json
import os
import select
import signal
import subprocess
import sys

import psutil
import pytest

from rollwright.experiment.executors.descendants import end_descendants
from tests.experiment.workspace import WALK, Workspace, trouble, wait_until
from tests.robot.servers import serve

ROBOT = {"driver": "troubled:Joint", "max_speed": 2.0, "park_speed": 0.1, "home": [0], "max_chunk_age_s": 60}


@pytest.fixture
def lab(tmp_path):
    here = Workspace(tmp_path)
    here.environment["ROLLWRIGHT_TOKEN"] = token = "a-token-for-this-test-only"
    variables = {"MARKS": str(here.marks), "ROLLWRIGHT_TOKEN": token}
    with serve(tmp_path, ROBOT, "--approve", "never", **variables) as server:
        here.server = server
        yield here


def reaching(address, seconds, **kwargs):
    return {
        "env": {"remote": address, "kwargs": {"episode_duration_s": seconds, "episode_cooldown_s": 0}},
        "policy": {"type": "callable", "target": "troubled:reach", "kwargs": kwargs},
        "evaluate": {"episodes": 1},
        "retries": 2,
    }


@pytest.mark.slow
def test_runs_take_turns_on_a_robot_and_none_is_retried_once_it_has_moved(lab):
    first = reaching(lab.server.address, 60, crash=True)
    lab.write({}, crashes=first, second=reaching(f"localhost:{lab.server.port}", 0.3))
    done = lab.run("--jobs", 2, "--verbose")
    events = [
        line.split(":")[0] + line.split()[1] for line in done.stderr.splitlines() if "warning" not in line
    ]
    assert events == ["crashesstarted", "crashesfailed:", "secondstarted", "secondcompleted"]
    assert (lab.result("crashes")["retries"], lab.result("crashes")["on_hardware"]) == (0, True)


@pytest.mark.slow
def test_a_second_ctrl_c_still_waits_for_the_arm_to_park(lab):
    command = lab.write({}, a=reaching(lab.server.address, 600)).start("run", "night.yaml")
    lab.wait_for("far")
    while command.poll() is None:
        command.send_signal(signal.SIGINT)
        if "stopping now" in said_soon(command):
            break
    command.communicate()
    assert command.returncode == 130 and lab.result("a")["error"] == "interrupted"
    assert abs(float((lab.marks / "angles").read_text().split()[-1])) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "flags"), [(signal.SIGTSTP, ()), (signal.SIGTSTP, ("--in-process",)), (signal.SIGSTOP, ())]
)
def test_a_command_that_is_suspended_parks_the_arm_and_starts_no_episode(lab, number, flags):
    lab.write({}, a={**reaching(lab.server.address, 600), "evaluate": {"episodes": 5}})
    command = lab.start("run", "night.yaml", *flags, process_group=0)
    lab.wait_for("far")
    command.send_signal(number)
    if number == signal.SIGSTOP:  # which no program can refuse
        wait_until(
            lambda: (lab.folder("a") / "result.json").exists() and lab.result("a")["error"] == "interrupted"
        )
        command.send_signal(signal.SIGCONT)
    command.communicate()
    assert (lab.result("a")["status"], lab.result("a")["episodes"]) == ("interrupted", 0)
    assert "to be played again" in lab.result("a")["interruptions"][0]["text"]
    assert abs(float((lab.marks / "angles").read_text().split()[-1])) < 0.05


def test_ctrl_z_still_suspends_a_command_that_moves_no_robot(tmp_path):
    here = Workspace(tmp_path).write(WALK, a=trouble("wait", at=3))
    command = here.start("run", "night.yaml", process_group=0)
    here.wait_for("waiting")
    command.send_signal(signal.SIGTSTP)
    wait_until(lambda: psutil.Process(command.pid).status() == psutil.STATUS_STOPPED)
    (here.marks / "go").touch()
    command.send_signal(signal.SIGCONT)
    command.communicate()
    assert (command.returncode, here.result("a")["status"]) == (0, "completed")


def said_soon(command):
    ready = select.select([command.stderr], [], [], 0.3)[0]
    return os.read(command.stderr.fileno(), 4096).decode() if ready else ""


@pytest.mark.slow
def test_check_takes_a_robot_file(tmp_path):
    here = Workspace(tmp_path)
    (tmp_path / "robot.yaml").write_text(json.dumps(ROBOT))
    done = here.call("check", "robot.yaml")
    assert done.returncode == 0 and done.stdout, done.stderr
    assert not (here.marks / "angles").exists()


def test_a_robot_server_that_a_run_started_is_never_force_killed():
    slow_to_park = (
        "import signal, sys; signal.signal(15, lambda *_: print('asked')); print(); sys.stdin.read()"
    )
    script = '"$0" -Suc "$1" rollwright serve <&3 & "$0" -Suc "$1" simulator <&3 & exec cat <&3'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(["sh", "-c", f"exec 3<&0; {script}", sys.executable, slow_to_park], **pipes) as run:
        assert [run.stdout.readline() for _ in range(2)] == ["\n", "\n"]
        children = {child.cmdline()[-1]: child for child in psutil.Process(run.pid).children()}
        end_descendants(run.pid)
        assert children["simulator"].status() == psutil.STATUS_ZOMBIE
        assert children["serve"].status() != psutil.STATUS_ZOMBIE
        assert run.communicate()[0].count("asked") == 2


@pytest.mark.slow
def test_two_runs_never_move_a_local_machine_at_once(tmp_path):
    arm = {"env": {"target": "troubled:arm"}, "policy": {"type": "callable", "target": "troubled:act"}}
    here = Workspace(tmp_path).write(a={**arm, "seeds": [1, 2], "evaluate": {"episodes": 1}})
    refused = here.run("--jobs", 2)
    assert refused.returncode == 2 and "at once; use --jobs 1" in refused.stderr
    assert not list(here.out.rglob("episodes.jsonl"))
    assert here.run("--jobs", 1).returncode == 0

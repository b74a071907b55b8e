"""Whatever a run does costs only that run, and leaves a result."""

import contextlib
import json
import os
import signal
import subprocess

import psutil
import pytest

from tests.experiment.workspace import Workspace, trouble, wait_until

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    here = Workspace(tmp_path_factory.mktemp("night")).write(
        segfault=trouble("chatter", "daemon", "segfault", at=3, retries=2),
        first_step=trouble("segfault", at=1, retries=2),
        raises=trouble("raise", at=3),
        exits=trouble("exit", at=3),
        vanishes=trouble("vanish", at=3),
        oom=trouble("oom", at=3),
        flaky=trouble("segfault", times=2, retries=3),
        hopeless=trouble("raise", retries=1),
        unwatched=trouble("kill_supervisor", at=3),
        close_crashes=trouble("draft", "segfault", at="close"),
        close_hangs=trouble("daemon", "hang", at="close", exit_timeout_s=2),
        exit_hangs=trouble("hang", at="atexit", exit_timeout_s=2),
        stalls=trouble("wait", timeout_s=1),
        never_starts=trouble("wait", startup_timeout_s=0.2, retries=1),
        healthy={},
    )
    here.done = here.run("--jobs", 4)
    return here


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("segfault", "failed", "SIGSEGV"),
        ("raises", "failed", "RuntimeError: the simulator exploded"),
        ("exits", "failed", "SystemExit"),
        ("vanishes", "failed", "exited with code 0"),
        ("oom", "failed", "out of memory"),
        ("unwatched", "failed", "was killed"),
        ("stalls", "timed_out", "timeout_s (1 s)"),
        ("never_starts", "timed_out", "hung at start-up"),
    ],
)
def test_a_fault_is_reported_with_its_cause(night, name, status, cause):
    result = night.result(name)
    assert result["status"] == status and cause in result["error"]
    assert result["metrics"]["reward"] is None
    assert cause in night.done.stdout


def test_the_healthy_run_finishes_and_alone_with_the_completed_is_merged(night):
    assert night.done.returncode == 1
    merged = json.loads((night.out / "timings.json").read_text())["runs"]
    assert [run["name"] for run in merged] == [
        "close_crashes",
        "close_hangs",
        "exit_hangs",
        "flaky",
        "healthy",
    ]


def test_prints_of_python_and_c_reach_the_log_and_not_the_terminal(night):
    tail = night.result("segfault")["log_tail"]
    assert "from Python\nfrom C\n" in tail and "in segfault" in tail
    shown = night.done.stdout + night.done.stderr
    assert "from C" not in shown and "\x1b" not in shown and "[bold]" in shown


def test_only_a_crash_before_the_first_step_is_retried(night):
    retries = {"flaky": 2, "hopeless": 1, "never_starts": 1, "first_step": 0, "segfault": 0}
    assert {name: night.result(name)["retries"] for name in retries} == retries
    assert "SIGSEGV" in night.result("flaky")["retried_errors"][1]
    assert night.episodes("flaky") == night.episodes("healthy")


@pytest.mark.parametrize("name", ["close_crashes", "close_hangs", "exit_hangs"])
def test_trouble_after_the_work_costs_no_result(night, name):
    result = night.result(name)
    assert result["status"] == "completed" and "the work is done" in result["warning"]
    assert result["metrics"]["reward"] == night.result("healthy")["metrics"]["reward"]
    assert night.files(name) == night.files("healthy")


def test_no_process_is_left(night):
    assert night.processes() == []


@slow
def test_a_hang_in_native_code_is_ended_and_the_log_says_where(tmp_path):
    here = Workspace(tmp_path).write(hangs=trouble("daemon", "hang", at=3, timeout_s=10), healthy={})
    assert here.run("--jobs", 2).returncode == 1
    assert here.result("hangs")["status"] == "timed_out" and "in hang" in here.result("hangs")["log_tail"]
    assert here.result("healthy")["status"] == "completed"
    assert here.processes() == []


@slow
def test_no_process_outlives_a_killed_command(tmp_path):
    here = Workspace(tmp_path).write(a=trouble("daemon", "hang", at=3))
    command = here.start("run", "night.yaml", start_new_session=True)
    here.wait_for("hung")
    assert len(here.processes()) >= 4
    os.killpg(command.pid, signal.SIGKILL)
    command.communicate()
    wait_until(lambda: not here.processes())
    assert here.result("a")["status"] == "interrupted"


@slow
def test_a_sigterm_to_every_process_as_from_slurm_is_one_orderly_stop(tmp_path):
    here = Workspace(tmp_path).write(a=trouble("wait", at=12))
    command = here.start("run", "night.yaml")
    here.wait_for("waiting")
    processes = here.processes()
    for number in (signal.SIGSTOP, signal.SIGTERM):  # so that none can end another before it has the signal
        for process in processes:
            process.send_signal(number)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()
    command.communicate()
    assert command.returncode == 130
    assert (here.result("a")["status"], here.result("a")["error"]) == ("interrupted", "interrupted")


@slow
def test_a_full_disk_is_a_clear_error_and_resume_finishes_the_work(tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("no mount namespace can be made here")
    here = Workspace(tmp_path).write(a={"evaluate": {"episodes": 1500}})
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=96k none small && "$@"; code=$?; cp -r small results; exit $code'
    done = here.run("--out", "small/night", prefix=["unshare", "-rm", "sh", "-c", script, "sh"])
    assert done.returncode == 1
    assert "No space left on device" in done.stderr and "Traceback" not in done.stderr
    stored = here.episodes("a")
    assert 0 < len(stored) < 1500
    assert here.run("--resume").returncode == 0
    assert here.episodes("a")[: len(stored)] == stored
    assert [episode["index"] for episode in here.episodes("a")] == list(range(1500))

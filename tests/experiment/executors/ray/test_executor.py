"""`--ray` on a real two-node cluster.

Ray probes outside addresses, so all of it runs in a network namespace that has only loopback. Each node
also has its own processes, so that it can die at once, and can't see the experiment's folder.
"""

import contextlib
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest

from rollwright import load_policy
from rollwright.connectors import EnvSpaces
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.experiment.executors.descendants import is_alive
from rollwright.experiment.executors.interface import Ended, RunRequest, Stop
from rollwright.experiment.executors.local.executor import LocalExecutor
from rollwright.experiment.file.plan import read_experiment_file
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.listener import Listener
from rollwright.experiment.runner import Options, run_experiment
from rollwright.learn.sac.replay_files import ReplayFiles
from rollwright.policies.export.exporter import export_policy
from rollwright.policies.saved import LAST, Checkpoint
from rollwright.results.folder import RunFolder
from tests.experiment.troubled import Slide
from tests.experiment.workspace import TRAINING, Workspace, trouble, wait_until
from tests.policies.export.test_export import save

HEAD, WORKER, SPARE = "10.99.0.1", "10.99.0.2", "10.99.0.3"
ADDRESS = f"{HEAD}:6379"


class Cluster:
    def __init__(self, stack, hidden, marks):
        self.stack, self.hidden, self.marks = stack, hidden, marks
        addresses = " && ".join(f"ip addr add {address}/32 dev lo" for address in (HEAD, WORKER, SPARE))
        script = f"ip link set lo up && {addresses} && echo up && exec cat"
        network = self.spawn(["unshare", "-rn", "sh", "-c", script], stdin=subprocess.PIPE)
        if network.stdout.readline() != "up\n":
            pytest.skip("no network namespace can be made here")
        self.inside = ["nsenter", "-t", str(network.pid), "-U", "-n", "--preserve-credentials"]
        self.scratch = stack.enter_context(tempfile.TemporaryDirectory())  # short: it holds sockets

    def spawn(self, command, **options):
        process = self.stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        )
        self.stack.callback(process.kill)
        return process

    def node(self, address, *flags):
        script = f'mount -t tmpfs none {self.hidden} && exec "$@"'
        settings = ["PYTHONUNBUFFERED=1", "RAY_USAGE_STATS_ENABLED=0", f"TMPDIR={self.scratch}"]
        settings += ["RAY_health_check_initial_delay_ms=0", "RAY_health_check_period_ms=500"]
        settings += ["RAY_enable_worker_prestart=0", "RAY_memory_monitor_refresh_ms=0", f"MARKS={self.marks}"]
        ray = [Path(sys.executable).with_name("ray"), "start", "--block", "--disable-usage-stats"]
        ray += [f"--node-ip-address={address}", "--object-store-memory=100000000", *flags]
        machine = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", script, "sh"]
        node = self.spawn([*self.inside, *machine, "env", *settings, *ray], cwd="/")
        assert any("Ray runtime started" in line for line in node.stdout)
        return node


@pytest.mark.slow
def test_a_node_killed_in_mid_run_costs_no_run_unless_it_drove_hardware(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("needs unshare, nsenter and ip")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    here = Workspace(tmp_path / "user")
    (marks := tmp_path / "marks").mkdir()
    here.environment["MARKS"] = str(marks)  # where the nodes can see them
    on_gpu = {"resources": {"cpus": 0.25, "gpus": 0.25}}  # at first only the doomed node claims to have one
    training = {**TRAINING, "checkpoint_interval_s": 0}
    healthy = {
        "ppo": {"policy": {"type": "mlp"}, "train": training, **trouble("wait", at=1500), **on_gpu},
        "replay": {"policy": {"type": "checkpoint", "run": "ppo"}},
        "scripted": {"policy": {"type": "callable", "target": "troubled:act"}},
    }
    export_policy(
        save(tmp_path, EnvSpaces(Slide.observation_space, Slide.action_space)), here.path / "a.onnx"
    )
    healthy["sac"] = {
        "env": {"target": "troubled:Slide", "kwargs": {"troubles": ["wait"], "at": 100}},
        "policy": {"type": "onnx", "path": "a.onnx"},
        "train": {"algorithm": "sac", "steps": 160, "batch_size": 8, "checkpoint_interval_s": 0},
        **on_gpu,
    }
    policy = {"type": "random", "allow_untrained": True}
    here.write(**healthy, arm={"env": {"target": "troubled:arm"}, "policy": policy, **on_gpu})
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack, here.path, marks)
        cluster.node(HEAD, "--head", "--port=6379", "--num-cpus=1", "--include-dashboard=false")
        doomed = cluster.node(WORKER, f"--address={ADDRESS}", "--num-cpus=1", "--num-gpus=1")
        here.environment["TMPDIR"] = cluster.scratch
        command = here.start("run", "night.yaml", "--ray", ADDRESS, prefix=cluster.inside)
        stack.callback(command.kill)
        wait_until(lambda: command.poll() is not None or stored_steps(here, "ppo") == 1472)
        wait_until(lambda: command.poll() is not None or (here.folder("arm") / "episodes.jsonl").exists())
        wait_until(lambda: command.poll() is not None or stored_steps(here, "sac") == 96)
        replay = here.folder("sac") / "checkpoint/replay"
        kept = {path: path.stat().st_ino for path in replay.iterdir()}
        its_processes = psutil.Process(doomed.pid).children(recursive=True)
        doomed.kill()
        wait_until(lambda: not any(map(is_alive, its_processes)))  # or they would finish their runs
        (marks / "go").touch()
        cluster.node(SPARE, f"--address={ADDRESS}", "--num-cpus=1", "--num-gpus=1")
        _, said = command.communicate()

        # Ctrl+C, with one run going and one that the cluster has no room for.
        (marks / "go").unlink()
        (marks / "waiting").unlink()
        stopped = Workspace(here.path / "second").write(
            a=trouble("wait", at=15), b={"resources": {"cpus": 9}}
        )
        stopped.environment = here.environment
        second = stopped.start("run", "night.yaml", "--ray", ADDRESS, prefix=cluster.inside)
        stack.callback(second.kill)
        wait_until(lambda: second.poll() is not None or (marks / "waiting").exists())
        second.send_signal(signal.SIGINT)
        assert "no node has 9 CPUs" in second.communicate()[1] and second.returncode == 130
        assert [stopped.result(name)["status"] for name in "ab"] == ["interrupted"] * 2
        assert stopped.result("a")["episodes"] == len(stopped.episodes("a")) > 0

        watched = Workspace(here.path / "third").write(a={"policy": {"type": "mlp"}, "train": TRAINING})
        script = (
            "import rollwright\n"
            f"rollwright.run('night.yaml', ray={ADDRESS!r}, on_stats=lambda name, seed, step, _: step < 192)"
        )
        call = [*cluster.inside, sys.executable, "-c", script]
        third = subprocess.run(call, cwd=watched.path, env=here.environment, capture_output=True, text=True)
        assert (third.returncode, third.stdout, third.stderr) == (0, "", "")
        assert (watched.result("a")["status"], watched.result("a")["steps"]) == ("completed", 192)
    assert command.returncode == 1, said
    assert "may have moved hardware" in here.result("arm")["error"]
    assert "node was lost" in (here.folder("ppo") / "log.txt").read_text()
    assert read_scalars(here.folder("ppo"))["Steps/Executed"].steps.tolist() == list(range(64, 2049, 64))
    timers = RunFolder(here.folder("ppo")).read_timings()
    assert timers["step"].count == 2048 + sum(episode["length"] for episode in here.episodes("ppo"))
    assert here.episodes("replay") == here.episodes("ppo")

    assert "node was lost" in (here.folder("sac") / "log.txt").read_text()
    assert len(kept) == 6 and all(path.stat().st_ino == inode for path, inode in kept.items())
    # The lost node still held its last tick, which might have earned a reward yet.
    assert here.result("sac")["steps"] == 160 and ReplayFiles(replay).steps().all in (159, 160)
    assert load_policy(here.folder("sac"))(np.zeros(2, np.float32)).shape == (1,)

    local = Workspace(tmp_path / "local").write(scripted=healthy["scripted"])
    assert local.run().returncode == 0
    assert local.episodes("scripted") == here.episodes("scripted")
    assert local.files("scripted") == here.files("scripted")


@pytest.mark.slow
def test_hardware_on_a_node_stands_still_until_the_command_can_know_of_it(tmp_path):
    here, cleared = Workspace(tmp_path), tmp_path / "cleared"
    policy = {"type": "random", "allow_untrained": True}
    spec = {"env": {"target": "troubled:arm"}, "policy": policy, "evaluate": {"episodes": 1}}
    config = RunConfig(experiment="night", name="arm", seed=0, spec=spec, source_dir=str(tmp_path))
    with contextlib.closing(LocalExecutor(1)) as executor:
        executor.start(RunRequest(config, here.folder("arm"), clearance=str(cleared)))
        events = []
        wait_until(lambda: events.extend(executor.poll(0.1)) or len(events) >= 3)
        assert {(event.phase, event.on_hardware) for event in events} == {("built", True)}
        cleared.touch()
        wait_until(lambda: events.extend(executor.poll(0.1)) or isinstance(events[-1], Ended))
    assert events[-1].result["status"] == "completed"


def test_a_wrong_address_is_refused_at_once_and_leaves_no_file(tmp_path):
    here = Workspace(tmp_path).write(a={})
    with socket.socket() as deaf, pytest.raises(UsageError, match="cannot reach the cluster"):
        deaf.bind(("127.0.0.1", 0))
        options = Options(here.out, ray=f"127.0.0.1:{deaf.getsockname()[1]}")
        run_experiment(read_experiment_file(here.path / "night.yaml"), options, Listener(), Stop())
    assert list(here.out.iterdir()) == []


def stored_steps(here, name):
    checkpoint = here.folder(name) / "checkpoint"
    return (checkpoint / LAST).exists() and Checkpoint.read(checkpoint).progress["standing"]["steps"]

"""The real command with real trackers: W&B offline, and MLflow in a local database."""

import json
import shutil
import signal
import socket
import struct
from pathlib import Path

import pytest

from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.experiment.file.plan import read_experiment_file
from tests.experiment.workspace import TRAINING, WALK, Workspace, trouble, wait_until

SECRET = "hunter2x"
NOTEBOOK = {"target": "writers:Notebook", "kwargs": {"file": "notebook.jsonl"}}
QUIET = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
TRAINED = {
    "env": WALK["env"],
    "train": TRAINING | {"checkpoint_interval_s": 0},
    "evaluate": {"episodes": 3},
    "task": f"log in with password={SECRET}",
    "seeds": [7],
    "gate": {"lower_thresholds": {"reward": 1e6, "episode_length:mean_over_seeds": 1}},
}


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """No login is to be found, and W&B's server is a port of ours on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for name, value in (QUIET | {"WANDB_BASE_URL": address}).items():
            monkeypatch.setenv(name, value)
        made = Workspace(tmp_path)
        tracking = ("WANDB_", "MLFLOW_", "XDG_", "NETRC")
        made.environment = {k: v for k, v in made.environment.items() if not k.startswith(tracking)}
        made.environment |= QUIET | {
            "WANDB_BASE_URL": address,
            "HOME": str(tmp_path),
            "no_proxy": "127.0.0.1",
        }
        made.closed_address = address
        shutil.copy(Path(__file__).with_name("writers.py"), tmp_path)
        yield made


def write(workspace, trackers, shared=WALK, **runs):
    (workspace.path / "night.yaml").write_text(
        json.dumps({"trackers": trackers, "shared": shared, "runs": runs})
    )
    return workspace


def notebook(workspace):
    return [json.loads(line) for line in (workspace.path / "notebook.jsonl").read_text().splitlines()]


def wandb_records(path):
    """The file is a LevelDB log of protobuf records, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, whole = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := 32768 - at % 32768) < 7:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        whole, at = whole + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(whole)
            whole = b""


def wandb_runs(workspace):
    """Each offline folder's run, config, rows, summary and exit code, oldest first."""

    def values(items):
        return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}

    for path in sorted(workspace.out.glob("trackers/wandb/wandb/offline-run-*/*.wandb")):
        records = list(wandb_records(path))
        run = next(record.run for record in records if record.HasField("run"))
        yield {
            "run": run,
            "config": values(run.config.update),
            "rows": [values(record.history.item) for record in records if record.HasField("history")],
            "summary": values(item for record in records for item in record.summary.update),
            "exit": next(record.exit.exit_code for record in records if record.HasField("exit")),
        }


@pytest.mark.parametrize(
    ("trackers", "says"),
    [
        ("wand", "'wandb' or 'mlflow'"),
        ({"project": "a"}, "expected either"),
        ({"type": "wandb", "uri": "a"}, "wandb takes no uri"),
        ({"type": "mlflow", "uri": "https://me:secret@host"}, "MLFLOW_TRACKING_URI"),
        ({"target": "writers.py"}, "module:name"),
    ],
)
def test_a_wrong_tracker_is_refused_with_the_file(workspace, trackers, says):
    with pytest.raises(UsageError, match=f"night.yaml:1: trackers.*{says}"):
        read_experiment_file(write(workspace, trackers, a={}).path / "night.yaml")


@pytest.mark.slow
def test_writers_that_raise_hang_crash_or_are_missing_cost_neither_the_run_nor_another_writer(workspace):
    broken = [
        {"target": "writers:Raising", "kwargs": {"token": SECRET}},
        {"target": "writers:Hanging", "timeout_s": 2},
        {"target": "writers:Crashing"},
        {"target": "absent:Writer"},
    ]
    done = write(workspace, [*broken, NOTEBOOK], a={}).run()
    assert done.returncode == 0
    for said in (
        "writers:Raising: ConnectionError: refused (hidden)",
        "writers:Hanging was given up after 2 s",
        "writers:Crashing failed",
        "no module 'absent'",
    ):
        assert said in done.stderr
    assert "Notebook" not in done.stderr
    config, report, summary = (line[3] for line in notebook(workspace))
    assert (config["seed"], config["evaluate"]["episodes"]) == (0, 5)
    assert report["Evaluation/Reward"] == pytest.approx(workspace.result("a")["metrics"]["reward"])
    assert (summary["status"], summary["verdict"]) == ("completed", "no gate")
    assert workspace.processes() == []


@pytest.mark.slow
def test_a_run_that_crashes_is_ended_in_the_tracker_and_a_refused_file_leaves_no_folder(workspace):
    assert write(workspace, NOTEBOOK, a={"env": {"target": "troubled:Absent"}}).run().returncode == 2
    assert not workspace.out.exists()
    assert write(workspace, NOTEBOOK, a=trouble("segfault")).run().returncode == 1
    assert notebook(workspace)[-1][3]["status"] == "failed"


@pytest.mark.slow
def test_both_trackers_get_a_run_as_it_goes_and_its_resume_goes_on_in_the_same_run(workspace):
    mlflow = pytest.importorskip("mlflow")
    pytest.importorskip("wandb")
    uri = f"sqlite:///{workspace.path}/mlflow.db"
    trackers = ["wandb", {"type": "mlflow", "uri": uri}, NOTEBOOK]
    write(workspace, trackers, TRAINED, ppo=trouble("wait", at=1000))
    first = workspace.start("run", "night.yaml")
    try:
        workspace.wait_for("waiting")
        workspace.wait_for("tracked")
        first.send_signal(signal.SIGINT)
        warnings = first.communicate(timeout=400)[1]
    finally:
        first.kill()
    assert first.returncode == 130
    assert "tracker wandb: it goes on offline" in warnings and "tracker mlflow" not in warnings
    (workspace.marks / "go").touch()
    assert workspace.run("--resume").returncode == 1  # by its gate

    curve = read_scalars(workspace.folder("ppo", 7))["Losses/Value"]
    points = list(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))
    steps = workspace.result("ppo", 7)["steps"]
    calls = json.loads((workspace.folder("ppo", 7) / "timings.json").read_text())["timers"]["step"]["count"]

    stored = list(wandb_runs(workspace))
    before, after = (part for part in stored if part["run"].display_name == "ppo:seed-7")
    assert before["run"].run_id == after["run"].run_id
    assert (after["run"].project, after["run"].run_group) == ("night", "ppo")
    assert (after["config"]["seed"], after["config"]["train"]["steps"]) == (7, steps)
    assert before["rows"] and (before["exit"], before["summary"]["status"]) == (1, "interrupted")
    rows = before["rows"] + after["rows"]
    assert [(row["Step"], row["Losses/Value"]) for row in rows if "Losses/Value" in row] == points
    assert (after["exit"], after["summary"]["verdict"]) == (0, "failed")
    assert after["summary"]["timing/step.count"] == calls
    assert "reward below threshold" in after["summary"]["reasons"]

    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("night").experiment_id])
    overall, run = sorted(runs, key=lambda run: run.info.run_name)
    assert (run.info.run_name, run.info.status, run.data.tags["verdict"]) == (
        "ppo:seed-7",
        "FINISHED",
        "failed",
    )
    assert (run.data.params["seed"], run.data.params["train.steps"]) == ("7", str(steps))
    history = client.get_metric_history(run.info.run_id, "Losses/Value")
    assert sorted((point.step, point.value) for point in history) == points
    assert run.data.metrics["timing/step.count"] == calls
    mean = overall.data.metrics["gate/ppo/episode_length:mean_over_seeds"]
    assert mean == workspace.result("ppo", 7)["metrics"]["episode_length"]

    sent = [
        *(workspace.out / "trackers").rglob("*"),
        *workspace.path.glob("*.db*"),
        workspace.path / "notebook.jsonl",
    ]
    assert [path for path in sent if path.is_file() and SECRET.encode() in path.read_bytes()] == []
    wait_until(lambda: not workspace.processes())


@pytest.mark.slow
def test_a_server_that_is_down_fails_nothing_and_a_resume_sends_what_it_missed(workspace):
    mlflow = pytest.importorskip("mlflow")
    workspace.environment |= {
        "MLFLOW_TRACKING_URI": workspace.closed_address,
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    }
    done = write(workspace, "mlflow", a={}).run()
    assert done.returncode == 0 and "--resume sends what it lacks" in done.stderr
    uri = workspace.environment["MLFLOW_TRACKING_URI"] = f"sqlite:///{workspace.path}/mlflow.db"
    done = workspace.run("--resume")
    assert done.returncode == 0 and "tracker" not in done.stderr
    (run,) = mlflow.MlflowClient(uri).search_runs(["1"])
    assert run.data.metrics["final/episodes"] == 5


@pytest.mark.slow
def test_more_episodes_and_another_gate_reach_the_same_mlflow_run(workspace):
    mlflow = pytest.importorskip("mlflow")
    uri = f"sqlite:///{workspace.path}/mlflow.db"
    write(workspace, {"type": "mlflow", "uri": uri}, a={}).run()
    workspace.run("--resume", "shared.evaluate.episodes=8", "shared.gate.lower_thresholds.reward=0")
    (run,) = mlflow.MlflowClient(uri).search_runs(["1"])
    assert (run.data.params["evaluate.episodes"], run.data.tags["resumed.evaluate.episodes"]) == ("5", "8")
    assert (run.data.metrics["final/episodes"], run.data.tags["verdict"]) == (8, "passed")


@pytest.mark.slow
def test_a_run_goes_on_to_its_verdict_while_its_tracker_hangs_and_ctrl_c_ends_the_wait(workspace):
    hanging = {"target": "writers:Hanging", "timeout_s": 1000}
    write(workspace, hanging, TRAINED | {"gate": None}, ppo=trouble("wait", at=1000))
    command = workspace.start("run", "night.yaml")
    try:
        workspace.wait_for("tracker_hung")
        (workspace.marks / "go").touch()
        assert any("waiting for writers:Hanging" in line for line in command.stderr)
        assert json.loads((workspace.out / "kpi.json").read_text())["ppo:seed-7"]["success"]
        command.send_signal(signal.SIGINT)
        assert "was given up" in command.communicate(timeout=240)[1]
    finally:
        command.kill()
    assert command.returncode == 0
    assert workspace.processes() == []


def test_a_tracker_is_listed_once_for_each_place(tmp_path):
    def read(trackers):
        (file := tmp_path / "a.yaml").write_text(json.dumps({"trackers": trackers, "runs": {"a": WALK}}))
        return read_experiment_file(file).trackers

    assert len(read(["wandb", {"type": "wandb", "project": "other"}])) == 2
    for twin in ("wandb", {"type": "wandb", "offline": True}):
        with pytest.raises(UsageError, match="trackers: wandb is listed twice"):
            read(["wandb", twin])

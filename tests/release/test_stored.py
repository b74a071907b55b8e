"""What 0.1.0 stored opens and resumes in every later release, wherever it was moved.

Each folder of stored/ was written by the release that it is named for, and is never edited or made again.
In this one's output, `ppo:1` and `replay:1` completed; `ppo:2` was interrupted in training, and `scripted:0`
in evaluation. `mixed.safetensors` is a checkpoint without its optimiser.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from rollwright import UsageError, load_policy
from rollwright.events import read_scalars
from rollwright.files import FORMAT_VERSION
from rollwright.gate import gate_logs
from rollwright.robot.config.robot_file import RobotFile
from rollwright.robot.server.state_folder import Latch

TRAINED, HALF_TRAINED, HALF_EVALUATED = (
    f"output/runs/{run}" for run in ("ppo/seed-1", "ppo/seed-2", "scripted/seed-0")
)
RESUME = ("run", "experiment.yaml", "--out", "output", "--resume")
NEWER = f"has format_version {FORMAT_VERSION + 1}, and this Rollwright reads up to {FORMAT_VERSION}; upgrade"


@pytest.fixture
def stored():
    return Path(__file__).with_name("stored") / "0.1.0"


@pytest.fixture
def here(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "moved elsewhere")


def call(folder, *arguments, code=0):
    command = [sys.executable, "-m", "rollwright", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


def read(path):
    lines = path.read_text().splitlines()
    return [json.loads(line) for line in lines] if path.suffix == ".jsonl" else json.loads("".join(lines))


def edit(path, change):
    """Apply `change` to a JSON file, or to a checkpoint's header."""
    if path.suffix == ".json":
        path.write_text(json.dumps(change(read(path))))
        return
    with safetensors.safe_open(path, "np") as file:
        header = change(json.loads(file.metadata()["rollwright"]))
    arrays = safetensors.numpy.load(path.read_bytes())
    path.write_bytes(safetensors.numpy.save(arrays, {"rollwright": json.dumps(header)}))


def key_paths(value, parents=()):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, parents)}
    if not isinstance(value, dict) or parents[-1:] in [("buckets",), ("versions",)]:
        return {parents}
    return {parents}.union(*(key_paths(inner, (*parents, key)) for key, inner in value.items()))


def before_some_keys(value):
    """As a release would have stored it that lacked these keys, which all have defaults."""
    if isinstance(value, list):
        return [before_some_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    later = ("resources", "max_kl", "seedable", "alpha", "activation", "consecutive_samples")
    return {key: before_some_keys(inner) for key, inner in value.items() if key not in later}


def test_a_checkpoint_gives_the_actions_that_it_gave(stored):
    policy = load_policy(stored / TRAINED / "checkpoint")
    for step in read(stored / "actions.jsonl"):
        action = policy({key: np.float32(value) for key, value in step["observation"].items()})
        np.testing.assert_allclose(action, step["action"], atol=1e-5)


def test_so_does_one_with_a_camera_chunks_and_each_kind_of_action(stored):
    policy = load_policy(stored / "mixed.safetensors")
    for step in read(stored / "mixed.jsonl"):
        action = policy(
            {"image": np.uint8(step["observation"]["image"]), "mode": step["observation"]["mode"]}
        )
        assert action.keys() == step["action"].keys()
        for key, value in step["action"].items():
            np.testing.assert_allclose(action[key], value, atol=1e-4)


def test_the_gate_gives_the_verdicts_that_it_gave(here, stored):
    call(here, "gate", "output", code=1)
    before, now = read(stored / "output/kpi.json"), read(here / "kpi.json")
    assert key_paths(before) <= key_paths(now)
    for job in ("ppo:seed-1", "ppo:seed-2", "replay:seed-1", "scripted:seed-0"):
        assert now[job]["success"] == before[job]["success"]
        assert now[job].get("reward") == before[job].get("reward")
    (job, *_) = gate_logs(here / "output", config=here / "thresholds.yaml", mode="fast").jobs
    assert job.passed and {check.name for check in job.checks} == {"reward", "duration"}


def test_the_merged_files_and_the_report_are_rebuilt(here, stored):
    for name in ("kpi.json", "timings.json", "junit.xml"):
        (here / "output" / name).unlink()
    assert "2 of 4 did not pass" in call(here, "collect", "output", code=1)
    before, now = read(stored / "output/timings.json"), read(here / "output/timings.json")
    assert key_paths(before) <= key_paths(now)
    for path, timer in before["totals"].items():
        for field in ("count", "total_ms", "p99_ms"):
            assert now["totals"][path][field] == pytest.approx(timer[field])
    call(here, "report", "output", "--out", "page.html")
    assert "replay" in (here / "page.html").read_text()


@pytest.mark.parametrize(
    ("file", "says"),
    [("experiment.yaml", "scripted"), ("robot.yaml", "sim-arm")],
    ids=["experiment", "robot"],
)
def test_a_file_passes_check(here, file, says):
    assert says in call(here, "check", file)


@pytest.mark.parametrize("keys_were_added", [False, True])
def test_unfinished_runs_resume_and_finished_ones_stay(here, stored, keys_were_added):
    if keys_were_added:
        for pattern in ("plan.json", "result.json", "*.safetensors"):
            for path in (here / "output").rglob(pattern):
                edit(path, before_some_keys)
    finished = (here / TRAINED / "result.json").read_bytes()

    assert "passed: 4 of 4" in call(here, *RESUME)

    assert (here / TRAINED / "result.json").read_bytes() == finished
    played, episodes = (read(root / HALF_EVALUATED / "episodes.jsonl") for root in (stored, here))
    assert 0 < len(played) < 8 and episodes[: len(played)] == played
    assert sorted(episode["index"] for episode in episodes) == list(range(8))
    early, whole = (read_scalars(root / HALF_TRAINED)["Losses/Value"] for root in (stored, here))
    assert whole.steps[-1] == 2048 and (np.diff(whole.steps) > 0).all()
    assert whole.wall_times[: len(early)].tolist() == early.wall_times.tolist()  # it did not start over
    unbroken, resumed = (
        safetensors.numpy.load_file(here / run / "checkpoint/last.safetensors")
        for run in (TRAINED, HALF_TRAINED)
    )
    for count in ("optimizer.steps", "training.1.count"):  # nor did Adam, or the reward's scale
        assert resumed[count] == pytest.approx(unbroken[count], rel=0.01)

    # What this release writes holds all that the stored one wrote.
    for name in ("result.json", "timings.json", "episodes.jsonl"):
        assert key_paths(read(stored / TRAINED / name)) <= key_paths(read(here / HALF_TRAINED / name))
    assert read_scalars(stored / TRAINED).keys() <= read_scalars(here / HALF_TRAINED).keys()

    assert "4 of 4 runs are already completed" in call(here, *RESUME)


def test_it_compares_with_a_folder_of_this_release(here):
    call(here, "run", "experiment.yaml", "--out", "today", "--only", "ppo:1", "--only", "replay")
    command = [sys.executable, "-m", "rollwright", "compare", "output", "today", "--json", "compared.json"]
    done = subprocess.run(command, cwd=here, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr  # this machine may well be slower
    assert "replay" in done.stdout
    assert {"format_version", "verdict", "slower", "runs"} <= read(here / "compared.json").keys()


def test_a_comparison_has_the_keys_that_it_had(here, stored):
    call(here, "compare", "output", "output", "--json", "compared.json", code=1)
    assert key_paths(read(stored / "compared.json")) <= key_paths(read(here / "compared.json"))


def test_a_changed_key_is_still_refused_when_keys_were_added(here):
    edit(here / "output/plan.json", before_some_keys)
    assert "max_kl: was null, is now 0.1" in call(here, *RESUME, "runs.ppo.train.max_kl=0.1", code=2)


def test_a_result_from_before_a_key_does_not_pass_for_a_run_that_sets_it(here):
    call(here, "run", "experiment.yaml", "runs.ppo.train.max_kl=0.1", "--out", "today", "--only", "scripted")
    edit(here / TRAINED / "result.json", before_some_keys)
    shutil.copytree(here / TRAINED, here / "today/runs/ppo/seed-1")
    assert "comes from another run" in " ".join(gate_logs(here / "today").jobs[0].reasons)


def test_a_stop_is_found_under_the_names_that_stored_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "robot.yaml").write_text("{driver: lerobot, options: {port: a}, max_speed: 1}")
    (tmp_path / "rollwright/robots").mkdir(parents=True)
    (tmp_path / "rollwright/robots/5195c0c53fa8b1c7a66d7f9d.stop").write_text("the operator\n")
    assert Latch(RobotFile(tmp_path / "robot.yaml").names(hardware=True)).read() == "the operator"


@pytest.mark.parametrize(
    ("file", "command", "code"),
    [
        ("output/plan.json", RESUME, 2),
        (f"{TRAINED}/result.json", ("gate", "output"), 2),
        (f"{TRAINED}/timings.json", ("collect", "output"), 2),
        (f"{HALF_EVALUATED}/inputs.json", RESUME, 2),
        (f"{HALF_EVALUATED}/resume.json", (*RESUME, "--only", "scripted"), 1),  # only that run fails
        (f"{HALF_TRAINED}/checkpoint/last.safetensors", (*RESUME, "--only", "ppo:2"), 1),
    ],
    ids=lambda value: Path(value).name if isinstance(value, str) else "",
)
def test_a_newer_format_is_refused_and_left_as_it_is(here, file, command, code):
    edit(here / file, lambda record: {**record, "format_version": FORMAT_VERSION + 1})
    newer = (here / file).read_bytes()
    assert f"{Path(file).name} {NEWER}" in " ".join(call(here, *command, code=code).split())
    assert (here / file).read_bytes() == newer


def test_load_policy_refuses_a_newer_format(here):
    file = here / TRAINED / "checkpoint/best.safetensors"
    edit(file, lambda header: {"format_version": FORMAT_VERSION + 1})
    with pytest.raises(UsageError, match=NEWER):
        load_policy(file)


def test_a_checkpoint_with_a_later_key_is_not_called_damaged(here):
    file = here / TRAINED / "checkpoint/best.safetensors"
    edit(file, lambda header: {**header, "blueprint": {**header["blueprint"], "later": 1}})
    with pytest.raises(UsageError, match="doesn't know; upgrade"):
        load_policy(file)

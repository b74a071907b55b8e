"""What the first release's own code writes, and what its users wrote for it, works here."""

import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file

import rollwright
from rollwright.events import read_scalars
from rollwright.experiment.file.plan import read_experiment_file
from rollwright.robot.config.robot_file import RobotFile
from tests.release.releases import KILLED, TODAY
from tests.release.test_stored import key_paths, read
from tests.release.user.plane import TICKS, Plane

pytestmark = pytest.mark.slow
RUN = ("run", "first.yaml", "--in-process", "--out")
RUNS = ("vector", "camera", "own")
STEPS, EPISODES = 240, 12
IN_TRAINING, IN_EVALUATION = 210, STEPS + 3 * TICKS + 5
KILLS = {
    "vector:1": IN_EVALUATION,
    "vector:2": IN_TRAINING,
    "camera:1": IN_EVALUATION,
    "camera:2": IN_TRAINING,
    "own:2": IN_TRAINING,
}


@pytest.fixture(scope="module")
def written(first, tmp_path_factory):
    """The first release ran the experiment to its end in `whole`, and was killed in each run of `killed`."""
    folder = shutil.copytree(Path(__file__).with_name("user"), tmp_path_factory.mktemp("written") / "user")
    first.call(folder, *RUN, "whole")
    for run, tick in KILLS.items():
        first.call(folder, *RUN, "killed", "--only", run, code=KILLED, KILL_AT=str(tick))
    return folder


@pytest.fixture
def here(written, tmp_path):
    return shutil.copytree(written, tmp_path / "moved elsewhere")


@pytest.fixture(scope="module")
def resumed(written, tmp_path_factory):
    folder = shutil.copytree(written, tmp_path_factory.mktemp("resumed") / "moved elsewhere")
    assert "passed: 6 of 6" in TODAY.call(folder, *RUN, "killed", "--resume")
    return folder / "killed"


def run_folder(output, run):
    return output / "runs" / run.replace(":", "/seed-")


def episodes(folder):
    return read(folder / "episodes.jsonl")


def result(folder):
    return read(folder / "result.json")


def mean_return(output, run):
    return np.mean([result(run_folder(output, f"{run}:{seed}"))["metrics"]["reward"] for seed in (1, 2)])


def play(policy, seed, camera):
    env, rewards = Plane(camera), []
    observation, _ = env.reset(seed=seed)
    while len(rewards) < TICKS:
        for action in np.atleast_2d(policy(observation)):
            observation, reward, *_ = env.step(action)
            rewards.append(reward)
    return sum(rewards)


@pytest.mark.parametrize("run", RUNS)
def test_a_checkpoint_earns_the_returns_that_it_earned(written, run, monkeypatch):
    monkeypatch.syspath_prepend(written)
    folder = run_folder(written / "whole", f"{run}:1")
    policy = rollwright.load_policy(folder / "checkpoint")
    assert len(episodes(folder)) == EPISODES
    for episode in episodes(folder):
        policy.reset()
        assert play(policy, episode["seed"], run == "camera") == pytest.approx(episode["reward"], abs=1e-4)


@pytest.mark.parametrize("run", ["vector", "camera"])
def test_an_export_has_the_inputs_and_gives_the_outputs_that_it_did(first, here, run):
    sessions = []
    for release, file in ((first, "then.onnx"), (TODAY, "now.onnx")):
        release.call(here, "export", f"whole/runs/{run}/seed-1/checkpoint", "--out", file)
        sessions.append(onnxruntime.InferenceSession(here / file))
    random, types = np.random.default_rng(0), {"tensor(uint8)": np.uint8, "tensor(bool)": bool}
    inputs = {
        one.name: random.uniform(0, 3, (5, *one.shape[1:])).astype(types.get(one.type, np.float32))
        for one in sessions[0].get_inputs()
    }
    names = [output.name for output in sessions[0].get_outputs()]
    for then, now in zip(*(session.run(names, inputs) for session in sessions), strict=True):
        np.testing.assert_allclose(now, then, atol=1e-5)


def test_the_gate_and_the_results_give_the_numbers_that_it_gave(here):
    TODAY.call(here, "gate", "whole")
    then, now = (read(folder / "kpi.json") for folder in (here / "whole", here))
    rows = rollwright.load_results(here / "whole").rows
    assert len(rows) == 6
    for row in rows:
        job = f"{row['name']}:seed-{row['seed']}"
        assert {key: now[job][key] for key in then[job]} == then[job]
        assert row["reward"] == pytest.approx(then[job]["reward"], abs=1e-4)


def test_a_run_of_today_has_each_timer_curve_and_key_that_its_run_has(here):
    TODAY.call(here, *RUN, "today", "shared.seeds=[1]", "--no-report")
    for run in RUNS:
        then, now = (run_folder(here / output, f"{run}:1") for output in ("whole", "today"))
        assert read_scalars(then).keys() <= read_scalars(now).keys()
        for name in ("result.json", "timings.json", "episodes.jsonl"):
            assert key_paths(read(then / name)) <= key_paths(read(now / name))


def test_a_killed_run_does_not_pass(here):
    assert "6 of 6" in TODAY.call(here, "gate", "killed", code=1)


@pytest.mark.parametrize("run", [run for run, tick in KILLS.items() if tick == IN_EVALUATION])
def test_a_killed_evaluation_ends_as_the_unbroken_one_did(written, resumed, run):
    kept, whole = (episodes(run_folder(written / name, run)) for name in ("killed", "whole"))
    now = episodes(run_folder(resumed, run))
    assert len(kept) == 3 and now[:3] == kept
    for episode, unbroken in zip(now, whole, strict=True):
        assert {key: episode[key] for key in unbroken} == pytest.approx(unbroken, abs=1e-4)
    now, then = result(run_folder(resumed, run)), result(run_folder(written / "whole", run))
    assert now["steps"] == STEPS
    assert now["intervals"]["reward"] == pytest.approx(then["intervals"]["reward"], abs=1e-4)


@pytest.mark.parametrize("run", [run for run, tick in KILLS.items() if tick == IN_TRAINING])
def test_a_killed_training_goes_on_from_its_checkpoint(written, resumed, run):
    folders = [run_folder(output, run) for output in (written / "killed", written / "whole", resumed)]
    kept, whole, now = (load_file(folder / "checkpoint/last.safetensors") for folder in folders)
    assert now.keys() == whole.keys()
    counts = [name for name in whole if re.search(r"\b(steps?|count)$", name)]
    assert any(name.startswith("optimizer") for name in counts)
    for name in counts:
        assert kept[name] < now[name] == pytest.approx(whole[name], rel=0.02), name
    # Adam moves a weight by about its step size, which has fallen to under 2e-4, in each of 4 steps at most.
    moved = [
        np.abs(now[name] - kept[name]).max() for name in kept if re.match(r"network\.(actor|critic)", name)
    ]
    assert 0 < max(moved) < 2e-3
    then, curve = (read_scalars(folder)["Losses/Value"] for folder in folders[1:])
    assert curve.steps.tolist() == then.steps.tolist()
    assert result(folders[2])["steps"] == STEPS and len(episodes(folders[2])) == EPISODES


def test_its_folder_compares_with_one_that_was_finished_today(here, resumed):
    TODAY.call(here, "compare", "whole", resumed, "--json", "compared.json", code=None)  # it may be slower
    runs = read(here / "compared.json")["runs"]
    assert sorted(run["name"] for run in runs) == sorted(RUNS)
    for run in runs:
        for side, output in (("baseline", here / "whole"), ("candidate", resumed)):
            assert run["metrics"]["reward"][side] == pytest.approx(mean_return(output, run["name"]))


def test_its_report_shows_its_returns(here):
    TODAY.call(here, "report", "whole", "--out", "page.html")
    page = (here / "page.html").read_text()
    for run in RUNS:
        assert f"{mean_return(here / 'whole', run):.4g}" in page


def test_it_refuses_a_later_checkpoint_and_does_not_pass_a_later_run(first, tmp_path):
    """So the format's version did not have to rise for the keys that 0.2.0 added."""
    runs = Path(__file__).with_name("stored") / "0.2.0/output/runs"
    printed = first.call(tmp_path, "export", runs / "ppo/seed-1/checkpoint", "--out", "a.onnx", code=2)
    assert "upgrade to the release that wrote it" in printed
    assert "stored gate is not valid" in first.call(tmp_path, "gate", runs / "ppo/seed-1", code=1)


def test_each_of_its_examples_loads(first):
    files = sorted(first.root.glob("examples/**/*.yaml"))
    assert len(files) == 13
    for file in files:
        if file.name == "robot.yaml":
            assert RobotFile(file).spec.driver == "sim-arm"
        else:
            assert read_experiment_file(file).runs

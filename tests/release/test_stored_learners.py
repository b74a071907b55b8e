"""What each release from 0.2.0 on stored opens and resumes in every later one, wherever it was moved.

store.py wrote the folders, and their experiment.yaml and trial.yaml say what they hold. No test here
depends on how a CPU rounds: a resume is held to its counts, and to what it must keep.
"""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import rollwright
from rollwright.classifier.network import logit
from rollwright.classifier.saved import Classifier
from rollwright.datasets import Dataset
from rollwright.events import read_scalars
from rollwright.gate import gate_logs
from rollwright.learn.sac.replay_files import ReplayFiles
from tests.release.releases import TODAY
from tests.release.test_stored import key_paths, read

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("stored/*/readings.json"))
KILLED_TRAININGS = ("ppo", "recurrent", "flow", "sac")
DEMOS = "output/runs/demos/seed-100/dataset"
RESUME = ("--resume", "--in-process", "--no-report")


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def stored(request):
    return request.param


@pytest.fixture
def here(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "moved elsewhere")


@pytest.fixture(scope="module")
def resumed(stored, tmp_path_factory):
    folder = shutil.copytree(stored, tmp_path_factory.mktemp("resumed") / "moved elsewhere")
    more = "runs.correction.train.steps=100"
    assert "passed: 11 of 11" in TODAY.call(
        folder, "run", "experiment.yaml", more, "--out", "output", *RESUME
    )
    return folder


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def replay(run_folder):
    return list(ReplayFiles(run_folder / "checkpoint/replay").read())


def test_this_version_has_stored_its_files():
    assert rollwright.__version__ in [release.name for release in RELEASES], "run tests.release.store"


@pytest.mark.parametrize("run", [*KILLED_TRAININGS, "correction"])
def test_a_checkpoint_gives_the_actions_that_it_gave(stored, run):
    policy = rollwright.load_policy(stored / "output/runs" / run / "seed-1")
    policy.reset(seed=0)
    for step in read(stored / "readings.json")["actions"][run]:
        action = policy({key: np.float32(value) for key, value in step["observation"].items()})
        np.testing.assert_allclose(action, step["action"], atol=1e-4)


def test_the_classifier_judges_as_it_did(stored):
    classifier = Classifier.read(stored / "success.safetensors")
    for one in read(stored / "readings.json")["logits"]:
        assert logit(classifier.layers, np.uint8(one["frame"])) == pytest.approx(one["logit"], abs=1e-3)


def test_the_dataset_has_the_rows_that_it_had(stored):
    for episode, columns in zip(
        Dataset(stored / DEMOS), read(stored / "readings.json")["dataset"], strict=True
    ):
        for name, rows in columns.items():
            if episode[name].ndim == 4:  # decoders round colours differently
                np.testing.assert_allclose(episode[name].mean(axis=(1, 2, 3)), rows, atol=2)
            else:
                np.testing.assert_array_equal(episode[name], rows, err_msg=name)


@pytest.mark.parametrize("run", ["sac", "correction"])
def test_the_replay_holds_the_ticks_that_ran(stored, run):
    folder = stored / "output/runs" / run / "seed-1"
    segments = replay(folder)
    assert sum(map(len, segments)) == read(folder / "result.json")["steps"]
    for segment in segments:
        (positions,) = (leaf for leaf in segment.observations if leaf.shape[1:] == (2,))
        moves = np.diff(positions, axis=0)
        np.testing.assert_allclose(moves, 0.2 * segment.actions[: len(moves)], atol=1e-5)
        np.testing.assert_allclose(segment.rewards[: len(moves)], -np.hypot(*positions[1:].T), atol=1e-5)


def test_finished_runs_pass_with_their_numbers_and_killed_ones_do_not(here):
    rows = rollwright.load_results(here / "output").rows
    assert len(rows) == 11
    for row in rows:
        assert row["passed"] == (row["seed"] != 2)
        if row["passed"]:
            returns = [episode["reward"] for episode in read(Path(row["folder"], "episodes.jsonl"))]
            assert row["reward"] == pytest.approx(np.mean(returns))
    assert sum(job.passed for job in gate_logs(here / "output").jobs) == 7


def test_the_robot_file_passes_check(here):
    assert "sim-arm" in TODAY.call(here, "check", "robot.yaml")


@pytest.mark.slow
@pytest.mark.parametrize("run", KILLED_TRAININGS)
def test_a_killed_training_resumes_and_a_finished_one_stays(stored, resumed, run):
    finished, killed = (f"output/runs/{run}/seed-{seed}" for seed in (1, 2))
    assert contents(resumed / finished) == contents(stored / finished)

    folders = (stored / killed, stored / finished, resumed / killed)
    kept, whole, now = (load_file(folder / "checkpoint/last.safetensors") for folder in folders)
    counts = [name for name in whole if re.fullmatch(r"optimizer.*\bsteps?", name)]
    assert counts and now.keys() >= whole.keys()
    for name in counts:
        assert 0 < kept[name] < now[name] == whole[name], name
    early, curves = read_scalars(stored / killed), read_scalars(resumed / killed)
    assert read_scalars(stored / finished).keys() <= curves.keys()
    for tag in (tag for tag in early if tag.startswith("Losses/")):
        assert curves[tag].wall_times[0] == early[tag].wall_times[0]  # it did not start over
        assert (np.diff(curves[tag].steps) > 0).all()

    # What this release writes holds all that the stored one wrote.
    for name in ("result.json", "episodes.jsonl"):
        lost = key_paths(read(stored / finished / name)) - key_paths(read(resumed / killed / name))
        assert lost <= {("warnings",)}  # which only a run that warned has
    assert read(resumed / killed / "result.json")["steps"] == read(stored / finished / "result.json")["steps"]


@pytest.mark.slow
@pytest.mark.parametrize("run", ["sac/seed-2", "correction/seed-1"])
def test_a_resume_adds_to_the_replay(stored, resumed, run):
    before, after = (root / "output/runs" / run for root in (stored, resumed))
    assert replay(before)
    assert contents(before / "checkpoint/replay").items() < contents(after / "checkpoint/replay").items()
    assert sum(map(len, replay(after))) == read(after / "result.json")["steps"]


@pytest.mark.slow
def test_a_killed_trial_resumes_in_its_order(here, stored):
    TODAY.call(here, "run", "trial.yaml", "--out", "trial", *RESUME)
    finished, killed = (read(here / f"trial/trials/seed-{seed}/verdict.json") for seed in (1, 2))
    before = read(stored / "trial/trials/seed-1/verdict.json")
    assert key_paths(before) <= key_paths(killed) and finished["blocks"] == before["blocks"]
    assert finished["winner"] == killed["winner"] == "homeward"
    played = []
    for run in ("homeward", "still"):
        kept, now = (read(root / f"trial/runs/{run}/seed-2/episodes.jsonl") for root in (stored, here))
        assert 0 < len(kept) < len(now) and now[: len(kept)] == kept
        played += [(episode["block"], episode["turn"]) for episode in now]
    assert sorted(played) == [(block, turn) for block in range(killed["blocks"]) for turn in (0, 1)]


@pytest.mark.slow
def test_the_dataset_is_sound_and_the_folders_have_reports(here):
    TODAY.call(here, "dataset", DEMOS)
    for folder, says in (("output", "correction"), ("trial", "homeward")):
        TODAY.call(here, "report", folder, "--out", f"{folder}.html")
        assert says in (here / f"{folder}.html").read_text()

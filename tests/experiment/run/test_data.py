import json

import pytest
import yaml

from rollwright.config.document import ConfigError
from rollwright.experiment.file.plan import RunId, read_experiment_file
from rollwright.policies.saved import Checkpoint
from tests.learn.demonstrations import ARM, imitate
from tests.policies.playing import ROOT, rollwright
from tests.robot.servers import serve

EXPERT = {"type": "callable", "target": "tests.learn.demonstrations:reach"}
DEMOS = {"env": ARM, "policy": EXPERT, "evaluate": {"episodes": 3}, "record": {}}


def written(folder, **runs):
    (folder / "experiment.yaml").write_text(json.dumps({"runs": runs}))
    return folder / "experiment.yaml"


@pytest.mark.slow
def test_runs_wait_for_the_recording_that_they_learn_from(tmp_path):
    learner, alone = imitate({"run": "demos"}, evaluate=4), imitate({"run": "demos"}, env=None)
    file = written(tmp_path, learner=learner, alone=alone, demos=DEMOS)
    checked = rollwright("check", file, cwd=tmp_path)
    assert checked.stdout.count("the data comes from the run 'demos'") == 2, checked.stderr
    early = rollwright("run", file, "--out", "early", "--only", "learner", cwd=tmp_path)
    assert "learner:seed-0 uses the recording of demos:seed-0" in early.stderr
    done = rollwright("run", file, "--out", "out", "--jobs", 2, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads((tmp_path / "out/runs/learner/seed-0/result.json").read_text())
    assert "3 of the evaluation's 4 episodes start as one in train.data" in result["warnings"][0]
    assert (tmp_path / "out/runs/alone/seed-0/checkpoint/last.safetensors").exists()


def test_a_run_takes_the_recording_of_its_own_seed_or_else_the_first(tmp_path):
    learner = {**imitate({"run": "demos"}), "seeds": [2, 3]}
    plan = read_experiment_file(written(tmp_path, learner=learner, demos={**DEMOS, "seeds": [1, 2]}))
    assert plan.needs_of(RunId("learner", 2)) == {RunId("demos", 2): "recording"}
    assert plan.needs_of(RunId("learner", 3)) == {RunId("demos", 1): "recording"}


@pytest.mark.parametrize(("seed", "notes"), [(0, 1), (1000, 0)])
def test_a_later_checkpoint_is_not_silently_judged_on_demonstrated_episodes(tmp_path, seed, notes):
    improve = {"env": ARM, "policy": {"type": "checkpoint", "run": "learner"}, "train": {"steps": 64}}
    judge = {"env": ARM, "policy": {"type": "checkpoint", "run": "improve"}, "evaluate": {"episodes": 3}}
    runs = {"learner": imitate({"run": "demos"}), "improve": improve, "judge": judge}
    plan = read_experiment_file(written(tmp_path, demos={**DEMOS, "seeds": [seed]}, **runs))
    assert [note.startswith("judge is evaluated with the seeds") for note in plan.notes] == [True] * notes


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (imitate({"run": "demo"}), r"data\[0\].run: there is no run 'demo'; did you mean 'demos'"),
        (imitate({"run": "learner"}), "learner has no `record`"),
        ({**imitate({"run": "learner"}, evaluate=1), "record": {}}, "wait for each other's recordings"),
        (imitate("folder", env=None, evaluate=1), "evaluate needs an env"),
        (imitate("folder", env={"chunk": 0}), "env.chunk: expected a number greater"),
        (imitate("folder", algorithm="imitate"), "train.algorithm: .*did you mean 'imitation'"),
        (imitate("folder", steps=5), "train.steps: unknown key"),
        ({**imitate("folder"), "record": {"training": True}}, "imitation plays no episodes"),
    ],
)
def test_a_mistake_is_named_in_its_place(tmp_path, learner, message):
    with pytest.raises(ConfigError, match=message):
        read_experiment_file(written(tmp_path, learner=learner, demos=DEMOS))


@pytest.mark.slow
def test_a_served_arm_is_taught_from_one_file(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLWRIGHT_TOKEN", token := "a-token-for-this-test-only")
    robot = yaml.safe_load((ROOT / "examples/robot/pick-robot.yaml").read_text())
    robot["options"] = {"task": "pick", "image_size": [24, 32]}
    with serve(
        tmp_path, {**robot, "max_chunk_age_s": 60}, "--approve", "never", ROLLWRIGHT_TOKEN=token
    ) as server:
        env = {"remote": server.address, "kwargs": {"episode_duration_s": 2}}
        demos = {"env": env, "policy": {"type": "operator"}, "evaluate": {"episodes": 2}, "record": {}}
        file = written(
            tmp_path, demos=demos, imitate=imitate({"run": "demos"}, {**env, "chunk": 4}, "flow", 1)
        )
        done = rollwright("run", file, "--out", "out", "--in-process", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    policy = Checkpoint.read(tmp_path / "out/runs/imitate/seed-0")
    assert policy.config.signature["joint_names"] == ["base", "shoulder", "elbow", "gripper"]
    assert json.loads((tmp_path / "out/runs/imitate/seed-0/result.json").read_text())["episodes"] == 1

"""A stored checkpoint keeps the config that it was trained with, whatever a new run would choose."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from rollwright import UsageError, load_policy
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.assembly import open_env
from rollwright.experiment.run.policy import build_policy
from rollwright.policies.export.exporter import export_policy
from rollwright.policies.saved import LAST, Checkpoint
from tests.policies.earlier.task import Task
from tests.policies.playing import play
from tests.tasks import run

EARLIER = Path(__file__).with_name("earlier")
EXPERIMENT = yaml.safe_load((EARLIER / "experiment.yaml").read_text())
RETURNS = json.loads((EARLIER / "returns.json").read_text())


@pytest.fixture(params=RETURNS)
def kind(request, monkeypatch):
    monkeypatch.chdir(EARLIER)
    return request.param


def as_written(kind, **train):
    shared, own = EXPERIMENT["shared"], EXPERIMENT["runs"][kind]
    return {**shared, **own, "env": shared["env"] | own["env"], "train": shared["train"] | train}


def test_it_plays_and_exports_as_it_played(tmp_path, kind):
    stored, expected = EARLIER / f"{kind}.safetensors", pytest.approx(RETURNS[kind], rel=1e-4)
    assert play(Task(kind), 0, load_policy(stored))[0] == expected
    policies = [{"type": "checkpoint", "path": str(stored)}]
    if kind != "vector":  # a user's own network has no export
        export_policy(stored, tmp_path / "policy.onnx")
        policies.append({"type": "onnx", "path": str(tmp_path / "policy.onnx")})
    for policy in policies:
        spec = {"env": as_written(kind)["env"], "policy": policy, "evaluate": {"episodes": 1}}
        assert run(tmp_path / policy["type"], spec)[0].metrics["reward"] == expected


@pytest.mark.parametrize("resume", [True, False], ids=["resumed", "fine-tuned"])
def test_it_trains_on_as_it_was_wired(tmp_path, kind, resume):
    stored, spec = EARLIER / f"{kind}.safetensors", as_written(kind, steps=60, learning_rate=1e-12)
    if resume:
        (tmp_path / "checkpoint").mkdir()
        shutil.copy(stored, tmp_path / "checkpoint" / LAST)
    else:
        spec["policy"] = {"type": "checkpoint", "path": str(stored)}
    tally, folder = run(tmp_path, spec, resume=resume)
    before, after = Checkpoint.read(stored), Checkpoint.read(folder.path)
    assert after.config == before.config and after.progress["standing"]["updates"] == 3
    assert {name: array.shape for name, array in after.state.items()} == {
        name: array.shape for name, array in before.state.items()
    }
    assert tally.metrics["reward"] == pytest.approx(RETURNS[kind], rel=1e-3)


def test_a_resume_takes_its_checkpoint_unchanged_and_refuses_another_env(kind, caplog):
    def built(env_kind):
        spec = {**as_written(kind), "env": as_written(env_kind)["env"]}
        config = RunConfig(
            experiment="test", name="run", seed=0, spec={**spec, "connectors": {}}, source_dir="."
        )
        return build_policy(config, open_env(config), stored)

    stored = Checkpoint.read(EARLIER / f"{kind}.safetensors")
    assert built(kind) is stored and not caplog.text
    with pytest.raises(UsageError):
        built("vector" if kind != "vector" else "planes")

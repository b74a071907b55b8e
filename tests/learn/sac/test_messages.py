"""What a newcomer to SAC is told, and can then do."""

import json
import shutil

import pytest

import rollwright
from rollwright.errors import UsageError
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.checks import check_run
from rollwright.policies.export.exporter import export_policy
from tests.learn.demonstrations import demonstrate
from tests.learn.sac.goals import POINT, Point, askew, home, sac
from tests.tasks import run

ASKEW = {"type": "callable", "target": "tests.learn.sac.goals:askew"}
CORRECTION = "a correction to the frozen callable policy; train.max_correction lets it reach x 0.1 m, y 0.1 m"


def check(keys):
    return check_run(RunConfig(experiment="test", name="run", seed=0, spec=keys, source_dir="."))


def test_check_names_a_correction_and_its_limit():
    assert f"SAC learns {CORRECTION}" in check(sac(policy=ASKEW, max_correction=0.1))
    assert not any("correction" in line for line in check(sac()))


@pytest.mark.parametrize(
    ("keys", "message", "blamed"),
    [
        ({"max_correction": 10}, r"10 is more than the action's whole range of 0\.4", "max_correction"),
        ({"max_correction": [0.1, 0.5]}, r"0\.5 is more than", "max_correction"),
        ({"max_correction": [0.1]}, r"of an action \(x, y\); got 1", "max_correction"),
        ({"env": {"id": "CartPole-v1"}, "policy": None}, "needs continuous actions", "algorithm"),
    ],
)
def test_a_refusal_names_its_key_and_the_numbers(keys, message, blamed):
    with pytest.raises(UsageError, match=message) as error:
        check(sac(**{"policy": ASKEW, **keys}))
    assert error.value.keys == ("train", blamed)


@pytest.mark.parametrize("kind", ["checkpoint", "onnx"])
@pytest.mark.parametrize(
    ("trained", "played", "advice"),
    [(3, None, "set env.chunk to 3"), (3, 5, "set env.chunk to 3"), (None, 3, "leave out env.chunk")],
)
def test_a_policy_for_another_chunk_names_the_key(tmp_path, kind, trained, played, advice):
    path = run(tmp_path, sac({**POINT, "chunk": trained}, steps=16))[1].checkpoint
    if kind == "onnx":
        export_policy(path, path := tmp_path / "policy.onnx")
    with pytest.raises(UsageError, match=advice):
        check(sac({**POINT, "chunk": played}, {"type": kind, "path": str(path)}))


def test_a_resume_takes_another_own_process_and_books_no_second_pretraining(tmp_path):
    data = [{"path": demonstrate(tmp_path / "data", Point(), home, episodes=1)}]
    keys = sac(policy=ASKEW, max_correction=0.1, data=data, pretrain_updates=2, steps=4)
    options = {"out": tmp_path / "out", "in_process": True, "report": False}
    rollwright.run({"runs": {"a": keys}}, **options)
    keys["train"] |= {"steps": 8, "own_process": False}
    rollwright.run({"runs": {"a": keys}}, resume=True, **options)
    result = json.loads((tmp_path / "out/runs/a/seed-0/result.json").read_text())
    timers = json.loads((tmp_path / "out/timings.json").read_text())["totals"]
    assert (result["steps"], result["correction"]) == (8, CORRECTION)
    assert timers["pretrain"]["count"] == timers["load_replay"]["count"] == 1


@pytest.mark.parametrize("changed", [False, True])
def test_a_resume_says_when_the_demonstrations_have_changed(tmp_path, changed):
    data = [{"path": demonstrate(tmp_path / "data", Point(), home, episodes=1)}]
    keys = sac(data=data, pretrain_updates=2, steps=4)
    options = {"out": tmp_path / "out", "in_process": True, "report": False}
    rollwright.run({"runs": {"a": keys}}, **options)
    shutil.rmtree(tmp_path / "data")
    demonstrate(tmp_path / "data", Point(), askew if changed else home, episodes=1)
    keys["train"]["steps"] = 8
    results = rollwright.run({"runs": {"a": keys}}, resume=True, **options)
    assert results.rows[0]["steps"] == 8
    assert ("train.data has changed since step 4" in " ".join(results.warnings)) == changed


@pytest.mark.parametrize(("device", "warned"), [("cpu", False), ("meta", True)])
def test_a_device_that_sac_leaves_unused_is_named(tmp_path, caplog, device, warned):
    run(tmp_path, sac(device=device, steps=4) | {"evaluate": None})
    assert ("SAC learns on the CPU here" in caplog.text) == warned


def test_a_rate_that_is_only_the_renderers_is_called_so(tmp_path):
    data = [{"path": demonstrate(tmp_path / "data", Point(), home, episodes=1)}]
    with pytest.raises(UsageError, match=r"30 Hz \(its render_fps"):
        check(sac({"id": "Pendulum-v1"}, data=data))


def test_a_callable_that_gives_no_chunk_is_told_of_the_key():
    with pytest.raises(UsageError, match=r"expected \(3, 2\) \(env\.chunk is 3\)"):
        check(sac({**POINT, "chunk": 3}, ASKEW))

"""Corrections to frozen policies that are not ours, above all one on an openpi server."""

import numpy as np
import pytest

from rollwright import load_policy
from rollwright.errors import UsageError
from rollwright.policies.adapters.onnx.spec import OnnxSpec
from rollwright.policies.export.exporter import export_policy
from rollwright.policies.frozen import digest
from tests.learn.sac.goals import HAND, POINT, askew, replay_of, sac
from tests.policies.adapters.openpi_server import serving
from tests.tasks import by_index, run

TASK = "go home"
HOME = {"type": "callable", "target": "tests.learn.sac.goals:home"}


def two_rows(request):
    """As `askew` would go on."""
    first = askew(at := request["state"])
    return {"actions": np.float32([first, askew(at + first)])}


@pytest.mark.parametrize(("chunk", "steps"), [(2, 60), pytest.param(None, 300, marks=pytest.mark.slow)])
def test_it_trains_saves_loads_and_evaluates_as_one_policy(tmp_path, chunk, steps):
    env = {**POINT, "kwargs": {"sparse": True}, "chunk": chunk}
    played = {"env": env, "task": TASK, "evaluate": {"episodes": 20}}
    with serving(two_rows) as (url, requests):
        frozen = {"type": "openpi", "url": url, "inputs": {"state": ""}}
        before, _ = run(tmp_path / "before", {**played, "policy": frozen})
        keys = sac({**env, "teleop": HAND}, frozen, 20, steps=steps, max_correction=0.15, learning_rate=3e-3)
        after, folder = run(tmp_path / "after", {**keys, "task": TASK})
        loaded = {"type": "checkpoint", "path": str(folder.path)}
        _, again = run(tmp_path / "again", {**played, "policy": loaded})
        assert {request["prompt"] for request in requests} == {TASK, "wait"}  # the second warms it up
        at = np.float32([0.1, -0.6])
        correction = load_policy(folder.checkpoint)(at) - two_rows({"state": at})["actions"][: chunk or 1]
        asked = len(requests)
        with pytest.raises(UsageError, match="openpi policy, which runs on a server"):
            export_policy(folder.checkpoint, tmp_path / "policy.onnx")
        assert len(requests) == asked
        if chunk is None:
            hardware = {**env, "kwargs": {"hardware": True}}
            with pytest.raises(UsageError, match=r"on hardware an openpi policy needs env\.chunk"):
                run(tmp_path / "arm", {**played, "env": hardware, "policy": loaded})
    assert steps < 300 or before.metrics["success_rate"] < 0.4 < 0.7 <= after.metrics["success_rate"]
    assert [line["length"] for line in by_index(again)] == [line["length"] for line in by_index(folder)]
    assert 0 < np.abs(correction).max() <= 0.15 + 1e-6
    first = replay_of(folder)[0]
    np.testing.assert_allclose(first.base[:2], two_rows({"state": first.observations[0][0]})["actions"])


def test_the_frozen_policy_is_asked_about_demonstrations_that_name_no_task_under_the_runs(tmp_path):
    _, unnamed = run(
        tmp_path / "shown", {"env": POINT, "policy": HOME, "evaluate": {"episodes": 1}, "record": {}}
    )
    with serving(two_rows) as (url, requests):
        frozen = {"type": "openpi", "url": url, "inputs": {"state": ""}}
        keys = sac(POINT, frozen, data=[{"path": str(unnamed.path)}], steps=1, pretrain_updates=1)
        run(tmp_path / "run", {**keys, "task": TASK})
    assert [request.get("prompt") for request in requests].count(TASK) == 12 / 2 + 1


def test_weights_that_lie_beside_an_onnx_file_are_part_of_it(tmp_path):
    (file := tmp_path / "policy.onnx").write_text("a graph")
    digests = set()
    for weights in ("first", "second"):
        (tmp_path / "policy.onnx.data").write_text(weights)
        digests.add(digest(OnnxSpec(type="onnx", path=str(file))))
    assert len(digests) == 2


def test_the_replay_has_each_ticks_own_frozen_row_where_a_bound_makes_the_actions_equal(tmp_path):
    frozen = {"type": "callable", "target": f"{__name__}:beyond"}
    _, folder = run(
        tmp_path,
        sac(
            {**POINT, "chunk": 2},
            frozen,
            connectors={"action": [{"type": "clip"}]},
            steps=2,
            max_correction=0.01,
        ),
    )
    (segment,) = replay_of(folder)
    assert (segment.base.tolist(), np.ptp(segment.actions)) == ([[1, 1], [2, 2]], 0)


def beyond(observation):
    return np.float32([[1, 1], [2, 2]])

"""The first release's client drives today's server, and today's client drives its server."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.release.releases import TODAY
from tests.robot import servers
from tests.robot.logged_arm import SETTINGS, Mechanism, picture
from tests.robot.logged_hand import teleop

pytestmark = pytest.mark.slow
SIMULATED = {
    "driver": "sim-arm",
    "options": {"image_size": [24, 32]},
    "max_speed": 2.0,
    "home": [0, 0, 0, None],
    "realtime": False,
}


@pytest.fixture
def here(tmp_path):
    shutil.copy(Path(__file__).with_name("user") / "client.py", tmp_path)
    return tmp_path


@pytest.fixture(params=["old client", "old server"])
def pair(request, first):
    """The client's release, and the server's."""
    return (first, TODAY) if request.param == "old client" else (TODAY, first)


def serve(release, folder, robot=None, **keys):
    """By default the logged arm, which is paced and counts as hardware."""
    robot = robot or {**SETTINGS, "options": {"folder": str(folder)}, **keys}
    path = os.pathsep.join([release.path, str(TODAY.root)])
    return servers.serve(folder, robot, "--approve", "never", PYTHONPATH=path)


def see(release, server, script):
    release.python(server.folder, "client.py", script, server.address)
    return json.loads((server.folder / "seen.json").read_text())


def run(release, server, code=0, prefetch=False, **keys):
    timing = {"episode_duration_s": 0.6, "episode_cooldown_s": 0, "prefetch": prefetch}
    spec = {
        "env": {"remote": server.address, "chunk": 10, "kwargs": timing},
        "policy": {"type": "callable", "target": "client:policy"},
        "evaluate": {"episodes": 2},
    }
    (server.folder / "e.yaml").write_text(yaml.safe_dump({"runs": {"a": spec | keys}}))
    printed = release.call(server.folder, "run", "e.yaml", "--out", "out", "--in-process", code=code)
    return " ".join(printed.split())


def tags_that_ran(folder):
    tags = [event["target"][2] for event in Mechanism(folder).events("command")]
    return [tag for before, tag in zip([0, *tags], tags, strict=False) if tag != before]


@pytest.fixture(scope="module")
def seen_in_the_first_release(first, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old-pair")
    shutil.copy(Path(__file__).with_name("user") / "client.py", folder)
    with serve(first, folder, SIMULATED) as server:
        return see(first, server, "simulated")


def test_a_script_sees_of_a_simulator_what_it_saw_in_the_first_release(pair, here, seen_in_the_first_release):
    client, host = pair
    with serve(host, here, SIMULATED) as server:
        seen = see(client, server, "simulated")
    assert [step["refused"] for step in seen if "refused" in step] == ["invalid", "halted"]
    assert seen[6]["end_reason"] == "time_limit" and len(seen[4]["frames"]) == 3
    for now, then in zip(seen, seen_in_the_first_release, strict=True):
        assert now.keys() == then.keys()
        for key, value in then.items():
            if np.asarray(value).dtype.kind == "f":
                np.testing.assert_allclose(now[key], value, atol=1e-6, err_msg=key)
            else:
                assert now[key] == value, key


def test_a_stop_cuts_a_paced_chunk_and_outlasts_a_change_of_release(pair, here):
    client, host = pair
    with serve(host, here) as server:
        whole, cut, after = see(client, server, "paced")
    assert (len(whole["executed"]), whole["truncated"]) == (10, False)
    assert np.abs(np.subtract(whole["image"], picture(10))).mean() < 12  # JPEG
    assert (cut["end_reason"], cut["truncated"], cut["is_success"]) == ("stopped", True, False)
    assert 10 <= len(cut["executed"]) < 3000 and after == {"refused": "halted"}

    with serve(client, here) as server:
        assert see(host, server, "start") == [{"refused": "halted"}]
        host.call(here, "release", server.address)
        assert see(host, server, "start") == [{"refused": None}]
    assert tags_that_ran(here) == [row[2] for row in whole["executed"] + cut["executed"]]
    assert not Mechanism(here).torque


def test_a_run_with_prefetch_counts_the_rows_that_ran(pair, here):
    client, host = pair
    with serve(host, here) as server:
        run(client, server, prefetch=True)
    tags, result = tags_that_ran(here), json.loads((here / "out/runs/a/seed-0/result.json").read_text())
    assert result["episodes"] == 2 and result["on_hardware"] and not Mechanism(here).torque
    assert tags == sorted(set(tags)) and result["steps"] == len(tags)
    if client is TODAY:
        assert result["metrics"]["control_rate_hz"] is None  # the old server does not tell it


def test_a_hand_ends_the_episode_of_a_client_that_knows_of_none(first, here):
    with serve(TODAY, here, teleop=teleop(here, "Script", first=5)) as server:
        (step,) = see(first, server, "helped")
    assert (step["end_reason"], step["truncated"], step["is_success"]) == ("taken_over", True, False)
    assert [row[2] for row in step["executed"]] == [tag for tag in tags_that_ran(here) if tag % 1 == 0]


@pytest.mark.parametrize(
    "keys",
    [
        {"record": {"episodes": "all"}},
        {"policy": {"type": "operator"}},
        {"policy": {"type": "mlp", "allow_untrained": True}, "train": {"algorithm": "sac", "steps": 20}},
    ],
    ids=["record", "operator", "sac"],
)
def test_what_the_old_server_cannot_do_is_refused_before_any_motion(first, here, keys):
    with serve(first, here) as server:
        printed = run(TODAY, server, code=2, **keys)
        assert "upgrade Rollwright on the robot's machine" in printed
    assert Mechanism(here).events("command", "torque") == []

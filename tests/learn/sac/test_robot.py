"""SAC on the served arm, through the real commands, with the learner in its own process."""

import json
import subprocess
import sys

import psutil
import pytest
import yaml

from rollwright.learn.sac.replay_files import ReplayFiles
from rollwright.policies.saved import Checkpoint
from tests.robot.servers import ROOT, environment, rollwright, serve, wait_until

pytestmark = pytest.mark.slow


def test_a_killed_trainer_takes_its_learner_along_and_resumes_with_every_finished_episode(tmp_path):
    robot = yaml.safe_load((ROOT / "examples/robot/pick-robot.yaml").read_text())
    robot["options"]["camera"] = False
    learn = {"algorithm": "sac", "data": [{"run": "demos"}], "steps": 700, "pretrain_updates": 50}
    runs = {
        "demos": {"policy": {"type": "operator"}, "evaluate": {"episodes": 2}, "record": {}, "seeds": [9]},
        "imitate": {
            "policy": {"type": "flow", "width": 32, "blocks": 1},
            "train": {"algorithm": "imitation", "data": [{"run": "demos"}], "updates": 50},
        },
        "improve": {"policy": {"type": "checkpoint", "run": "imitate"}, "train": learn},
    }
    file, out = tmp_path / "teach.yaml", tmp_path / "out"
    checkpoint, arguments = (
        out / "runs/improve/seed-0/checkpoint",
        ["run", file, "--out", out, "--in-process"],
    )
    with serve(tmp_path, robot) as server:
        env = {"remote": server.address, "chunk": 4, "kwargs": {"episode_duration_s": 12}}
        file.write_text(yaml.safe_dump({"shared": {"env": env}, "runs": runs}))
        command = [sys.executable, "-m", "rollwright", *arguments]
        with subprocess.Popen(command, env=environment(tmp_path), stdin=subprocess.DEVNULL) as first:
            wait_until(lambda: (checkpoint / "replay/000001.safetensors").exists() or first.poll(), 400)
            (learner,) = (
                c for c in psutil.Process(first.pid).children() if "sac.worker" in " ".join(c.cmdline())
            )
            first.kill()
        wait_until(lambda: not learner.is_running() or learner.status() == psutil.STATUS_ZOMBIE)
        kept = {path: path.read_bytes() for path in (checkpoint / "replay").glob("*.safetensors")}
        updates = Checkpoint.read(checkpoint).state["optimizer.updates"]
        resumed = rollwright(tmp_path, *arguments, "--resume")
        assert resumed.returncode == 0, resumed.stdout + resumed.stderr

    assert all(path.read_bytes() == content for path, content in kept.items())
    assert Checkpoint.read(checkpoint).state["optimizer.updates"] > updates >= 50
    segments = list(ReplayFiles(checkpoint / "replay").read())
    result = json.loads((checkpoint.parent / "result.json").read_text())
    assert 700 <= sum(map(len, segments)) == result["steps"] < 720
    assert sum(segment.human.sum() for segment in segments) == result["metrics"]["human_steps"] > 0
    assert result["metrics"]["robot_minutes"] == pytest.approx(result["steps"] / 600)

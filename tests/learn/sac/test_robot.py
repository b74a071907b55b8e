"""SAC on the served arm, through the real commands, with the learner in its own process."""

import json
import subprocess
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest
import yaml

from rollwright.connectors import EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.errors import RollwrightError
from rollwright.learn.sac.places import OwnProcess
from rollwright.learn.sac.replay_files import ReplayFiles
from rollwright.learn.sac.segments import Ending, Segment
from rollwright.learn.sac.spec import SacSpec
from rollwright.policies.config import PolicyConfig
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import MlpSpec
from rollwright.policies.trainable import untrained
from tests.learn.sac.goals import Point
from tests.robot.servers import ROOT, environment, rollwright, serve, wait_until
from tests.tasks import run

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
        "improve": {
            "policy": {"type": "checkpoint", "run": "imitate"},
            "train": learn | {"own_process": True},
        },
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
    assert Checkpoint.read(checkpoint).state["optimizer.updates"] >= updates >= 50
    segments = list(ReplayFiles(checkpoint / "replay").read())
    result = json.loads((checkpoint.parent / "result.json").read_text())
    assert 700 <= sum(map(len, segments)) == result["steps"] < 720
    assert sum(segment.human.sum() for segment in segments) == result["metrics"]["human_steps"] > 0
    assert result["metrics"]["robot_minutes"] == pytest.approx(result["steps"] / 600)


LEARNERS = []


def hold_and_count_learners(observation):
    LEARNERS.append(sum("sac.worker" in " ".join(child.cmdline()) for child in psutil.Process().children()))
    return np.asarray(observation["position"])


@pytest.mark.parametrize("realtime", [True, False])
def test_only_an_arm_in_real_time_gets_a_learner_beside_it(tmp_path, realtime):
    robot = yaml.safe_load((ROOT / "examples/robot/pick-robot.yaml").read_text())
    robot |= {"realtime": realtime, "teleop": None, "options": {"task": "pick", "camera": False}}
    policy = {"type": "callable", "target": f"{__name__}:hold_and_count_learners"}
    with serve(tmp_path, robot) as server:
        env = {"remote": server.address, "kwargs": {"episode_duration_s": 1}}
        run(tmp_path / "out", {"env": env, "policy": policy, "train": {"algorithm": "sac", "steps": 3}})
    assert LEARNERS[-1] == realtime


def test_the_learners_process_goes_on_between_calls_up_to_its_limit_and_its_death_is_told(tmp_path):
    spec = SacSpec(algorithm="sac", steps=10, batch_size=4)
    spaces = EnvSpaces(Point.observation_space, Point.action_space)
    start = untrained(PolicyConfig.for_env(spaces, {}, MlpSpec(), ConnectorsSpec(), True), 0)
    ticks = np.float32(np.random.default_rng(0).uniform(-0.2, 0.2, (7, 2)))
    columns = ticks[1:], ticks[1:, :0], np.ones(6), np.zeros(6, bool), np.ones(6, bool)
    episode = Segment(0, True, Ending.TRUNCATED, False, [ticks], *columns)
    before = set(psutil.Process().children())
    with closing(OwnProcess(spec, start, 0, tmp_path, "cpu")) as learner:
        first = learner.load([], print).state
        learner.advance([episode])
        wait_until(lambda: learner.advance([]).state["optimizer.updates"] == 4 * 5, 300)
        assert (learner.advance([]).state["network.actor.0.weight"] != first["network.actor.0.weight"]).any()
        (process,) = set(psutil.Process().children()) - before
        process.kill()
        with pytest.raises(RollwrightError, match="the learner's process failed"):
            wait_until(lambda: not learner.advance([]))

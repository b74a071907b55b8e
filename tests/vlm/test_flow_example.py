"""The whole workflow in one file, through the real commands, with the real small model."""

import json
import shutil

import numpy as np
import pytest
import yaml

from rollwright.events import read_scalars
from rollwright.policies.saved import Checkpoint
from tests.robot.servers import serve
from tests.vlm.test_end_to_end import EXAMPLE, ROBOT, last_stats, lines, running

pytestmark = pytest.mark.slow


def test_ppo_moves_a_cloned_flow_on_the_served_arm_by_the_progress_reward_under_a_planner(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    experiment = yaml.safe_load((EXAMPLE / "flow.yaml").read_text())
    improve = experiment["runs"]["improve"]
    improve["train"] |= {"steps": 45, "rollout_steps": 3, "batch_size": 4}
    improve["env"]["kwargs"] = {"episode_duration_s": 0.5}
    improve["planner"] |= {"timeout_s": 500, "min_chunks": 10}  # a plan takes seconds, so one an episode
    experiment["runs"]["judge"]["evaluate"]["episodes"] = 3
    with serve(tmp_path, ROBOT) as server:
        experiment["shared"]["env"]["remote"] = server.address
        with running(tmp_path, experiment, "--in-process") as run:
            assert run.wait() == 0, (tmp_path / "run.log").read_text()

    cloned, improved, judged = (
        tmp_path / "out/runs" / name / "seed-0" for name in ("imitate", "improve", "judge")
    )
    stats = last_stats(improved)
    assert stats["Robot/Cooldowns"] >= 2
    assert stats["Steps/Learned"] + stats["Steps/Waiting"] == stats["Steps/Executed"] >= 45
    assert stats["Progress/Change"] > 0  # the clone reaches for the ball
    assert json.loads((improved / "result.json").read_text())["metrics"]["plans"] >= 2
    rates = read_scalars(improved)["Policy/Learning Rate"].values
    assert rates[0] == 0 < rates[-1]
    before, after = (
        Checkpoint.read(folder).state["network.actor.output.weight"] for folder in (cloned, improved)
    )
    assert 0 < np.abs(after - before).max() < 0.01
    assert len(lines(judged / "episodes.jsonl")) == 3

"""SAC's correction to a policy that real LeRobot trained."""

import numpy as np
import pytest

from rollwright.datasets import Dataset
from tests.peers.lerobot_folders import TASK
from tests.peers.lerobot_policies.comparing import SEEK, Theirs, performed

pytestmark = pytest.mark.peers


def test_it_trains_and_its_checkpoint_plays_lerobots_actions_changed_within_the_limit(folders, tmp_path):
    keys = {"env": SEEK, "task": TASK, "evaluate": {"episodes": 2}, "record": {}}
    expert = {"type": "callable", "target": "tests.peers.lerobot_folders:expert"}
    data = [
        {
            "path": str(
                performed(tmp_path / "demos", keys | {"policy": expert, "success": {"min_reward": -1e6}}).path
            )
        }
    ]
    train = {"algorithm": "sac", "steps": 10, "data": data, "pretrain_updates": 10, "max_correction": 0.5}
    frozen = {"type": "lerobot", "path": str(folders["act"])}
    trained = performed(tmp_path / "a", keys | {"policy": frozen, "train": train})
    loaded = performed(tmp_path / "b", keys | {"policy": {"type": "checkpoint", "path": str(trained.path)}})
    assert loaded.read_episodes() == trained.read_episodes()
    for episode in Dataset(loaded.dataset):
        change = episode["action"][0] - Theirs(folders["act"]).actions(episode)[0]  # the two loops then part
        assert 1e-4 < np.abs(change).max() <= 0.5 + 1e-4

"""Nested spaces, with all that a run can put around them."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rollwright import load_policy
from tests.learn.sac.goals import last, sac
from tests.tasks import run

SHOWN = {"arm": np.float32([12, 27]), "tool": (np.float32([-0.5]), np.float32([[3, 1]]))}


class Nested(gymnasium.Env):
    action_space = spaces.Dict(
        arm=spaces.Box(10, 30, (2,)), tool=spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.Box(0, 4, (1, 2))])
    )

    def __init__(self, camera):
        parts = {"state": spaces.Tuple([spaces.Box(-1, 1, (7,), np.float64), spaces.Discrete(3)])}
        picture = {"front": spaces.Box(0, 255, (16, 16, 3), np.uint8)} if camera else {}
        self.observation_space = spaces.Dict(parts | picture, seed=0)

    def reset(self, *, seed=None, options=None):
        self.ticks = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.ticks += 1
        return self.observation_space.sample(), float(self.ticks == 7), self.ticks == 7, False, {}


class Hand:
    def read(self, observation, proposed):
        return SHOWN


def middle(observation):
    return {"arm": np.float32([20, 20]), "tool": (np.float32([0]), np.float32([[2, 2]]))}


@pytest.mark.parametrize("camera", [False, True])
@pytest.mark.parametrize("policy", [None, {"type": "callable", "target": f"{__name__}:middle"}])
def test_each_entry_of_a_nested_action_learns_its_own_example(tmp_path, policy, camera):
    chunk = None if policy else 2
    env = {"target": f"{__name__}:Nested", "kwargs": {"camera": camera}, "chunk": chunk}
    stack = {"observation": [{"type": "frame_stack", "frames": 2}]}
    keys = {"steps": 70, "batch_size": 7, "updates_per_step": 2 if camera else 6, "learning_rate": 3e-3}
    _, folder = run(
        tmp_path, sac({**env, "teleop": {"target": f"{__name__}:Hand"}}, policy, 0, stack, **keys)
    )
    assert np.isfinite(last(folder, "Losses/Value"))
    action = load_policy(folder.checkpoint)(Nested(camera).reset()[0])
    assert np.abs(action["arm"] - SHOWN["arm"]).max() < 3
    assert np.abs(action["tool"][0] - SHOWN["tool"][0]).max() < 0.3
    assert np.abs(action["tool"][1] - SHOWN["tool"][1]).max() < 0.6

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from rollwright import load_policy
from rollwright.connectors import Context, EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.data.layout import Layout
from rollwright.errors import UsageError
from rollwright.policies.config import PolicyConfig
from rollwright.policies.spec import FlowSpec
from rollwright.policies.trainable import untrained
from tests.policies.playing import REACH, Reach, play
from tests.tasks import by_index, run

STATE = spaces.Box(-1, 1, (3,), np.float32)
CAMERAS = spaces.Dict(
    state=STATE,
    top=spaces.Box(0, 255, (60, 200, 3), np.uint8),
    grey=spaces.Box(0, 255, (2, 40, 40), np.uint8),
)
ACTIONS = spaces.Box(-20, 60, (4, 2), np.float32)


class Straight(nn.Module):
    """Flows from any noise straight to its goal."""

    def __init__(self, outputs):
        super().__init__()
        self.goal = nn.Parameter(torch.zeros(outputs))

    def velocity(self, features, x, t):
        return (x - self.goal) / t[:, None]


class Narrow(Straight):
    def velocity(self, features, x, t):
        return x[:, :1]


def flow(observations=STATE, actions=ACTIONS, chunk=4, **keys):
    spec = FlowSpec(type="flow", width=32, **keys)
    env = EnvSpaces(observations, actions, chunk)
    return untrained(PolicyConfig.for_env(env, {}, spec, ConnectorsSpec(), False), seed=0)


def first_actions(agent, space, seeds):
    space.seed(0)
    rows = Layout(space, "observation").stack([space.sample()] * len(seeds))
    return agent.act(Context(np.ones(len(seeds), bool), seeds, [None] * len(seeds), observation=rows))[1]


@pytest.mark.parametrize("space", [STATE, CAMERAS, CAMERAS["top"]])
def test_numpy_plays_what_torch_does(space):
    start = flow(space)
    ours, theirs = (first_actions(start.agent(device), space, [1, 2, 3]) for device in (None, "cpu"))
    np.testing.assert_allclose(ours, theirs, atol=2e-3)
    assert np.ptp(ours, axis=0).max() > 1


def test_evaluation_is_the_same_at_any_env_count(tmp_path):
    def returns(count):
        env = {**REACH, "num_envs": count, "chunk": 2}
        spec = {"env": env, "policy": {"type": "flow", "width": 16}, "evaluate": {"episodes": 5}}
        return [episode["reward"] for episode in by_index(run(tmp_path / str(count), spec)[1])]

    assert returns(1) == returns(3)


def test_a_loaded_flow_repeats_an_episode_only_when_it_is_given_its_seed(tmp_path):
    flow(Reach.observation_space, Reach.action_space, None).write(tmp_path / "last.safetensors")
    policy, returns = load_policy(tmp_path), []
    for seed in (5, 5, 6, None, None):
        policy.reset(seed)
        returns.append(play(Reach(), 0, policy)[0])
    assert returns[0] == returns[1]
    assert len(set(returns)) == 4


def test_it_is_played_and_exported_without_torch(tmp_path):
    replace(flow(CAMERAS), trained=True).write(tmp_path / "last.safetensors")
    program = """
import pathlib, sys
sys.modules["torch"] = None
import numpy as np, rollwright
from rollwright.policies.export.exporter import export_policy
seen = {"state": np.zeros(3), "top": np.zeros((60, 200, 3), int), "grey": np.zeros((2, 40, 40), int)}
exported = export_policy(pathlib.Path(), pathlib.Path("flow.onnx"))
print(rollwright.load_policy(".")(seen).shape, exported.inputs[-1])
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("(4, 2) noise: float32"), done.stderr


def test_a_users_network_needs_only_its_velocity(tmp_path):
    torch.save({"goal": torch.arange(8.0)}, tmp_path / "own.pt")
    start = flow(target=f"{__name__}:Straight", weights=str(tmp_path / "own.pt"))
    assert start.trained
    np.testing.assert_allclose(first_actions(start.agent(), STATE, [1])[0].ravel(), np.arange(8), atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": "torch.nn:Identity"}, "needs the method velocity"),
        ({"target": f"{__name__}:Narrow"}, r"shaped like x, \(3, 8\), and gave \(3, 1\)"),
        ({"actions": spaces.Discrete(3), "chunk": None}, "needs continuous actions"),
        ({"encoder": "microsoft/resnet-50"}, "there is no camera"),
    ],
)
def test_a_flow_that_cannot_work_is_refused(keys, message):
    with pytest.raises(UsageError, match=message):
        flow(**keys)

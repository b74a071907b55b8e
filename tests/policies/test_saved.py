import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rollwright import load_policy
from rollwright.connectors import Connector, Context, EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.data.layout import Layout
from rollwright.data.trees import map_tree
from rollwright.envs.gym.local import LocalEnvs
from rollwright.errors import UsageError
from rollwright.policies.config import PolicyConfig
from rollwright.policies.spec import MlpSpec
from rollwright.policies.trainable import untrained
from tests.spaces import assert_trees_equal, nested_spaces, samples
from tests.tasks import Counter, by_index, run

PENDULUM = {"id": "Pendulum-v1", "num_envs": 2, "max_episode_steps": 12}
TRAIN = {
    "steps": 128,
    "rollout_steps": 32,
    "epochs": 2,
    "learning_rate": 1e-2,
    "normalize_observations": True,
}
CONNECTORS = {
    "observation": [
        {"target": f"{__name__}:Gain"},
        {"type": "previous"},
        {"type": "frame_stack", "frames": 3},
    ],
    "action": [{"type": "smooth"}, {"type": "rescale"}],
}


class Gain(Connector):
    """Learns the largest number that it has seen."""

    def __init__(self):
        self.largest = np.array(1.0)

    def __call__(self, data, context):
        if context.training and not context.peek:
            self.largest = np.maximum(self.largest, np.abs(data).max())
        return np.float32(data / self.largest)

    def get_state(self):
        return {"largest": np.array(self.largest)}

    def set_state(self, state):
        self.largest = state["largest"]


class Hardware(LocalEnvs):
    hardware = True

    def __init__(self):
        super().__init__(Counter, 1)


def config(observation, action, signature=None, **connectors):
    return PolicyConfig.for_env(
        EnvSpaces(observation, action), signature or {}, MlpSpec(), ConnectorsSpec(**connectors), True
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    spec = {"env": PENDULUM, "connectors": CONNECTORS, "train": TRAIN, "evaluate": {"episodes": 3}}
    return run(tmp_path_factory.mktemp("trained"), spec)[1]


def test_a_loaded_policy_earns_what_the_evaluation_did_with_all_its_connectors(trained):
    policy, env = load_policy(trained.checkpoint), gymnasium.make("Pendulum-v1")
    for episode in by_index(trained):
        policy.reset()
        (observation, _), reward, total = env.reset(seed=episode["seed"]), None, 0.0
        for _ in range(12):
            observation, reward, *_ = env.step(policy(observation, reward))
            total += reward
        assert total == episode["reward"]


def test_training_and_loading_the_built_in_network_import_no_torch(tmp_path):
    script = f"""
import sys
from rollwright import load_policy
from tests.tasks import run
run({str(tmp_path)!r}, {{"env": {PENDULUM}, "train": {TRAIN}}})
print(load_policy({str(tmp_path / "checkpoint")!r})([1, 0, 0]).shape, "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(1,) False\n"


@given(nested_spaces, nested_spaces, st.integers(2, 40))
def test_the_network_gives_the_same_valid_action_at_any_batch_size(observation_space, action_space, count):
    start = untrained(config(observation_space, action_space), seed=0)
    start.state["network.actor.2.weight"] *= 300
    agent, context = start.agent(), Context(None, [], [])

    def act(batch):
        return agent.policy.act(agent.pipelines.observation(batch, context), context)

    batch = Layout(observation_space, "observation").stack(samples(observation_space, count))
    together = act(batch)
    for row in range(count):
        rows = slice(row, row + 1)
        assert_trees_equal(
            act(map_tree(lambda leaf, r=rows: leaf[r], batch)),
            map_tree(lambda leaf, r=rows: leaf[r], together),
        )
    assert all(
        action_space.contains(map_tree(np.asarray, a)) for a in Layout(action_space, "a").split(together)
    )


def test_connectors_listed_again_run_once_and_others_are_refused(trained, tmp_path):
    spec = {
        "env": PENDULUM,
        "policy": {"type": "checkpoint", "path": str(trained.path)},
        "evaluate": {"episodes": 3},
    }
    assert by_index(run(tmp_path / "a", {**spec, "connectors": CONNECTORS})[1]) == by_index(trained)
    with pytest.raises(UsageError, match="brings its own action connectors"):
        run(tmp_path / "b", {**spec, "connectors": {"action": [{"type": "smooth", "alpha": 0.1}]}})


def box(size, bound=1):
    return spaces.Box(-bound, bound, (size,), np.float32)


@pytest.mark.parametrize(
    ("env", "signature", "message"),
    [
        (EnvSpaces(box(4), box(2)), {}, r"observation\n  policy: float32\(3,\)\n  env:    float32\(4,\)"),
        (EnvSpaces(box(3), spaces.Discrete(2)), {}, r"policy: float32\(2,\)\n  env:    Discrete\(2\)"),
        (EnvSpaces(box(3), box(2, 57)), {}, "action bounds"),
        (EnvSpaces(box(3), box(2)), {"joint_names": ["b", "a"]}, "joint_names"),
    ],
)
def test_a_misfit_is_shown_side_by_side(env, signature, message):
    with pytest.raises(UsageError, match=message):
        config(box(3), box(2), {"joint_names": ["a", "b"]}).moved_to(env, signature, ConnectorsSpec())


def test_the_actor_neither_sees_nor_needs_the_critics_group(tmp_path):
    untrained(config(spaces.Dict(policy=box(3), critic=box(9)), box(2)), 0).write(
        tmp_path / "policy.safetensors"
    )
    policy = load_policy(tmp_path / "policy.safetensors")
    assert_trees_equal(policy({"policy": np.ones(3), "critic": np.ones(9)}), policy({"policy": np.ones(3)}))


@pytest.mark.parametrize("policy", [{"type": "random"}, {"type": "mlp"}])
def test_an_aimless_policy_moves_hardware_only_when_allowed(policy, tmp_path):
    spec = {"env": {"target": f"{__name__}:Hardware"}, "evaluate": {"episodes": 1}}
    with pytest.raises(UsageError, match="allow_untrained"):
        run(tmp_path, {**spec, "policy": policy})
    assert run(tmp_path, {**spec, "policy": {**policy, "allow_untrained": True}})[0].episodes == 1


def test_a_missing_cut_foreign_or_newer_checkpoint_says_so(trained, tmp_path):
    whole = (trained.checkpoint / "last.safetensors").read_bytes()
    newer = safetensors.numpy.save({}, {"rollwright": json.dumps({"format_version": 99})})
    foreign = safetensors.numpy.save({"weight": np.zeros(1)})
    for content, message in [
        (whole[:-9], "damaged"),
        (foreign, "not a Rollwright"),
        (newer, "format_version 99"),
    ]:
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(UsageError, match=message):
            load_policy(tmp_path / "file")
    with pytest.raises(UsageError, match="no checkpoint"):
        load_policy(tmp_path)


def test_an_export_is_not_called_a_damaged_checkpoint(tmp_path):
    (tmp_path / "policy.onnx").write_bytes(b"\x08\x08")
    with pytest.raises(UsageError, match="is an export, not a checkpoint"):
        load_policy(tmp_path / "policy.onnx")

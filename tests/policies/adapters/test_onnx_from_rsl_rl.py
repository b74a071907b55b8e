"""Policies that rsl_rl really trained and exported, against what they earn in rsl_rl."""

import numpy as np
import pytest

from tests.policies.playing import REACH, Reach, assert_same_episodes, play, run

pytestmark = pytest.mark.slow


def groups(observations):
    import torch
    from tensordict import TensorDict

    return TensorDict({"policy": torch.from_numpy(np.array(observations, np.float32))}, [len(observations)])


class RslEnv:
    """Gymnasium envs behind rsl_rl's `VecEnv` interface."""

    device, cfg = "cpu", None

    def __init__(self, make, count):
        self.envs = [make() for _ in range(count)]
        self.observations = [env.reset(seed=seed)[0] for seed, env in enumerate(self.envs)]
        self.num_envs, self.num_actions = count, self.envs[0].action_space.shape[0]

    def get_observations(self):
        return groups(self.observations)

    def step(self, actions):
        import torch

        results = [env.step(action) for env, action in zip(self.envs, actions.numpy(), strict=True)]
        rewards, terminated, truncated = (
            torch.tensor([float(row[at]) for row in results]) for at in (1, 2, 3)
        )
        ended = (terminated + truncated).bool()
        self.observations = [env.reset()[0] if ended[i] else results[i][0] for i, env in enumerate(self.envs)]
        return self.get_observations(), rewards, ended, {"time_outs": truncated}


def train(make, rnn_type, iterations):
    import torch
    from rsl_rl.runners import OnPolicyRunner

    torch.manual_seed(0)
    model = {"class_name": "MLPModel", "hidden_dims": [32], "obs_normalization": True}
    if rnn_type:
        model |= {"class_name": "RNNModel", "rnn_type": rnn_type, "rnn_hidden_dim": 16, "rnn_num_layers": 2}
    settings = {
        "num_steps_per_env": 16,
        "save_interval": 10_000,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO", "gamma": 0.9, "num_mini_batches": 1, "learning_rate": 1e-2},
        "actor": {**model, "distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(model),
    }
    runner = OnPolicyRunner(RslEnv(make, 32), settings)
    runner.learn(iterations)
    return runner


def at_home(runner, env, seed):
    import torch

    actor = runner.get_inference_policy()
    with torch.inference_mode():
        actor.reset()
        return play(env, seed, lambda observation: actor(groups([observation]))[0].numpy())


@pytest.mark.parametrize("rnn_type", [None, "lstm", "gru"])
def test_a_trained_export_earns_here_what_it_earns_at_home(tmp_path, rnn_type):
    runner = train(Reach, rnn_type, 15)
    runner.export_policy_to_onnx(str(tmp_path))
    policy = {"type": "onnx", "path": "policy.onnx"}
    episodes = run(tmp_path, {"onnx": {"env": REACH, "policy": policy, "evaluate": {"episodes": 20}}})["onnx"]

    assert_same_episodes(episodes, [at_home(runner, Reach(), episode["seed"]) for episode in episodes])
    standing = [play(Reach(), episode["seed"], lambda _: np.zeros(2))[0] for episode in episodes]
    assert np.mean([episode["reward"] for episode in episodes]) > np.mean(standing) / 2

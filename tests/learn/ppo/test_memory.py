"""`policy.memory`, from training to export."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rollwright import load_policy
from rollwright.connectors.connector import state_under
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.policies.export.exporter import export_policy
from rollwright.policies.saved import Checkpoint
from tests.policies.playing import REACH, Reach, assert_same_episodes, context, play
from tests.tasks import by_index, run, spied

KINDS = ("lstm", "gru")
COUNTER = {"target": "tests.tasks:Counter", "num_envs": 2, "kwargs": {"longest": 9}}
HAND = {"target": f"{__name__}:Nudge"}
# Weights that stand still, and noise so small that a wrong state shows in any log-probability.
STILL = {
    "steps": 84,
    "rollout_steps": 7,
    "batch_size": 6,
    "sequence_length": 3,
    "epochs": 1,
    "learning_rate": 1e-30,
}
SHARP = {"memory_size": 5, "hidden": [], "initialization": "uniform", "initial_std": 0.01}


class Cue(gymnasium.Env):
    """Shows a side once, and pays for naming it three blank steps later."""

    observation_space, action_space = spaces.Box(-1, 1, (1,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.left = self.np_random.integers(2), 4
        return np.float32([2 * self.side - 1]), {}

    def step(self, action):
        self.left -= 1
        return np.zeros(1, np.float32), float(not self.left and action == self.side), not self.left, False, {}


class Nudge:
    """A scripted hand that acts at each fifth tick."""

    reads = 0

    def read(self, observation, proposed):
        self.reads += 1
        return np.zeros_like(proposed) if self.reads % 5 == 0 else None


def from_the_episodes_start(checkpoint, tower, length, tick):
    """A tower's output at a Counter's tick, by torch's own cell over the whole episode so far."""
    weights = state_under(f"network.{tower}", checkpoint.state)
    cell = getattr(torch.nn, checkpoint.config.network.memory.upper())(2, 5)
    cell.load_state_dict(
        {name: torch.tensor(value) for name, value in state_under("memory", weights).items()}
    )
    remembered = cell(torch.tensor([[float(length), float(t)] for t in range(int(tick) + 1)]))[0][-1]
    return (remembered.detach().numpy() @ weights["0.weight"] + weights["0.bias"]).item()


def assert_each_row_remembers_just_its_episode(rollouts, folder):
    checkpoint = Checkpoint.read(folder)
    for columns in rollouts:
        for at in zip(*columns["valid"].nonzero(), strict=True):
            length, tick = columns["observation"][at]
            mean, value = (
                from_the_episodes_start(checkpoint, tower, length, tick) for tower in ("actor", "critic")
            )
            z = (columns["action"]["continuous"][at].item() - mean) / 0.01
            assert columns["log_prob"][at] == pytest.approx(
                -z * z / 2 - np.log(0.01 * np.sqrt(2 * np.pi)), abs=1e-3
            )
            assert columns["value"][at] == pytest.approx(value, abs=1e-5)
            if not columns["terminated"][at]:
                following = from_the_episodes_start(checkpoint, "critic", length, tick + 1)
                assert columns["next_value"][at] == pytest.approx(following, abs=1e-5)


def assert_sequences_score_as_the_sampler_did(folder):
    curves = read_scalars(folder)
    assert len(curves["Policy/KL"].values) > 1
    assert np.abs(curves["Policy/KL"].values).max() < 1e-5


@pytest.mark.parametrize(
    ("kind", "env", "train"),
    [
        ("lstm", COUNTER, {}),
        ("gru", COUNTER, {}),
        ("lstm", {**COUNTER, "teleop": HAND}, {}),
        ("gru", {**COUNTER, "kwargs": {"fault": "missing reward", "at": 9}}, {}),
        ("gru", {**COUNTER, "teleop": HAND}, {"rollout_steps": 1, "batch_size": 8, "steps": 60}),
        (
            "lstm",
            {"target": "tests.envs.test_adapters:vector", "kwargs": {"kind": "wrapped", "mode": "NextStep"}},
            {},
        ),
        ("lstm", COUNTER, {"overlap": True}),
        ("gru", COUNTER, {"noise_hold_steps": 4}),
    ],
    ids=["lstm", "gru", "hand", "missing reward", "waiting rows", "idle slots", "overlap", "held noise"],
)
def test_state_lasts_for_exactly_one_episode_in_training(tmp_path, kind, env, train):
    rollouts = spied(tmp_path, {"env": env, "policy": {**SHARP, "memory": kind}, "train": STILL | train})
    assert any(columns["truncated"].any() for columns in rollouts)
    assert_each_row_remembers_just_its_episode(rollouts, tmp_path)
    assert_sequences_score_as_the_sampler_did(tmp_path)


def test_the_critics_sequences_give_the_values_that_the_returns_were_made_from(tmp_path):
    spec = {"env": COUNTER, "policy": {**SHARP, "memory": "lstm"}, "train": STILL | {"batch_size": 64}}
    errors = [np.square(columns["advantage"]).mean() for columns in spied(tmp_path, spec)]
    np.testing.assert_allclose(read_scalars(tmp_path)["Losses/Value"].values, errors, rtol=1e-5)


def test_a_resume_begins_new_episodes_with_empty_memory(tmp_path):
    env = {**COUNTER, "kwargs": {"longest": 9, "fault": "interrupt", "at": 25}}
    spec = {"env": env, "policy": {**SHARP, "memory": "lstm"}, "train": STILL}
    with pytest.raises(KeyboardInterrupt):
        spied(tmp_path, spec)
    rollouts = spied(tmp_path, spec, resume=True)
    assert len(rollouts) == 3
    assert_each_row_remembers_just_its_episode(rollouts, tmp_path)


@pytest.mark.parametrize("final", [False, True])
def test_it_trains_and_plays_on_a_simulator_with_cameras_and_a_privileged_critic(tmp_path, final):
    env = {"target": "tests.simulator:Ticker", "kwargs": {"rich": True, "compute_final_obs": final}}
    spec = {"env": env, "policy": {**SHARP, "memory": "lstm"}, "train": STILL, "evaluate": {"episodes": 4}}
    _, folder = run(tmp_path, {**spec, "connectors": {"observation": [{"type": "frame_stack", "frames": 2}]}})
    assert_sequences_score_as_the_sampler_did(tmp_path)
    assert len(by_index(folder)) == 4


@pytest.mark.parametrize("kind", [*KINDS, None])
def test_only_memory_learns_to_name_a_cue_that_is_gone(tmp_path, kind):
    train = {"steps": 2560, "rollout_steps": 8, "batch_size": 128, "epochs": 4, "learning_rate": 1e-2}
    policy = {"memory": kind, "memory_size": 8, "hidden": []}
    spec = {"env": {"target": f"{__name__}:Cue", "num_envs": 16}, "policy": policy, "train": train}
    _, folder = run(tmp_path, {**spec, "evaluate": {"episodes": 40}})
    mean = np.mean([episode["reward"] for episode in by_index(folder)])
    assert mean == 1 if kind else mean < 0.8


@pytest.fixture(scope="module", params=KINDS)
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    policy = {"memory": request.param, "memory_size": 6, "initialization": "uniform"}
    train = {"steps": 96, "rollout_steps": 16, "epochs": 1, "normalize_observations": True}
    run(folder, {"env": REACH, "policy": policy, "train": train})
    export_policy(folder, folder / "policy.onnx")
    return folder


def evaluated(folder, policy, **env):
    return by_index(run(folder, {"env": REACH | env, "policy": policy, "evaluate": {"episodes": 7}})[1])


def test_each_episode_is_played_as_by_a_policy_that_was_just_loaded(trained, tmp_path):
    episodes = evaluated(tmp_path / "ours", {"type": "checkpoint", "path": str(trained)})
    alone = [play(Reach(), episode["seed"], load_policy(trained)) for episode in episodes]
    assert [(episode["reward"], episode["length"]) for episode in episodes] == alone
    assert_same_episodes(
        evaluated(tmp_path / "onnx", {"type": "onnx", "path": str(trained / "policy.onnx")}), alone
    )

    never_reset = load_policy(trained)
    assert [play(Reach(), episode["seed"], never_reset) for episode in episodes][1:] != alone[1:]


def test_a_take_over_leaves_the_memory_of_the_checkpoint_and_of_its_export_alike(trained, tmp_path):
    ours, exported = (
        evaluated(tmp_path / policy["type"], policy, teleop=HAND)
        for policy in (
            {"type": "checkpoint", "path": str(trained)},
            {"type": "onnx", "path": str(trained / "policy.onnx")},
        )
    )
    assert sum(episode["human_steps"] for episode in ours) > 0
    assert_same_episodes(exported, [(episode["reward"], episode["length"]) for episode in ours])


def test_numpy_and_torch_play_alike(trained):
    checkpoint, random = Checkpoint.read(trained), np.random.default_rng(0)
    players = checkpoint.agent().policy, checkpoint.agent("cpu").policy
    for starts in ([0, 1, 2], None, [1], None, [0, 2], None):
        seen = random.normal(size=(3, 2)).astype(np.float32)
        np.testing.assert_allclose(
            *(player.act(seen, context(3, starts=starts)) for player in players), atol=1e-6
        )


@pytest.mark.slow
def test_it_plays_and_exports_without_torch(trained, tmp_path):
    script = f"""
import sys
sys.modules["torch"] = None
from rollwright import load_policy
from rollwright.cli import main
load_policy({str(trained)!r})([100.0, 100.0])
sys.argv[1:] = ["export", {str(trained)!r}]
main()
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "in   memory_in" in done.stdout
    assert "out  memory_out" in done.stdout


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"algorithm": "sac", "steps": 10}, "only PPO trains a policy with memory"),
        ({"steps": 10, "reference_kl_coef": 0.1}, "with memory can't be pulled"),
    ],
)
def test_what_would_ignore_the_memory_is_refused(trained, tmp_path, train, message):
    for name, policy in {
        "new": {"memory": "gru"},
        "saved": {"type": "checkpoint", "path": str(trained)},
    }.items():
        with pytest.raises(UsageError, match=message):
            run(tmp_path / name, {"env": REACH, "policy": policy, "train": train})


def test_imitation_refuses_memory(tmp_path):
    demos = {"env": REACH, "policy": {"type": "random"}, "evaluate": {"episodes": 2}, "record": {}}
    run(tmp_path / "demos", demos)
    train = {"algorithm": "imitation", "updates": 1, "data": [{"path": str(tmp_path / "demos/dataset")}]}
    with pytest.raises(UsageError, match="only PPO trains a policy with memory"):
        run(tmp_path / "clone", {"policy": {"memory": "lstm"}, "train": train})

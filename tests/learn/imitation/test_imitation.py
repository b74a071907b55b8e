import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from torch import nn

from rollwright import load_policy
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.learn.data import store
from rollwright.learn.imitation.learner import ImitationLearner
from rollwright.policies.export.exporter import export_policy
from rollwright.policies.saved import Checkpoint
from tests.learn.demonstrations import ARM, Arm, Spot, demonstrate, imitate, reach
from tests.tasks import by_index, run

MOVES = {"action": [{"type": "delta_to_absolute", "position": "position", "scale": 10}]}
SPOT = {"target": "tests.learn.demonstrations:Spot"}


class Fork(gymnasium.Env):
    """A post stands straight ahead. Left and right both pass it."""

    observation_space = action_space = spaces.Box(-2, 2, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {"is_success": abs(action[0]) > 0.5}


class Own(nn.Sequential):
    def __init__(self, outputs):
        super().__init__(nn.Linear(4, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, outputs))


class OwnFlow(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.goal = nn.Linear(2, outputs)

    def velocity(self, features, x, t):
        return (x - self.goal(features["goal"])) / t[:, None].clamp(min=0.2)


@pytest.fixture(scope="module")
def reaching(tmp_path_factory):
    return demonstrate(tmp_path_factory.mktemp("data") / "reaching", Arm(), reach, episodes=40)


def state_of(folder):
    return Checkpoint.read(folder.checkpoint).state


def test_a_flow_keeps_both_ways_round_where_a_gaussian_hits_the_post(tmp_path):
    sides = iter([[-1.0], [1.0]] * 10)
    data = demonstrate(tmp_path / "data", Fork(), lambda _: next(sides), episodes=20)
    keys = {"env": {"target": f"{__name__}:Fork"}, "evaluate": 100, "validation": 0, "learning_rate": 0.02}
    flow, _ = run(tmp_path / "flow", imitate(data, policy="flow", updates=300, **keys))
    gaussian, _ = run(tmp_path / "mlp", imitate(data, policy="mlp", updates=100, **keys))
    assert flow.metrics["success_rate"] > 0.8
    assert abs(flow.metrics["reward"]) < 0.3  # each side about as often
    assert gaussian.metrics["success_rate"] == 0


@pytest.mark.parametrize(
    ("policy", "connectors"),
    [
        ("mlp", None),
        ("flow", MOVES),
        (
            {"type": "torch", "target": f"{__name__}:Own"},
            {"observation": [{"type": "flatten"}], "action": [{"type": "rescale"}]},
        ),
    ],
)
def test_each_kind_of_network_learns_chunks(tmp_path, reaching, policy, connectors):
    keys = imitate(reaching, {**ARM, "chunk": 3}, policy, 20, connectors, updates=300, learning_rate=0.02)
    tally, folder = run(tmp_path, keys)
    assert tally.metrics["success_rate"] >= 0.8
    assert (tally.steps, tally.episodes) == (300, 20)
    curve = read_scalars(folder.path, ["Losses/Validation"])["Losses/Validation"].values
    assert curve[-1] < curve[0] / 2


def test_a_users_flow_network_learns(tmp_path):
    data = demonstrate(tmp_path / "data", Arm(), lambda observation: observation["goal"])
    policy = {"type": "flow", "target": f"{__name__}:OwnFlow"}
    tally, _ = run(tmp_path / "run", imitate(data, ARM, policy, 10, updates=100, learning_rate=0.05))
    assert tally.metrics["success_rate"] == 1


def test_discrete_actions_are_learned(tmp_path):
    env = gymnasium.make("CartPole-v1", max_episode_steps=100)
    data = demonstrate(tmp_path / "data", env, lambda seen: int(seen[2] + seen[3] > 0), episodes=3, fps=50)
    keys = imitate(data, {"id": "CartPole-v1", "max_episode_steps": 100}, evaluate=3, updates=150)
    assert run(tmp_path / "run", keys)[0].metrics["reward"] == 100


def test_ppo_starts_well_from_an_imitated_mlp(tmp_path, reaching):
    _, first = run(tmp_path / "first", imitate(reaching, connectors=MOVES, updates=200, learning_rate=0.01))
    policy = {"type": "checkpoint", "path": str(first.path)}
    keys = {"env": ARM, "policy": policy, "train": {"steps": 1024, "rollout_steps": 128, "epochs": 2}}
    tally, second = run(tmp_path / "second", {**keys, "evaluate": {"episodes": 20}})
    assert read_scalars(second.path, ["Rollout/Success Rate"])["Rollout/Success Rate"].values.min() > 0.7
    assert tally.metrics["success_rate"] >= 0.9
    for name in ("observation.0.0.mean", "observation.0.0.variance"):
        np.testing.assert_allclose(state_of(second)[name], state_of(first)[name], rtol=1e-9)


def test_more_imitation_goes_on_from_what_a_checkpoint_does(tmp_path, reaching):
    _, first = run(tmp_path / "first", imitate(reaching))
    policy = {"type": "checkpoint", "path": str(first.path)}
    _, second = run(tmp_path / "second", imitate(reaching, policy=policy, learning_rate=1e-9))
    seen = Arm().reset(seed=0)[0]
    np.testing.assert_allclose(load_policy(second.path)(seen), load_policy(first.path)(seen), rtol=1e-5)


@pytest.mark.parametrize("policy", ["flow", "mlp"])
def test_a_resumed_run_ends_with_the_weights_of_one_that_was_not_stopped(
    tmp_path, reaching, monkeypatch, policy
):
    keys, update = imitate(reaching, policy=policy), ImitationLearner.update

    def interrupted(learner, done, count, random):
        result = update(learner, done, count, random)
        if done >= 7:
            raise KeyboardInterrupt
        return result

    whole = state_of(run(tmp_path / "whole", keys)[1])
    with monkeypatch.context() as patch:
        patch.setattr(ImitationLearner, "update", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / "cut", keys)
    with pytest.raises(UsageError, match="the data has changed"):
        run(tmp_path / "cut", imitate({"path": reaching, "episodes": 30}, policy=policy), resume=True)
    tally, folder = run(tmp_path / "cut", keys, resume=True)
    np.testing.assert_equal(state_of(folder), whole)
    assert tally.steps == 20
    assert read_scalars(folder.path, ["Losses/Imitation"])["Losses/Imitation"].steps.tolist() == [
        *range(1, 21)
    ]


def test_an_episode_that_is_listed_twice_is_not_both_learned_and_held_out(tmp_path, reaching):
    def means(name, times):
        keys = imitate(reaching, updates=1, validation=0.5, data=[{"path": reaching, "episodes": 6}] * times)
        return state_of(run(tmp_path / name, keys)[1])["observation.0.0.mean"]

    np.testing.assert_allclose(means("twice", 2), means("once", 1), rtol=1e-6)


def test_it_needs_no_env_and_its_policy_then_fits_the_env(tmp_path, reaching):
    columns = {"position": "observation.state", "goal": "observation.goal"}
    _, alone = run(tmp_path / "alone", imitate({"path": reaching, "columns": columns}, env={"chunk": 2}))
    _, beside = run(tmp_path / "beside", imitate(reaching, {**ARM, "chunk": 2}, evaluate=2))
    policy = {"type": "checkpoint", "path": str(alone.path)}
    _, later = run(
        tmp_path / "later", {"env": {**ARM, "chunk": 2}, "policy": policy, "evaluate": {"episodes": 2}}
    )
    assert [e["reward"] for e in by_index(later)] == [e["reward"] for e in by_index(beside)]


def test_a_policy_that_learned_radians_without_an_env_does_not_play_degrees(tmp_path):
    data = demonstrate(tmp_path / "data", Arm(), lambda seen: np.radians(seen["goal"]), episodes=2)
    columns = {"position": "observation.state", "goal": "observation.goal"}
    _, alone = run(tmp_path / "alone", imitate({"path": data, "columns": columns}, env=None, updates=1))
    policy = {"type": "checkpoint", "path": str(alone.path)}
    with pytest.raises(UsageError, match="the units probably differ"):
        run(tmp_path / "later", {"env": ARM, "policy": policy, "evaluate": {"episodes": 1}})


def test_hardware_may_evaluate_what_is_imitated_first(tmp_path, reaching):
    tally, _ = run(tmp_path, imitate(reaching, {**ARM, "kwargs": {"hardware": True}}, evaluate=1))
    assert (tally.on_hardware, tally.episodes) == (True, 1)


def test_a_flow_learns_from_a_camera_and_its_export_plays_the_same_episodes(tmp_path):
    env = Spot()
    data = demonstrate(tmp_path / "data", env, lambda _: [env.x], episodes=20)
    policy = {"type": "flow", "image_size": 24}
    keys = imitate(data, SPOT, policy, 10, updates=150, batch_size=16, learning_rate=0.01, image_shift=0)
    tally, folder = run(tmp_path / "run", keys)
    assert tally.metrics["reward"] > -3  # -10 without looking
    export_policy(folder.path, tmp_path / "flow.onnx")
    policy = {"type": "onnx", "path": str(tmp_path / "flow.onnx")}
    _, exported = run(
        tmp_path / "onnx", {"env": {**SPOT, "num_envs": 3}, "policy": policy, "evaluate": {"episodes": 10}}
    )
    ours, theirs = ([episode["reward"] for episode in by_index(played)] for played in (folder, exported))
    np.testing.assert_allclose(theirs, ours, atol=0.01)


def test_rows_that_stream_from_a_file_teach_the_same(tmp_path, monkeypatch):
    env = Spot()
    keys = imitate(demonstrate(tmp_path / "data", env, lambda _: [env.x], 4), SPOT, updates=3, batch_size=4)
    held = state_of(run(tmp_path / "held", keys)[1])
    monkeypatch.setattr(store, "MOST_BYTES_IN_MEMORY", 5)
    _, folder = run(tmp_path / "streamed", keys)
    np.testing.assert_equal(state_of(folder), held)
    assert [path.name for path in folder.checkpoint.iterdir()] == ["last.safetensors"]

"""The settings that a config from another library needs: schedules, first weights and held noise."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from gymnasium import spaces

from rollwright.connectors.connector import EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.learn.ppo.spec import PpoSpec
from rollwright.policies.actor_critic import actor_critic
from rollwright.policies.config import PolicyConfig
from rollwright.policies.spec import MlpSpec
from rollwright.policies.trainable import untrained
from tests.policies.playing import REACH, context
from tests.tasks import by_index, run

ZOO = sorted(Path(__file__).parents[3].glob("examples/zoo/*.yaml"))
ACTIONS = spaces.Dict(move=spaces.Box(-100, 100, (2,), np.float32), grip=spaces.Discrete(3))


def start_of(on_device=False, **keys):
    env = EnvSpaces(spaces.Box(-9, 9, (3,), np.float32), ACTIONS, None)
    config = PolicyConfig.for_env(env, {}, MlpSpec(**keys), ConnectorsSpec(), False)
    return untrained(config, 0, on_device=on_device)


@pytest.mark.parametrize(
    ("keys", "rate", "clip"),
    [
        ({}, 1e-3, 0.2),
        ({"anneal": True}, 2.5e-4, 0.05),
        ({"final_learning_rate": 0}, 2.5e-4, 0.2),
        ({"final_clip_range": 0.1}, 1e-3, 0.125),
        ({"anneal": True, "final_learning_rate": 2e-4}, 4e-4, 0.05),
    ],
)
def test_each_schedule_has_its_own_end(keys, rate, clip):
    spec = PpoSpec(steps=1, learning_rate=1e-3, **keys)
    assert (spec.rate_share(1), spec.clip_at(1)) == pytest.approx((1, 0.2))
    assert (spec.rate_share(0.25) * 1e-3, spec.clip_at(0.25)) == pytest.approx((rate, clip))


def test_updates_follow_the_schedules(tmp_path):
    train = {"steps": 192, "rollout_steps": 16, "learning_rate": 1e-3, "final_learning_rate": 2e-4}
    run(tmp_path, {"env": REACH, "train": {**train, "clip_range": 1e-6, "final_clip_range": 40}})
    curves = {tag: series.values.tolist() for tag, series in read_scalars(tmp_path).items()}
    assert curves["Policy/Learning Rate"] == pytest.approx([1e-3, 8e-4, 6e-4, 4e-4])
    assert curves["Policy/Clip Fraction"][0] > 0.5
    assert curves["Policy/Clip Fraction"][1:] == [0, 0, 0]


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("initialization", [None, "orthogonal", "uniform"])
def test_the_first_weights_are_as_asked_wherever_the_env_lives(initialization, on_device):
    weight = start_of(on_device, initialization=initialization).state["network.actor.1.weight"]
    orthogonal = initialization == "orthogonal" or not (initialization or on_device)
    assert np.allclose(weight @ weight.T, 2 * np.eye(64), atol=1e-5) == orthogonal
    assert (np.abs(weight).max() <= 1 / 8) != orthogonal


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("keys", [{}, {"activation": "relu"}, {"hidden": []}], ids=str)
def test_held_noise_lasts_for_its_steps_and_has_the_density_that_ppo_is_told(device, keys):
    start, count = start_of(initial_std=0.5, **keys), 4000
    pipelines = start.config.pipelines()
    network = actor_critic(
        start, pipelines, pipelines.network_inputs, None, device, False, noise_hold_steps=3
    )
    sampler, player = network.sampler(5, np.random.default_rng(0)), start.agent().policy
    seen = np.repeat(
        np.float32([[1, 2, 0], [1, 2, 0.1], [-1, -2, 0], [1, 2, 0], [0, 0, 0]])[:, None], count, 1
    )
    noise = np.array(
        [
            sampler.act(rows, context(count))["move"] - player.act(rows, context(count))["move"]
            for rows in seen
        ]
    )
    assert noise.mean(1) == pytest.approx(0, abs=0.03)
    assert noise.std(1) == pytest.approx(0.5, abs=0.03)
    with_first = np.corrcoef(noise[..., 0])[0]
    assert with_first[1] > 0.99  # a similar observation in the same hold
    assert with_first[2] < 0.5  # another
    assert abs(with_first[3]) < 0.06  # the same one, in the next hold

    action, log_prob = sampler.drawn(np.ones((5, count), int))
    assert abs(np.corrcoef(action["choices"][:2, :, 0])[0, 1]) < 0.06
    for t, rows in enumerate(seen):
        scored = network.log_probs(rows, {name: leaf[t] for name, leaf in action.items()})
        np.testing.assert_allclose(scored, log_prob[t], atol=1e-4)
    gaussian = (-0.5 * (noise / 0.5) ** 2 - np.log(0.5 * np.sqrt(2 * np.pi))).sum(-1)
    np.testing.assert_allclose(log_prob, gaussian - np.log(3), atol=0.1)  # the first choices are near uniform


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"env": {"id": "CartPole-v1"}}, "all choices"), ({"policy": {"type": "flow"}}, "the built-in mlp")],
)
def test_held_noise_is_refused_where_it_would_do_nothing(tmp_path, keys, message):
    with pytest.raises(UsageError, match=message):
        run(tmp_path, {"env": REACH, "train": {"steps": 8, "noise_hold_steps": 4}, **keys})


@pytest.mark.parametrize("example", ZOO, ids=lambda path: path.stem)
def test_a_zoo_example_runs(tmp_path, example):
    (keys,) = yaml.safe_load(example.read_text())["runs"].values()
    assert keys["seeds"] == [1, 2, 3]
    keys["env"]["max_episode_steps"], keys["train"]["steps"] = 5, 64
    _, folder = run(tmp_path, {**keys, "evaluate": {"episodes": 1}})
    assert "Losses/Policy" in read_scalars(tmp_path)
    assert len(by_index(folder)) == 1

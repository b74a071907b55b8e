"""Real mjlab on the CPU. Most of the time goes into compiling its kernels."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from rollwright import load_policy
from rollwright.envs.conformance import check_conformance
from rollwright.envs.gpu.host import on_host
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.rollout.evaluation import first_episode_seed
from tests.tasks import by_index, run

pytestmark = pytest.mark.peers

TASK = "Mjlab-Cartpole-Balance"
EXAMPLE = Path(__file__).parents[2] / "examples/simulators/mjlab.yaml"


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MUJOCO_GL", "disable")


def short(**kwargs):
    """Episodes of ten steps."""
    return {"id": TASK, "num_envs": 4, "kwargs": {"device": "cpu", "episode_length_s": 0.5, **kwargs}}


def test_the_trained_policys_interval_lies_above_the_untrained_ones(tmp_path):
    example = yaml.safe_load(EXAMPLE.read_text())
    (before, _), (after, folder) = (
        run(tmp_path / name, {**example["shared"], **example["runs"][name]}) for name in ("untrained", "ppo")
    )
    assert after.intervals["reward"][0] > before.intervals["reward"][1]
    stats = read_scalars(folder.path)
    # Any motion beats hanging still, so it must also beat the first rollouts, whose actions were random.
    assert after.intervals["reward"][0] > stats["Rollout/Reward"].values[0]
    assert len(stats["Episode_Reward/smooth_reward"].values) > 1
    assert load_policy(folder.checkpoint)({"actor": np.zeros(5, np.float32)}).shape == (1,)


def lean(observation):
    return observation["critic"][..., 2:3] * 3


def test_a_policy_earns_here_what_it_earns_in_mjlabs_own_loop(tmp_path):
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    policy = {"type": "callable", "target": f"{__name__}:lean"}
    episodes = by_index(run(tmp_path, {"env": short(), "policy": policy, "evaluate": {"episodes": 8}})[1])

    settings = load_env_cfg(TASK)
    settings.scene.num_envs, settings.episode_length_s = 4, 0.5
    env, rewards = ManagerBasedRlEnv(settings, "cpu"), []
    observation, _ = env.reset(seed=first_episode_seed(0))
    for _ in range(20):
        observation, reward, *_ = env.step(lean(observation))
        rewards.append(reward.tolist())
    assert [e["reward"] for e in episodes] == pytest.approx(
        np.reshape(rewards, (2, 10, 4)).sum(1).ravel(), rel=1e-9
    )
    assert {(e["length"], e["truncated"]) for e in episodes} == {(10, True)}


def test_without_auto_reset_an_episode_ends_on_its_final_observation():
    env = on_host(make_envs(EnvSpec(**short(auto_reset=False)), 0))
    env.reset(np.ones(4, bool), [0, 1, 2, 3])
    for _ in range(10):
        env.send(np.ones((4, 1), np.float32))
        step = env.receive()
    speed = 3  # the cart's place in the observation
    assert env.has_final_observations and step.truncated.all()
    assert (step.observation["critic"][:, speed] > 1).all()
    assert (np.abs(env.reset(step.ended)["critic"][:, speed]) < 0.02).all()
    assert check_conformance(env, 25) == []


def test_the_tasks_groups_and_termination_terms_are_read(tmp_path):
    env = make_envs(EnvSpec(**short()), 0)
    assert env.signature == {"obs_groups": {"actor": ["actor"], "critic": ["critic"]}}
    rule = {"info": "termination/time_out"}
    tally, _ = run(tmp_path, {"env": short(), "policy": {"type": "mlp"}, "success": rule, "evaluate": {}})
    assert tally.metrics["success_rate"] == 1


def test_a_misspelt_task_or_setting_is_named():
    with pytest.raises(UsageError, match=f"did you mean '{TASK}'"):
        make_envs(EnvSpec(id="Mjlab-Cartpole-Balanse"))
    with pytest.raises(UsageError, match="did you mean 'decimation'"):
        make_envs(EnvSpec(**short(decimaton=2)))

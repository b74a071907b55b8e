"""PPO on a flow, and on any policy that imitation made."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pydantic import ValidationError
from torch import nn

from rollwright.connectors import Connector
from rollwright.connectors.connector import state_under
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.learn.ppo.spec import PpoSpec
from rollwright.policies.saved import Checkpoint
from tests.policies.test_fine_tuning import DELTA, RESCALE, Arm, on_arm
from tests.spaces import assert_trees_equal
from tests.tasks import run, spied

FLOW = {"type": "flow", "width": 32, "blocks": 1, "flow_steps": 3}
AIM = {"target": f"{__name__}:Aim", "num_envs": 8}
COUNTER = {"target": "tests.tasks:Counter", "num_envs": 2}
QUICK = {"steps": 320, "rollout_steps": 4, "batch_size": 32, "epochs": 2}


class Aim(gymnasium.Env):
    """Pays for an action near the goal that it shows. An episode is one tick."""

    observation_space = action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._goal = self.np_random.uniform(-0.5, 0.5, 1).astype(np.float32)
        return self._goal, {}

    def step(self, action):
        return self._goal, -float(abs(action - self._goal)[0]), True, False, {}


class Seen(gymnasium.Env):
    observation_space = spaces.Dict(
        gear=spaces.Discrete(3), top=spaces.Box(0, 255, (3, 16, 16), np.uint8), state=spaces.Box(-1, 1, (2,))
    )
    action_space = spaces.Dict(arm=spaces.Box(-1, 1, (2,)), grip=spaces.Box(0, 1, ()))

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action["grip"]), False, False, {}


class Own(nn.Module):
    """Gives only its velocity."""

    def __init__(self, outputs):
        super().__init__()
        self.layer = nn.Linear(2 + outputs, outputs)

    def velocity(self, features, x, t):
        return self.layer(torch.cat([features["state"], x], 1))


def as_if_imitated(folder, policy, env=AIM):
    _, made = run(folder / "made", {"env": env, "policy": policy, "train": {**QUICK, "steps": 32}})
    stored = Checkpoint.read(made.path)
    replace(stored, config=stored.config.model_copy(update={"imitated": True})).write(folder / "start")
    return {"type": "checkpoint", "path": str(folder / "start")}


def weights(path, tower):
    return state_under(f"network.{tower}", Checkpoint.read(path).state)


def curve(folder, tag):
    return np.array(read_scalars(folder.path)[tag].values)


@pytest.mark.parametrize("sampling", [{}, {"sampler": "flow_cps"}, {"noisy_steps": "one"}], ids=str)
def test_the_plain_flow_gets_better_by_each_samplers_draws(tmp_path, sampling):
    spec = {"env": {**AIM, "num_envs": 64}, "policy": FLOW, "evaluate": {"episodes": 64}}
    train = {"steps": 2560, "rollout_steps": 2, "epochs": 2, "learning_rate": 3e-3, "flow": sampling}
    before, after = run(tmp_path / "a", spec)[0], run(tmp_path / "b", {**spec, "train": train})[0]
    assert before.metrics["reward"] < -0.5
    assert after.metrics["reward"] > -0.25


@pytest.mark.parametrize("sampler", ["flow_sde", "flow_cps"])
@pytest.mark.parametrize(
    "policy", [FLOW, {"type": "flow", "target": f"{__name__}:Own"}], ids=["built-in", "own"]
)
def test_the_ratio_is_1_before_each_updates_first_step(tmp_path, sampler, policy):
    env = {"target": f"{__name__}:Seen", "num_envs": 2, "chunk": 3, "max_episode_steps": 7}
    train = {"steps": 100, "rollout_steps": 8, "epochs": 1, "clip_range": 1e-3, "flow": {"sampler": sampler}}
    _, folder = run(tmp_path, {"env": env, "policy": policy, "train": {**train, "learning_rate": 0.01}})
    assert len(curve(folder, "Policy/Clip Fraction")) >= 3
    assert not curve(folder, "Policy/Clip Fraction").any()


def test_a_chunk_that_an_ending_cuts_counts_only_its_rows_that_ran(tmp_path):
    (columns, *_) = spied(tmp_path, {"env": {**COUNTER, "chunk": 4}, "policy": FLOW, "train": QUICK})
    length, so_far = np.moveaxis(columns["observation"], -1, 0)
    assert (columns["action"]["ticks"] == np.minimum(length - so_far, 4)).all()
    assert columns["action"]["ticks"].min() < 4


@pytest.mark.parametrize(
    ("policy", "device"), [(FLOW, None), ({"type": "mlp"}, None), ({"type": "mlp"}, "cpu")]
)
def test_after_imitation_the_critic_learns_alone_and_then_the_actor_gently(tmp_path, policy, device):
    start = as_if_imitated(tmp_path, policy)
    train = {**QUICK, "steps": 640, "learning_rate": 1e-3, "device": device}
    _, folder = run(tmp_path / "whole", {"env": AIM, "policy": start, "train": train})
    assert curve(folder, "Policy/Learning Rate") == pytest.approx([0] * 2 + [1e-4] * 18)
    _, folder = run(
        tmp_path / "warm", {"env": AIM, "policy": start, "train": {**train, "steps": 64, "critic_warmup": 63}}
    )
    assert_trees_equal(weights(folder.path, "actor"), weights(tmp_path / "start", "actor"))
    assert (
        weights(folder.path, "critic")["0.weight"] != weights(tmp_path / "start", "critic")["0.weight"]
    ).any()


def test_the_warm_up_does_not_take_a_run_that_is_one_rollout_long(tmp_path):
    _, folder = run(
        tmp_path / "run",
        {"env": AIM, "policy": as_if_imitated(tmp_path, FLOW), "train": {"steps": 400, "epochs": 1}},
    )
    assert curve(folder, "Steps/Executed").tolist() == [40, 400]
    assert (curve(folder, "Policy/Learning Rate") > 0).tolist() == [False, True]


def test_a_run_that_ends_in_the_warm_up_says_so(tmp_path, caplog):
    run(tmp_path, {"env": AIM, "train": {**QUICK, "steps": 64, "critic_warmup": 63}})
    assert "ended in the critic's warm-up" in caplog.text
    with pytest.raises(ValidationError, match="critic_warmup must be less than steps"):
        PpoSpec(steps=64, critic_warmup=64)


@pytest.mark.parametrize("policy", [FLOW, {"type": "mlp"}], ids=["flow", "mlp"])
def test_the_pull_keeps_a_policy_near_its_start(tmp_path, policy):
    def distance(pull):
        train = {**QUICK, "steps": 960, "rollout_steps": 8, "learning_rate": 3e-3, "reference_kl_coef": pull}
        return curve(
            run(tmp_path / str(pull), {"env": AIM, "policy": policy, "train": train})[1],
            "Policy/Reference KL",
        )

    free, held = distance(1e-9), distance(5)
    assert free[0] == pytest.approx(0, abs=1e-5)
    assert abs(held[-5:].mean()) < free[-5:].mean() / 4


def test_a_resume_goes_on_with_the_same_reference_critic_and_warm_up(tmp_path):
    start = as_if_imitated(tmp_path, FLOW, COUNTER)
    train = {"steps": 96, "rollout_steps": 8, "batch_size": 16, "critic_warmup": 32, "reference_kl_coef": 0.1}
    spec = {"env": {**COUNTER, "kwargs": {"fault": "interrupt", "at": 28}}, "policy": start, "train": train}
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "run", spec)
    cut = Checkpoint.read(tmp_path / "run").state
    _, folder = run(tmp_path / "run", spec, resume=True)
    state = Checkpoint.read(folder.path).state
    assert (curve(folder, "Policy/Learning Rate") > 0).tolist() == [False] * 2 + [True] * 4
    assert_trees_equal(state_under("reference.actor", state), weights(tmp_path / "start", "actor"))
    assert (cut["optimizer.steps"], state["optimizer.steps"]) == (30, 60)
    np.testing.assert_allclose(state["network.critic.2.weight"], cut["network.critic.2.weight"], atol=0.02)

    further = {"type": "checkpoint", "path": str(folder.path)}
    _, again = run(tmp_path / "again", {"env": COUNTER, "policy": further, "train": train})
    assert_trees_equal(
        state_under("reference.actor", Checkpoint.read(again.path).state), weights(folder.path, "actor")
    )


@pytest.mark.parametrize("overlap", [False, True])
def test_the_same_seed_gives_the_same_flow(tmp_path, overlap):
    spec = {"env": AIM, "policy": FLOW, "train": {**QUICK, "steps": 96, "overlap": overlap}}
    assert_trees_equal(*(weights(run(tmp_path / name, spec)[1].path, "actor") for name in "ab"))


class Backbone(Connector):
    """Stands for a frozen model that reads the instruction."""

    rows = 0

    def __call__(self, data, context):
        Backbone.rows += 0 if context.peek else len(data)
        return np.float32([[len(task)] for task in context.tasks])


def test_a_frozen_backbone_reads_the_task_and_runs_once_for_each_action(tmp_path):
    Backbone.rows, connectors = 0, {"observation": [{"target": f"{__name__}:Backbone"}]}
    train = {**QUICK, "steps": 32, "reference_kl_coef": 0.1}
    (columns,) = spied(
        tmp_path, {"env": AIM, "task": "aim", "policy": FLOW, "connectors": connectors, "train": train}
    )
    assert (columns["observation"] == 3).all()
    assert Backbone.rows == 32


def test_the_flows_keys_are_refused_for_another_policy(tmp_path):
    with pytest.raises(UsageError, match="how a flow policy explores, and the policy is of type mlp"):
        run(tmp_path, {"env": AIM, "train": {**QUICK, "flow": {"sampler": "flow_cps"}}})


class Jumpy(nn.Module):
    """The plain flow stays at 0. Any noise on its way sends it far off."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(1.0))

    def velocity(self, features, x, t):
        return torch.where(t[:, None] == 1, 2 * x, -100 * self.gain * x)


def jumpy(folder):
    torch.save(Jumpy().state_dict(), folder / "flow.pt")
    return {
        "type": "flow",
        "target": f"{__name__}:Jumpy",
        "weights": str(folder / "flow.pt"),
        "flow_steps": 2,
    }


def furthest():
    return np.abs(np.array(Arm.targets) - [0, 50]).max(axis=0)


@pytest.mark.parametrize("sampler", ["flow_sde", "flow_cps"])
def test_on_hardware_no_network_can_enlarge_the_noise_beyond_what_is_shown(tmp_path, caplog, sampler):
    spec = on_arm(jumpy(tmp_path), RESCALE)
    run(tmp_path / "run", {**spec, "train": {**spec["train"], "steps": 40, "flow": {"sampler": sampler}}})
    assert "its limit is shoulder 0.45 deg, gripper 0.25 percent" in caplog.text
    assert furthest() == pytest.approx([0.45, 0.25], rel=1e-3)


def test_the_limit_holds_for_a_chunk_of_moves_that_all_go_one_way(tmp_path, caplog):
    run(tmp_path / "run", on_arm(jumpy(tmp_path), DELTA, chunk=4))
    assert "its limit is shoulder 0.4 deg, gripper 0.25 percent; these are moves" in caplog.text
    chunk_ends = np.array([[0, 50], *Arm.targets[3:40:4]])
    assert (np.abs(np.diff(chunk_ends, axis=0)) <= [0.4001, 0.2501]).all()


def test_a_flows_limit_is_off_in_a_simulator_and_can_be_set(tmp_path, caplog):
    _, folder = run(tmp_path / "sim", on_arm(jumpy(tmp_path), RESCALE, hardware=False))
    assert furthest().tolist() == [90, 50]
    run(
        tmp_path / "arm",
        on_arm({"type": "checkpoint", "path": str(folder.path), "initial_std": 0.1}, RESCALE),
    )
    assert "its limit is shoulder 9 deg, gripper 5 percent" in caplog.text
    assert furthest() == pytest.approx([9, 5], rel=1e-3)


def test_an_untrained_flow_on_hardware_is_said_to_have_no_limit(tmp_path, caplog):
    run(tmp_path, on_arm({**FLOW, "allow_untrained": True}, RESCALE))
    assert "only the robot's own limits bound it" in caplog.text

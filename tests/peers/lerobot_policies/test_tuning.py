"""PPO on a shrunken SmolVLA, whose result real LeRobot loads. `make test-lerobot-datasets` runs it."""

import shutil

import numpy as np
import pytest
from gymnasium import spaces

from rollwright.connectors.connector import state_under
from rollwright.datasets import Dataset
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.policies.saved import Checkpoint
from tests.peers.lerobot_folders import TASK, Seek
from tests.peers.lerobot_policies.comparing import SEEK, Theirs, assert_as_in_lerobot, changed, played
from tests.recording.walks import performed

pytestmark = pytest.mark.peers
TRAIN = {"steps": 90, "rollout_steps": 6, "batch_size": 16, "epochs": 1, "critic_warmup": 0}
GENTLY = {"actor_learning_rate": 5e-6}


def tuning(folder, train=GENTLY, env=(), **keys):
    spec = {"env": SEEK | {"num_envs": 2, "chunk": 2, **dict(env)}, "task": TASK, "train": TRAIN | train}
    return spec | {"policy": {"type": "lerobot", "path": str(folder)}, **keys}


def evaluated(path, policy, chunk=2, episodes=2):
    spec = {"env": SEEK | {"chunk": chunk}, "task": TASK, "policy": policy, "record": {}}
    return list(Dataset(performed(path, spec | {"evaluate": {"episodes": episodes}}).dataset))


def curve(folder, tag):
    return np.array(read_scalars(folder.path)[tag].values)


@pytest.fixture(scope="module")
def tuned(folders, tmp_path_factory):
    """A run's folder, after steps so small that bfloat16 would lose them."""
    spec = tuning(folders["smolvla"], evaluate={"episodes": 3}, record={})
    return performed(tmp_path_factory.mktemp("tuned"), spec)


def test_lerobot_loads_the_result_and_gives_the_same_actions(tuned):
    assert_as_in_lerobot(list(Dataset(tuned.dataset)), tuned.path / "pretrained_model", tolerance=1e-4)


def test_the_expert_learns_alone_and_lerobot_gets_its_every_bit(folders, tuned):
    before = Theirs(folders["smolvla"]).policy.float().state_dict()
    after = Theirs(tuned.path / "pretrained_model").policy.state_dict()
    stored = state_under("network.actor", Checkpoint.read(tuned.path).state)
    learned = {name.removeprefix("model.") for name in before if not before[name].equal(after[name])}
    assert learned == stored.keys()
    assert {"action_out_proj.weight", "vlm_with_expert.lm_expert.layers.0.mlp.up_proj.weight"} <= learned
    assert not [name for name in Checkpoint.read(tuned.path).state if ".vlm." in name or "state_proj" in name]
    for name, weight in stored.items():
        np.testing.assert_array_equal(after[f"model.{name}"].numpy(), weight)


def test_the_result_plays_as_a_checkpoint_and_as_a_folder_that_has_moved(tuned, tmp_path):
    from rollwright.cli.export import export

    export(tuned.checkpoint / "best.safetensors", tmp_path / "best")
    moved = (tmp_path / "best").rename(tmp_path / "moved")
    best = evaluated(
        tmp_path / "a", {"type": "checkpoint", "path": str(tuned.checkpoint / "best.safetensors")}
    )
    for one, other in zip(
        best, evaluated(tmp_path / "b", {"type": "lerobot", "path": str(moved)}), strict=True
    ):
        np.testing.assert_allclose(one["action"], other["action"], atol=1e-4)
    with pytest.raises(UsageError, match="policy: 10 Hz"):
        played(tmp_path / "c", moved, {"kwargs": {"control_hz": 30}})
    with pytest.raises(UsageError, match="no export that can be replaced"):
        export(tuned.path, tmp_path / "a")
    with pytest.raises(UsageError, match="not to ONNX"):
        export(tuned.path, tmp_path / "policy.onnx")


def plan(frame, goal):
    """Instructions of different lengths."""
    return "go left" if np.argwhere(frame[..., 0])[0, 1] < 20 else "go right the dot"


@pytest.mark.parametrize("flow", [{"noisy_steps": "one"}, {"sampler": "flow_cps"}], ids=str)
def test_the_ratio_is_1_with_the_planners_subtask_as_the_instruction(folders, tmp_path, monkeypatch, flow):
    from rollwright.policies.adapters.lerobot.model import Model

    told, batch = set(), Model.batch
    monkeypatch.setattr(Model, "batch", lambda self, seen, task: told.add(task) or batch(self, seen, task))
    train = {"clip_range": 1e-3, "actor_learning_rate": 1e-3, "flow": flow, "reference_kl_coef": 0.1}
    folder = performed(tmp_path, tuning(folders["smolvla"], train, planner={"target": f"{__name__}:plan"}))
    assert told - {""} == {"go left", "go right the dot"}
    assert len(curve(folder, "Policy/Clip Fraction")) >= 3
    assert not curve(folder, "Policy/Clip Fraction").any()  # one minibatch, scored before its step
    assert curve(folder, "Policy/Reference KL")[-1] > 1e-4


def test_ppo_makes_it_better(folders, tmp_path):
    train = {"steps": 1200, "rollout_steps": 16, "batch_size": 32, "epochs": 3, "actor_learning_rate": 3e-4}
    env = {"target": f"{__name__}:Drift"}
    folder = performed(tmp_path, tuning(folders["smolvla"], train | {"gamma": 0}, env))
    rewards = curve(folder, "Rollout/Reward")
    assert rewards[-3:].min() > rewards[:3].max()


class Drift(Seek):
    """Pays for moving along x."""

    def step(self, action):
        observation, _, *ending = super().step(action)
        return observation, float(action[0]) / 10, *ending


def test_a_resume_goes_on_from_the_expert_and_refuses_another_backbone(folders, tmp_path, monkeypatch):
    from rollwright.learn.ppo.learner import PpoLearner

    base = changed(folders["smolvla"], tmp_path / "base")
    spec, update, seen = tuning(base), PpoLearner.update, []

    def interrupted(self, *arguments):
        seen.append(self.get_state())
        if len(seen) == 3:
            raise KeyboardInterrupt
        return update(self, *arguments)

    monkeypatch.setattr(PpoLearner, "update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        performed(tmp_path / "run", spec)
    folder = performed(tmp_path / "run", spec, resume=True)
    assert seen[2]["optimizer.steps"] == 2
    np.testing.assert_equal(seen[3], seen[2])
    assert curve(folder, "Steps/Executed")[-1] >= TRAIN["steps"]
    assert (folder.path / "pretrained_model/model.safetensors").is_file()

    checkpoint = {"type": "checkpoint", "path": str(folder.path)}
    changed(folders["smolvla"], base, num_steps=2)
    with pytest.raises(UsageError, match="has changed since this checkpoint was made"):
        evaluated(tmp_path / "a", checkpoint)
    shutil.rmtree(base)
    with pytest.raises(UsageError, match="holds its frozen backbone"):
        evaluated(tmp_path / "b", checkpoint)


class Split(Seek):
    action_space = spaces.Dict(y=spaces.Box(-50, 50, (1,)), x=spaces.Box(-50, 50, (1,)))

    def step(self, action):
        return super().step(np.concatenate([action["x"], action["y"]]))


def test_each_part_of_a_nested_action_gets_its_own_column(folders, tmp_path):
    spec = tuning(
        folders["smolvla"], env={"target": f"{__name__}:Split"}, evaluate={"episodes": 1}, record={}
    )
    folder = performed(tmp_path, spec)
    assert_as_in_lerobot(list(Dataset(folder.dataset)), folder.path / "pretrained_model", tolerance=1e-4)


class Arm(Seek):
    hardware = True


def test_on_hardware_the_noise_is_limited(folders, tmp_path):
    spec = tuning(folders["smolvla"], env={"target": f"{__name__}:Arm", "num_envs": 1})
    limit = Checkpoint.read(performed(tmp_path, spec).path).state["network.noise_limit"]
    assert limit.shape == (4,)
    assert limit.max() <= 0.25


def test_only_smolvla_is_fine_tuned_and_only_by_ppo(folders, tuned, tmp_path):
    with pytest.raises(UsageError, match="only SmolVLA can be fine-tuned, and this one is act"):
        performed(tmp_path / "a", tuning(folders["act"]))
    imitation = {"algorithm": "imitation", "data": [{"path": "demos"}], "updates": 1}
    with pytest.raises(UsageError, match="but not by imitation"):
        performed(tmp_path / "b", tuning(folders["smolvla"]) | {"train": imitation})
    checkpoint = {"type": "checkpoint", "path": str(tuned.path)}
    with pytest.raises(UsageError, match="but not by sac"):
        performed(tmp_path / "c", tuning("", policy=checkpoint) | {"train": {"algorithm": "sac", "steps": 9}})


def test_sac_learns_a_correction_to_a_frozen_act(folders, tmp_path):
    train = {"algorithm": "sac", "steps": 60, "batch_size": 4, "max_correction": 0.5}
    checkpoint = Checkpoint.read(performed(tmp_path, tuning(folders["act"]) | {"train": train}).path)
    assert checkpoint.config.base.network.path == str(folders["act"].resolve())
    assert checkpoint.state["optimizer.updates"] > 0
    checkpoint.agent().policy.close()

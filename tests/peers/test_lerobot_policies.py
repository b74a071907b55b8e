"""Policies that real LeRobot 0.7.1 trained on our recording act here as they do there.

`make test-lerobot-datasets` runs it.
"""

import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

from rollwright.datasets import Dataset
from rollwright.errors import UsageError
from rollwright.policies.adapters.lerobot.noise import ChunkSeeds
from tests.peers import lerobot_folders
from tests.peers.lerobot_folders import TASK, Seek
from tests.policies.playing import run
from tests.recording.walks import performed

pytestmark = pytest.mark.peers
KINDS = ["act", "diffusion", "smolvla"]
SEEK = {"target": "tests.peers.lerobot_folders:Seek"}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Each kind's `pretrained_model`."""
    out = tmp_path_factory.mktemp("lerobot")
    os.environ.update(HF_HOME=str(out / "huggingface"), HF_HUB_DISABLE_TELEMETRY="1")
    script = shutil.copy(
        lerobot_folders.__file__, out
    )  # draccus installs a package `tests`, which hides ours
    expert = {"type": "callable", "target": "lerobot_folders:expert"}
    demos = {"env": {"target": "lerobot_folders:Seek"}, "task": TASK, "policy": expert, "record": {}}
    run(out, {"demos": demos | {"evaluate": {"episodes": 4}}})
    command = [sys.executable, script, out / "out/runs/demos/seed-0/dataset", out]
    subprocess.run(command, check=True, cwd=out, env={**os.environ, "HF_HUB_OFFLINE": "1"})
    return {kind: out / kind / "checkpoints/last/pretrained_model" for kind in KINDS}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """Every download begins with a look-up of its host."""
    asked = []

    def refuse(host, *_, **__):
        asked.append(host)
        raise RuntimeError(f"{host} was looked up")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert asked == []


class Theirs:
    """LeRobot's own way to play a folder. Only the seed of each prediction comes from us."""

    def __init__(self, folder):
        from lerobot.configs import PreTrainedConfig
        from lerobot.policies import get_policy_class, make_pre_post_processors

        self.policy = get_policy_class(PreTrainedConfig.from_pretrained(folder).type).from_pretrained(folder)
        self.pre, self.post = make_pre_post_processors(self.policy.config, pretrained_path=folder)

    def actions(self, episode, task=TASK):
        """Of a closed loop from the episode's seed, started afresh wherever a hand let go."""
        import torch
        from lerobot.policies import prepare_observation_for_inference

        env, seeds, seed, actions = Seek(), ChunkSeeds(), episode.facts["line"]["seed"], []
        seen, _ = env.reset(seed=seed)
        seeds.start(0, seed)
        self.policy.reset()
        for recorded, by_hand in zip(episode["action"], episode["intervention"].ravel(), strict=True):
            if not self.policy.count_queued_actions():
                torch.manual_seed(seeds.draw(0))
            frame = {"observation.state": seen["position"], "observation.images.top": seen["images"]["top"]}
            batch = self.pre(prepare_observation_for_inference(frame, torch.device("cpu"), task))
            actions.append(self.post(self.policy.select_action(batch))[0].numpy())
            if by_hand:
                actions[-1] = recorded
                self.policy.reset()
            seen, *_ = env.step(actions[-1])
        return np.array(actions)


def played(path, folder, env=(), task=TASK, episodes=3, **keys):
    policy = {"type": "lerobot", "path": str(folder), **keys}
    spec = {"env": SEEK | dict(env), "task": task, "policy": policy, "evaluate": {"episodes": episodes}}
    return list(Dataset(performed(path, spec | {"record": {}}).dataset))


def assert_as_in_lerobot(episodes, folder, tolerance=0.0, **keys):
    theirs = Theirs(folder)
    assert episodes
    for episode in episodes:
        assert episode["action"].std(0).min() > 1e-3
        np.testing.assert_allclose(episode["action"], theirs.actions(episode, **keys), 0, tolerance)


def changed(folder, to, file="config.json", **keys):
    shutil.copytree(folder, to, dirs_exist_ok=True)
    (to / file).write_text(json.dumps(json.loads((to / file).read_text()) | keys))
    return to


@pytest.mark.parametrize("env", [{"num_envs": 2}, {"num_envs": 2, "chunk": 3}], ids=["steps", "chunks"])
@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_lerobots_actions_to_the_bit(folders, tmp_path, kind, env):
    assert_as_in_lerobot(played(tmp_path, folders[kind], env), folders[kind])


@pytest.mark.parametrize(
    ("kind", "keys"), [("act", {"replan_steps": 5}), ("diffusion", {"env": {"chunk": 5}})]
)
def test_other_rows_of_a_chunk_are_another_n_action_steps(folders, tmp_path, kind, keys):
    episodes = played(tmp_path, folders[kind], episodes=1, **keys)
    assert_as_in_lerobot(episodes, changed(folders[kind], tmp_path / "p", n_action_steps=5))


def test_act_averages_each_slots_own_chunks(folders, tmp_path):
    folder = changed(folders["act"], tmp_path / "p", n_action_steps=1, temporal_ensemble_coeff=0.1)
    assert_as_in_lerobot(played(tmp_path, folder, {"num_envs": 2}), folder)


class Nudge:
    """Takes over in each episode's second tick."""

    def reset(self):
        self.tick = 0

    def read(self, observation, proposed):
        self.tick += 1
        return np.float32([5, -5]) if self.tick == 2 else None


@pytest.mark.parametrize("chunk", [None, 3])
def test_a_take_over_is_lerobots_reset(folders, tmp_path, chunk):
    env = {"chunk": chunk, "teleop": {"target": f"{__name__}:Nudge"}}
    (episode,) = played(tmp_path, folders["diffusion"], env, episodes=1)
    assert episode["intervention"].sum() == 1
    assert_as_in_lerobot([episode], folders["diffusion"])


def test_the_task_is_smolvlas_instruction(folders, tmp_path):
    (episode,) = played(tmp_path, folders["smolvla"], task="go left", episodes=1)
    assert_as_in_lerobot([episode], folders["smolvla"], task="go left")
    assert np.abs(episode["action"] - Theirs(folders["smolvla"]).actions(episode)).max() > 0.01


def test_a_folder_from_a_gpu_that_names_imagenets_weights_needs_neither(folders, tmp_path):
    weights = "ResNet18_Weights.IMAGENET1K_V1"
    folder = changed(folders["act"], tmp_path / "p", device="cuda", pretrained_backbone_weights=weights)
    file = folder / "policy_preprocessor.json"
    file.write_text(file.read_text().replace('"cpu"', '"cuda"'))
    assert_as_in_lerobot(played(tmp_path, folder, episodes=1), folders["act"])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda weights, name: weights.pop(name), r"(?s)weights did not load.*Missing.*action_out_proj"),
        (lambda weights, name: weights.update(more=weights[name] + 1), r"(?s)not load.*Unexpected.*more"),
        (lambda weights, name: weights.update({name: weights[name][:1]}), r"(?s)not load.*size mismatch"),
        (lambda weights, name: weights[name].fill_(np.nan), "gives NaN"),
    ],
)
def test_weights_that_did_not_load_are_refused(folders, tmp_path, damage, cause):
    from safetensors.torch import load_file, save_file

    weights = load_file(folders["smolvla"] / "model.safetensors")
    damage(weights, "model.action_out_proj.bias")
    save_file(weights, changed(folders["smolvla"], tmp_path / "p") / "model.safetensors")
    with pytest.raises(UsageError, match=cause):
        played(tmp_path, tmp_path / "p")


def test_the_rate_of_the_recording_is_found_through_lerobots_folder(folders, tmp_path):
    with pytest.raises(UsageError, match=r"policy: 10 Hz\n  env:    30 Hz"):
        played(tmp_path, folders["act"], {"kwargs": {"control_hz": 30}})


def test_a_step_that_lerobot_does_not_have_is_refused(folders, tmp_path):
    steps = json.loads((folders["act"] / "policy_postprocessor.json").read_text())["steps"]
    more = [*steps, {"registry_name": "their_plugin"}]
    with pytest.raises(UsageError, match=r"processors did not load.*their_plugin"):
        played(tmp_path, changed(folders["act"], tmp_path / "p", "policy_postprocessor.json", steps=more))

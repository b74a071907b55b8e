"""Policies that real LeRobot 0.7.1 trained on our recording act here as they do there.

`make test-lerobot-datasets` runs it.
"""

import json

import numpy as np
import pytest

from rollwright.errors import UsageError
from tests.peers.lerobot_folders import KINDS
from tests.peers.lerobot_policies.comparing import Theirs, assert_as_in_lerobot, changed, played

pytestmark = pytest.mark.peers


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

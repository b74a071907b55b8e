"""A frozen policy and its correction as one ONNX file. The exporter refuses one that acts otherwise."""

import warnings
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch import nn

from rollwright import load_policy
from rollwright.connectors.connector import EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.errors import UsageError
from rollwright.learn.sac.spec import SacSpec
from rollwright.learn.sac.start import for_foreign, for_sac
from rollwright.policies.adapters.onnx.spec import OnnxSpec
from rollwright.policies.config import PolicyConfig
from rollwright.policies.export.exporter import export_policy
from rollwright.policies.spec import CallableSpec, FlowSpec, MlpSpec
from rollwright.policies.trainable import untrained
from tests.policies.export.test_export import CAMERA, CHUNK, JOINTS, PREVIOUS, SMOOTH, STACK, save

SAC = SacSpec(algorithm="sac", steps=1)
ARM, SEEING = EnvSpaces(JOINTS, JOINTS), EnvSpaces(CAMERA, JOINTS)


def trained(start, folder):
    """Give the correction weights that move the action, and return its file."""
    random = np.random.default_rng(0)
    moved = {
        name: weight + random.normal(0, 0.01, weight.shape).astype(np.float32)
        for name, weight in start.state.items()
        if name.startswith("network.actor")
    }
    replace(start, state=start.state | moved).write(path := folder / "corrected.safetensors")
    return path


def corrected(folder, policy, env=ARM, **connectors):
    config = PolicyConfig.for_env(env, {}, MlpSpec(), ConnectorsSpec(**connectors), False)
    return trained(for_foreign(policy, config, SAC, 0, False), folder)


def export(checkpoint):
    exported = export_policy(checkpoint, path := checkpoint.with_suffix(".onnx"))
    assert exported.difference < 1e-4
    return exported, onnxruntime.InferenceSession(path)


class Steer(nn.Module):
    def __init__(self, inputs=3):
        super().__init__()
        self.layer = nn.Linear(inputs, 3)

    def forward(self, *parts):
        return self.layer(torch.cat([part.flatten(1) for part in parts], 1)).tanh() / 4 + torch.tensor(
            [0, 0.5, 7]
        )


class Remember(Steer):
    def __init__(self):
        super().__init__(4)
        self.memory = nn.GRU(3, 4, 2)

    def forward(self, observation, hidden):
        features, hidden = self.memory(observation[None], hidden)
        return super().forward(features[0]), hidden


def foreign(folder, module, inputs, outputs=("actions",), /, axes=None, opset=17, **keys):
    options = {
        "input_names": list(inputs),
        "output_names": list(outputs),
        "dynamic_axes": axes,
        "opset_version": opset,
    }
    examples = tuple(torch.zeros(shape) for shape in inputs.values())
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, examples, path := folder / "base.onnx", dynamo=False, **options)
    return OnnxSpec(type="onnx", path=str(path), **keys)


@pytest.mark.parametrize(("opset", "axes", "envs"), [(11, None, "1"), (20, {"obs": {0: "n"}}, "N")])
def test_it_holds_the_frozen_file_and_plays_without_it(tmp_path, opset, axes, envs):
    base = foreign(tmp_path, module := Steer(), {"obs": (1, 3)}, axes=axes, opset=opset)
    checkpoint, at = corrected(tmp_path, base), np.float32([[1, 0.5, 6]])
    wanted = load_policy(checkpoint)(at[0])
    exported, _ = export(checkpoint)
    (tmp_path / "base.onnx").unlink()
    session = onnxruntime.InferenceSession(checkpoint.with_suffix(".onnx"))
    assert exported.inputs == [f"obs: float32({envs}, 3)"]
    np.testing.assert_allclose(session.run(None, {"obs": at})[0][0], wanted, atol=1e-5)
    assert np.abs(wanted - module(torch.from_numpy(at)).detach().numpy()).max() > 0.01
    assert np.isnan(session.run(None, {"obs": at * np.nan})[0]).all()


@pytest.mark.parametrize("axes", [None, {"obs": {0: "n"}, "h_in": {1: "n"}}])
def test_a_frozen_policys_memory_becomes_the_exports(tmp_path, axes):
    base = foreign(tmp_path, Remember(), {"obs": (1, 3), "h_in": (2, 1, 4)}, ["actions", "h_out"], axes)
    _, session = export(corrected(tmp_path, base, action=[SMOOTH]))
    assert {"frozen_h_in", "smoothed_in"} < {port.name for port in session.get_inputs()}


@pytest.mark.parametrize(
    ("inputs", "keys"),
    [
        ({"top": (1, 3, 12, 16), "joints": (1, 3), "gain": (1, 2)}, {"constants": {"gain": [1, -2]}}),
        ({"all": (1, 579)}, {"inputs": {"all": ["joints", "top"]}}),
    ],
)
def test_its_inputs_are_wired_as_when_it_plays_alone(tmp_path, inputs, keys):
    module = Steer(sum(np.prod(shape) for shape in inputs.values()))
    base = foreign(tmp_path, module, inputs, axes={name: {0: "n"} for name in inputs}, pixel_max=1, **keys)
    exported, _ = export(corrected(tmp_path, base, SEEING))
    assert sorted(exported.inputs) == ["obs/joints: float32(N, 3)", "obs/top: uint8(N, 12, 16, 3)"]


def test_the_frozen_policy_may_be_an_export_of_ours(tmp_path):
    env = EnvSpaces(JOINTS, CHUNK, 4)
    export_policy(
        save(tmp_path, env, [STACK, {**PREVIOUS, "reward": True}], [SMOOTH]), tmp_path / "base.onnx"
    )
    _, session = export(corrected(tmp_path, OnnxSpec(type="onnx", path=str(tmp_path / "base.onnx")), env))
    assert {"last_reward", "frozen_smoothed_in"} < {port.name for port in session.get_inputs()}


@pytest.mark.parametrize("observation", [JOINTS, CAMERA, spaces.Dict(top=CAMERA["top"])])
def test_a_frozen_flow_keeps_its_noise_input(tmp_path, observation):
    connectors = ConnectorsSpec(observation=[STACK], action=[{"type": "rescale"}])
    config = PolicyConfig.for_env(
        EnvSpaces(observation, CHUNK, 4), {}, FlowSpec(type="flow", width=16, blocks=1), connectors, True
    )
    start = for_sac(replace(untrained(config, 0), trained=True), SAC, 0, False, False)
    exported, _ = export(trained(start, tmp_path))
    assert "noise: float32(N, 12)" in exported.inputs
    assert "with the frozen flow policy and SAC's correction" in exported.summary(tmp_path)


def test_any_other_frozen_policy_is_refused_with_the_reason(tmp_path):
    refusals = {
        "callable policy, which is Python code": CallableSpec(type="callable", target="math:sin"),
        "takes exactly 4 envs at once": foreign(tmp_path, Steer(), {"obs": (4, 3)}),
    }
    for message, policy in refusals.items():
        with pytest.raises(UsageError, match=message):
            export(corrected(tmp_path, policy))
    assert not (tmp_path / "corrected.onnx").exists()

"""A checkpoint as one ONNX file, from the env's observation to the env's action. Needs no torch.

Its inputs are `obs` or `obs/PATH`, and where needed `last_reward`, `noise` and each `NAME_in`. Its outputs
are `actions` or `actions/PATH`, and each `NAME_out`. Floats are float32, uint8 stays, and other integers are
int64. The metadata holds the spaces, the chunk, and a robot's joints, units and rate, as JSON.
"""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rollwright import __version__
from rollwright.connectors.connector import EnvSpaces, State, state_under
from rollwright.data.context import Context
from rollwright.data.layout import Layout
from rollwright.errors import RollwrightError, UsageError
from rollwright.files import write_whole
from rollwright.policies.adapters.lerobot.spec import LeRobotSpec
from rollwright.policies.adapters.making import make_adapter
from rollwright.policies.adapters.onnx.inputs import EXPORT_MARK
from rollwright.policies.adapters.onnx.spec import OnnxSpec
from rollwright.policies.agent import Agent
from rollwright.policies.config import BaseConfig
from rollwright.policies.correction import CorrectedPolicy
from rollwright.policies.export.connectors import Translation
from rollwright.policies.export.correction import corrected_actions, require_exportable_base
from rollwright.policies.export.flow import flow_network
from rollwright.policies.export.graph import MAX_WEIGHT_BYTES, PRODUCER, Graph
from rollwright.policies.export.mlp import carried, head_actions, mlp_network
from rollwright.policies.networks.flow.player import FlowPolicy
from rollwright.policies.networks.mlp import MlpPolicy
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import NetworkSpec, is_own

_TRIAL_ENVS, _TRIAL_STEPS, _TOLERANCE = 16, 8, 1e-3


@dataclass(frozen=True)
class Exported:
    inputs: list[str]
    outputs: list[str]
    """Each as `name: dtype(shape)`."""
    difference: float
    """The largest between the file's actions and the checkpoint's, on the trial."""
    frozen: str | None
    """The type of the policy that SAC corrects, if the model holds both."""

    def summary(self, path: Path) -> str:
        ports = [f"  in   {port}" for port in self.inputs] + [f"  out  {port}" for port in self.outputs]
        trial = f"On random observations its actions are within {self.difference:.1e} of the checkpoint's."
        both = f", with the frozen {self.frozen} policy and SAC's correction to it" if self.frozen else ""
        return "\n".join([f"Wrote {path}{both}", *ports, trial])


def export_policy(source: Path, path: Path) -> Exported:
    """Write the checkpoint's policy as it is evaluated, once the model was seen to act as it does."""
    _require_replaceable(path)
    checkpoint = Checkpoint.read(source)
    if not checkpoint.trained:  # as a file, nothing would keep it from moving hardware
        raise UsageError(f"the checkpoint {source} was saved before any training")
    config = checkpoint.config
    if config.base:
        require_exportable_base(config.base)
    for entry in [*config.connectors.observation, *config.connectors.action]:
        if entry.type == "custom":
            raise UsageError(
                f"the connector {entry.target!r} is Python code, which can't be exported to ONNX"
            )
    _require_exportable(config.network, state_under("network.actor", checkpoint.state))
    if config.base and isinstance(config.base.network, NetworkSpec):
        _require_exportable(config.base.network, state_under("base.network.actor", checkpoint.state))
    agent, env = checkpoint.agent(), config.env_spaces()
    agent.pipelines.warn_of_idle_clips()
    facts = config.model_dump(
        mode="json", include={"observation_space", "action_space", "chunk", "signature"}
    )
    metadata = {EXPORT_MARK: __version__, **{key: json.dumps(value) for key, value in facts.items()}}
    graph = _build(agent, env, config.base)
    model = graph.model(metadata)
    content = model.SerializeToString()
    difference = _compare(content, agent, env)
    write_whole(path, content)
    frozen = config.base.network.type if config.base else None
    return Exported(graph.describe(model.graph.input), graph.describe(model.graph.output), difference, frozen)


def _require_replaceable(path: Path) -> None:
    if path.suffix != ".onnx" or path.is_dir():
        raise UsageError(f"--out: expected a file whose name ends in .onnx, got {path}")
    if path.is_file():
        with path.open("rb") as file:
            if PRODUCER.encode() not in file.read(32):  # a model begins with its version and its producer
                raise UsageError(
                    f"{path} exists and is no export of Rollwright's; move it, or choose another --out"
                )


def _require_exportable(network: NetworkSpec | LeRobotSpec, actor: State) -> None:
    weights = actor.values()
    if not isinstance(network, NetworkSpec):
        raise UsageError("a SmolVLA is exported as a folder for LeRobot, not to ONNX; name one with --out")
    if is_own(network):
        raise UsageError(
            f"only the built-in networks can be exported, and this {network.type!r} one is yours"
        )
    if network.encoder:
        raise UsageError(f"a pretrained encoder can't be exported, and this policy has {network.encoder}")
    if sum(weight.nbytes for weight in weights) > MAX_WEIGHT_BYTES:
        raise UsageError("the network's weights take more than 2 GB, which one ONNX file can't hold")
    if not all(np.isfinite(weight).all() for weight in weights):
        raise UsageError("the checkpoint's weights hold NaN or infinity")


def _build(agent: Agent, env: EnvSpaces, base: BaseConfig | None) -> Graph:
    graph = Graph()
    layout = Layout(env.observation, "observation")
    observation = layout.unflatten(
        graph.input(f"obs/{path}" if path else "obs", leaf.shape, carried(leaf.dtype))
        for path, leaf in zip(layout.paths, layout.spaces, strict=True)
    )
    translation = Translation(graph, env, observation)
    vector = translation.through(agent.pipelines.observation.pieces, observation)
    policy = agent.policy
    if isinstance(policy, CorrectedPolicy) and base:
        actions = corrected_actions(graph, translation, policy, base, observation, vector)
    elif isinstance(policy, FlowPolicy):
        actions = head_actions(graph, policy.head, flow_network(graph, policy, vector))
    else:
        assert isinstance(policy, MlpPolicy)
        actions = head_actions(graph, policy.head, mlp_network(graph, policy, vector))
    actions = translation.finish(translation.through(agent.pipelines.action.pieces, actions))
    layout = Layout(env.action, "action")
    for path, leaf in zip(layout.paths, layout.flatten(actions), strict=True):
        graph.output(f"actions/{path}" if path else "actions", leaf)
    return graph


def _compare(content: bytes, agent: Agent, env: EnvSpaces) -> float:
    """Play the model and the checkpoint side by side. Return their largest difference, or refuse."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "export.onnx").write_bytes(content)
        exported = make_adapter(
            OnnxSpec(type="onnx", path="export.onnx"), env.observation, env.action, Path(folder)
        )
    inputs, layout = Layout(env.observation, "observation"), Layout(env.action, "action")
    random = np.random.default_rng(0)
    gaps, agrees = np.zeros(_TRIAL_ENVS), np.ones(_TRIAL_ENVS, bool)
    context = Context(np.ones(_TRIAL_ENVS, bool), [None] * _TRIAL_ENVS, [None] * _TRIAL_ENVS)
    for _ in range(_TRIAL_STEPS):  # random observations, in episodes that start at random
        context.observation = inputs.unflatten(_random_rows(leaf, random) for leaf in inputs.spaces)
        theirs = exported.act(context.observation, context)
        _, context.last_action = agent.act(context)
        for got, wanted in zip(layout.flatten(theirs), layout.flatten(context.last_action), strict=True):
            got, wanted = (column.reshape(_TRIAL_ENVS, -1).astype(np.float64) for column in (got, wanted))
            gap = np.abs(got - wanted).max(axis=1)
            gaps = np.maximum(gaps, gap)
            agrees &= gap <= _TOLERANCE * max(1, np.abs(wanted).max())
        context.starts = random.random(_TRIAL_ENVS) < 0.2
        context.last_reward = random.normal(size=_TRIAL_ENVS)
    near_ties = int(any(leaf.dtype.kind != "f" for leaf in layout.spaces))  # rounding can tip a choice
    if (~agrees).sum() > near_ties:
        raise RollwrightError(
            f"the model's actions differ from the checkpoint's by {gaps.max():.3g}; nothing was written"
        )
    return float(gaps.max())


def _random_rows(leaf: Any, random: np.random.Generator) -> np.ndarray:
    if leaf.dtype.kind == "f":  # not `sample`: a bound of 1e38 stands for none
        return np.clip(random.normal(size=(_TRIAL_ENVS, *leaf.shape)), leaf.low, leaf.high).astype(leaf.dtype)
    leaf.seed(int(random.integers(2**31)))
    return np.array([leaf.sample() for _ in range(_TRIAL_ENVS)])

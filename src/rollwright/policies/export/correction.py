"""A frozen policy with its correction as ONNX nodes. It mirrors `CorrectedPolicy.act`."""

from __future__ import annotations

import math
from pathlib import Path

from rollwright.data.trees import Tree
from rollwright.errors import UsageError
from rollwright.policies.adapters.onnx.policy import OnnxPolicy
from rollwright.policies.config import BaseConfig
from rollwright.policies.correction import BaseInput, CorrectedPolicy
from rollwright.policies.export.connectors import Translation
from rollwright.policies.export.embedding import onnx_actions
from rollwright.policies.export.flow import flow_network
from rollwright.policies.export.graph import Graph, Value
from rollwright.policies.export.mlp import head_actions, mlp_network
from rollwright.policies.networks.flow.player import FlowPolicy
from rollwright.policies.networks.mlp import MlpPolicy

_WHY_NOT = {
    "openpi": "runs on a server",
    "callable": "is Python code",
    "sb3": "is played by Stable-Baselines3",
    "lerobot": "is played by LeRobot",
}


def require_exportable_base(base: BaseConfig) -> None:
    """Before the frozen policy is loaded, or its server called."""
    if why := _WHY_NOT.get(base.network.type):
        raise UsageError(
            f"this is a correction to a frozen {base.network.type} policy, which {why}, so the two can't be "
            "one ONNX file; play the checkpoint with load_policy"
        )


def corrected_actions(
    graph: Graph,
    translation: Translation,
    policy: CorrectedPolicy,
    base: BaseConfig,
    observation: Tree,
    inputs: Tree,
) -> Tree:
    """`observation` is the env's, and `inputs` are what the correction's connectors make of it."""
    frozen, correction = _frozen_actions(graph, translation, policy, base, observation), policy.correction
    assert isinstance(correction, MlpPolicy)
    translation.watch(frozen)
    outputs = mlp_network(graph, correction, _with_base(graph, policy.base_input, inputs, frozen))
    corrected = graph.op("Add", frozen, head_actions(graph, correction.head, outputs))
    low, high = policy.base_input.bounds
    corrected = graph.op("Max", corrected, graph.op("Min", frozen, low))
    return head_actions(graph, policy.head, graph.op("Min", corrected, graph.op("Max", frozen, high)))


def _frozen_actions(
    graph: Graph, translation: Translation, policy: CorrectedPolicy, base: BaseConfig, observation: Tree
) -> Value:
    """Flat."""
    pipelines, frozen = policy.base.pipelines, policy.base.policy
    inputs = translation.through(pipelines.observation.pieces, observation)
    if isinstance(frozen, FlowPolicy):
        leaves = frozen.head.layout.flatten(
            head_actions(graph, frozen.head, flow_network(graph, frozen, inputs))
        )
        return graph.join([graph.reshape(leaf, [math.prod(leaf.shape)]) for leaf in leaves])
    assert isinstance(frozen, OnnxPolicy) and base.network.type == "onnx"
    return graph.join(onnx_actions(graph, frozen, Path(base.network.path), pipelines.inputs, inputs))


def _with_base(graph: Graph, scale: BaseInput, inputs: Tree, frozen: Value) -> Tree:
    if isinstance(inputs, dict):
        return {**inputs, "vector": _with_base(graph, scale, inputs["vector"], frozen)}
    scaled = graph.op("Div", graph.op("Sub", frozen, scale.centre), scale.half)
    return graph.join([inputs, scaled] if inputs else [scaled])

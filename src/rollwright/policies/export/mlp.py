"""The built-in network, and the head that turns any network's outputs into actions, as ONNX nodes."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces

from rollwright.data.trees import Tree
from rollwright.policies.export.graph import Graph, Value
from rollwright.policies.export.memory import memory_step
from rollwright.policies.export.pictures import as_planes, convolved
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import Layers, MlpPolicy


def carried(dtype: np.dtype) -> type:
    """Runtimes have all their operators only for a few dtypes."""
    return np.float32 if dtype.kind == "f" else np.uint8 if dtype == np.uint8 else np.int64


def mlp_network(graph: Graph, policy: MlpPolicy, x: Tree) -> Value:
    if policy.encoders:
        features = [_encoder(graph, encoder, x[camera]) for camera, encoder in policy.encoders.items()]
        x = graph.join([x["vector"], *features] if x["vector"] else features)
    if policy.memory:
        x = memory_step(graph, policy.memory, x)
    for depth, (weight, bias) in enumerate(policy.layers):
        if depth:
            x = graph.op(policy.activation.capitalize(), x)
        x = graph.op("Gemm", x, weight, bias, shape=bias.shape)
    return x


def _encoder(graph: Graph, layers: Layers, pictures: Value) -> Value:
    x = convolved(graph, layers[:-1], graph.op("Div", as_planes(graph, pictures), np.float32(255)))
    weight, bias = layers[-1]
    x = graph.op("Gemm", graph.reshape(x, weight.shape[:1]), weight, bias, shape=bias.shape)
    return graph.op("Relu", x)


def head_actions(graph: Graph, head: ActionHead, outputs: Value) -> Tree:
    edges = (head.continuous + np.cumsum([0, *head.sizes])).tolist()  # of each group of logits
    leaves = []
    for leaf, columns in zip(head.layout.spaces, head.columns, strict=True):
        if isinstance(leaf, spaces.Box):
            values = graph.reshape(graph.slice(outputs, columns.start, columns.stop), leaf.shape)
            values = graph.clamp(
                values if leaf.dtype.kind == "f" else graph.op("Round", values), leaf.low, leaf.high
            )
        else:
            groups = [
                graph.slice(outputs, edges[g], edges[g + 1]) for g in range(columns.start, columns.stop)
            ]
            best = [graph.op("ArgMax", logits, shape=(1,), dtype=np.int64, axis=1) for logits in groups]
            values = graph.reshape(graph.join(best), leaf.shape)
            if np.any(getattr(leaf, "start", 0)):
                values = graph.op("Add", values, np.asarray(leaf.start, np.int64))
        leaves.append(graph.cast(values, carried(leaf.dtype)))
    return head.layout.unflatten(leaves)

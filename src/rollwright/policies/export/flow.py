"""The built-in flow network as ONNX nodes, with its Euler steps unrolled. It mirrors the numpy player."""

from __future__ import annotations

import functools

import numpy as np

from rollwright.data.trees import Tree
from rollwright.policies.adapters.onnx.inputs import NOISE
from rollwright.policies.export.graph import Graph, Value
from rollwright.policies.export.pictures import as_planes, convolved
from rollwright.policies.networks.flow.keypoints import cell_positions
from rollwright.policies.networks.flow.player import NORM_EPSILON, FlowPolicy
from rollwright.policies.networks.mlp import Layers


def flow_network(graph: Graph, policy: FlowPolicy, inputs: Tree) -> Value:
    def dense(x: Value, layer: tuple[np.ndarray, np.ndarray]) -> Value:
        return graph.op("Gemm", x, *layer, shape=layer[1].shape)

    if policy.encoders:
        found = [_keypoints(graph, layers, inputs[camera]) for camera, layers in policy.encoders.items()]
        inputs = graph.join([inputs["vector"], *found] if inputs["vector"] else found)
    features, x = dense(inputs, policy.observation), graph.input(NOISE, policy.mean.shape, np.float32)
    ones = np.ones(features.shape, np.float32)
    normalization = functools.partial(graph.op, "LayerNormalization", epsilon=NORM_EPSILON)
    for time in policy.times:
        hidden = graph.op("Add", graph.op("Add", features, time), dense(x, policy.action))
        for first, second in policy.blocks:
            inner = dense(normalization(hidden, ones), first)
            hidden = graph.op(
                "Add", hidden, dense(graph.op("Mul", inner, graph.op("Sigmoid", inner)), second)
            )
        velocity = dense(normalization(hidden, ones), policy.output)
        x = graph.op("Sub", x, graph.op("Div", velocity, np.float32(len(policy.times))))
    return graph.op("Add", graph.op("Mul", x, policy.scale), policy.mean)


def _keypoints(graph: Graph, layers: Layers, pictures: Value) -> Value:
    x = graph.op("Sub", graph.op("Div", as_planes(graph, pictures), np.float32(64)), np.float32(2))
    x, weight = convolved(graph, layers[:-1], x), layers[-1][0]
    positions = cell_positions(*x.shape[1:])
    maps = graph.op("Conv", x, weight, shape=(len(weight), *x.shape[1:]))
    shares = graph.op("Softmax", graph.reshape(maps, (len(weight), len(positions))))
    return graph.reshape(graph.op("MatMul", shares, positions, shape=(len(weight), 2)), (2 * len(weight),))

"""What both built-in networks do with a camera, as ONNX nodes."""

from __future__ import annotations

import math

import numpy as np

from rollwright.policies.export.graph import Graph, Value
from rollwright.policies.networks.encoder import convolved_size, stride_and_padding
from rollwright.policies.networks.mlp import Layers


def as_planes(graph: Graph, pictures: Value) -> Value:
    """(..., H, W, C) as float32 (planes, H, W)."""
    *frames, height, width, channels = pictures.shape
    last = len(pictures.shape)  # the axis of the channels, with that of the envs in front
    order = [*range(last - 2), last, last - 2, last - 1]
    x = graph.cast(pictures, np.float32)
    x = graph.op("Transpose", x, shape=(*frames, channels, height, width), perm=order)
    return graph.reshape(x, (math.prod(frames) * channels, height, width))


def convolved(graph: Graph, layers: Layers, x: Value) -> Value:
    for weight, bias in layers:
        stride, padding = stride_and_padding(weight.shape[-1])
        shape = (len(bias), *(convolved_size(side, weight.shape[-1]) for side in x.shape[1:]))
        x = graph.op("Conv", x, weight, bias, shape=shape, strides=[stride] * 2, pads=[padding] * 4)
        x = graph.op("Relu", x)
    return x

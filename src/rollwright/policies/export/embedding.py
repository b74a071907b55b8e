"""A frozen ONNX policy inside a larger graph, fed as `OnnxPolicy` feeds it."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import Layout
from rollwright.data.trees import Tree
from rollwright.errors import UsageError
from rollwright.imports import require
from rollwright.policies.adapters.onnx.inputs import FROZEN, LAST_REWARD, NOISE, Feed
from rollwright.policies.adapters.onnx.policy import OnnxPolicy
from rollwright.policies.export.graph import MAX_WEIGHT_BYTES, OPSET, Graph, Value


def onnx_actions(
    graph: Graph, policy: OnnxPolicy, path: Path, space: spaces.Space, inputs: Tree
) -> list[Value]:
    """Each leaf of the action, flat. `inputs` are of the `space` that the policy was made for."""
    wiring, layout = policy.wiring(), Layout(space, "observation")
    if wiring.batch not in (None, 1):
        raise UsageError(
            f"{path.name} takes exactly {wiring.batch} envs at once, so it can't be part of an export; "
            "export it for one env, or for any number"
        )
    graph.batch = wiring.batch
    leaves = dict(zip(layout.paths, layout.flatten(inputs), strict=True))
    blanks = dict(zip(layout.paths, layout.blank_leaves(1), strict=True))
    columns = {
        feed.port.name: _column(graph, feed, leaves, blanks, wiring.inputs.scaled)
        for feed in wiring.inputs.feeds
    }
    if wiring.inputs.reads_noise:
        columns[NOISE] = graph.input(NOISE, wiring.noise_shape, np.float32)
    if wiring.inputs.reads_reward:
        columns[LAST_REWARD] = graph.input(LAST_REWARD, (), np.float32)
    recalled = {
        name: graph.recall(FROZEN + _stem(name, place), blank.shape, blank.dtype)
        for place, (name, blank) in enumerate(wiring.blank.items())
    }
    fed = {name: _to_axis(graph, x, wiring.axes.get(name, 0)) for name, x in (columns | recalled).items()}
    outputs = graph.embed(_load(path), fed, FROZEN)
    for name, value in recalled.items():
        following = Value(outputs[wiring.next[name]], value.shape, value.dtype)
        graph.remember(value, _from_axis(graph, following, wiring.axes[name]))
    return [_rows(graph, Value(outputs[name], sample.shape, sample.dtype)) for name, sample in wiring.actions]


def _load(path: Path) -> Any:
    model = require("onnx", "onnx").load(path)
    if model.ByteSize() > MAX_WEIGHT_BYTES:
        raise UsageError(f"{path.name} takes more than 2 GB, which one ONNX file can't hold")
    model = require("onnx.inliner", "onnx").inline_local_functions(model)
    if all(opset.version >= OPSET for opset in model.opset_import if opset.domain in ("", "ai.onnx")):
        return model
    try:
        return require("onnx.version_converter", "onnx").convert_version(model, OPSET)
    except Exception as error:  # its exception classes share no base
        raise UsageError(
            f"{path.name} can't be brought to opset {OPSET}, so it can't be part of an export: {error!s:.300}"
        ) from None


def _stem(name: str, place: int) -> str:
    """A recurrent pair is known by its endings `_in` and `_out`, so the stem must hold neither word."""
    stem = name.removesuffix("_in")
    return stem if stem.isidentifier() and "in" not in stem.split("_") else f"state_{place}"


def _column(
    graph: Graph,
    feed: Feed,
    leaves: dict[str, Value],
    blanks: dict[str, np.ndarray],
    scaled: set[tuple[str, str]],
) -> Value:
    row, dtype = feed.column(blanks), feed.port.dtype
    if not feed.leaves:
        return graph.repeated(row, like=next(iter(leaves.values())))
    parts = []
    for path in feed.leaves:
        part = graph.cast(leaves[path], dtype)
        parts.append(graph.op("Div", part, dtype.type(255)) if (feed.port.name, path) in scaled else part)
    if feed.channels_first:
        last = len(row.shape) - 1
        order = [*range(last - 2), last, last - 2, last - 1]
        return graph.op("Transpose", parts[0], shape=row.shape[1:], perm=order)
    if len(parts) > 1:
        parts = [graph.join([graph.reshape(part, [math.prod(part.shape)]) for part in parts])]
    return graph.reshape(parts[0], row.shape[1:])


def _to_axis(graph: Graph, value: Value, axis: int | None) -> Value:
    """With the envs along this axis; None for a model of one env that has no such axis."""
    if axis is None:
        return graph.op("Squeeze", value, np.zeros(1, np.int64))
    return graph.op("Transpose", value, perm=_moved(value, 0, axis)) if axis else value


def _from_axis(graph: Graph, value: Value, axis: int | None) -> Value:
    if axis is None:
        return graph.op("Unsqueeze", value, np.zeros(1, np.int64))
    return graph.op("Transpose", value, perm=_moved(value, axis, 0)) if axis else value


def _moved(value: Value, source: int, target: int) -> list[int]:
    order = list(range(len(value.shape) + 1))
    order.insert(target, order.pop(source))
    return order


def _rows(graph: Graph, value: Value) -> Value:
    """Flat, in float32. A model of one env may give no axis of envs."""
    size = math.prod(value.shape)
    return graph.cast(graph.op("Reshape", value, np.array([-1, size], np.int64), shape=[size]), np.float32)

"""The built-in connectors as ONNX nodes. Each method mirrors the connector of its name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rollwright.connectors.actions import BoxConnector, Clip, DeltaToAbsolute, Rescale
from rollwright.connectors.connector import Connector, EnvSpaces
from rollwright.connectors.encoder_input import EncoderInput
from rollwright.connectors.history import FrameStack, Previous
from rollwright.connectors.normalize import Normalize
from rollwright.connectors.resize import Resize
from rollwright.connectors.smooth import Smooth
from rollwright.connectors.structure import Flatten, Select
from rollwright.data.trees import Tree, leaf_at, map_tree
from rollwright.errors import UsageError
from rollwright.policies.adapters.onnx.inputs import LAST_REWARD
from rollwright.policies.export.graph import Graph, Value


class Translation:
    """Passes trees of graph values through connected pieces, as the loop passes trees of arrays."""

    def __init__(self, graph: Graph, env: EnvSpaces, observation: Tree) -> None:
        self._graph, self._env, self._observation = graph, env, observation
        self._previous_action: Value | None = None
        self._action_vector = Flatten()
        self._action_width = math.prod(self._action_vector.connect(env.action, env).shape or ())
        self._vectors: list[Value] = []

    def through(self, pieces: list[Connector], data: Tree) -> Tree:
        methods: dict[type, Callable[[Any, Tree], Tree]] = {
            Flatten: self._flatten,
            Select: Select.select,
            Normalize: self._normalize,
            FrameStack: self._frame_stack,
            Previous: self._previous,
            Resize: self._resize,
            EncoderInput: self._encoder_input,
            Clip: self._each_box(lambda piece, actions, low, high: self._graph.clamp(actions, low, high)),
            Rescale: self._each_box(self._rescale),
            DeltaToAbsolute: self._each_box(self._delta_to_absolute),
            Smooth: self._each_box(self._smooth),
        }
        for piece in pieces:
            if type(piece) not in methods:
                raise UsageError(f"the connector {type(piece).__name__} can't be exported to ONNX")
            data = methods[type(piece)](piece, data)
        return data

    def watch(self, vector: Value) -> None:
        """A NaN or an infinity in it is to make the actions NaN."""
        self._vectors.append(vector)

    def finish(self, actions: Tree) -> Tree:
        """Take the env's actions, and return the graph's."""
        graph = self._graph
        if self._previous_action is not None:
            graph.remember(self._previous_action, self._vector(self._action_vector, actions))
        if not self._vectors:
            return actions
        # A graph can't raise, and ReLU or a clamp may turn a NaN into a plausible number. x - x is 0 or NaN.
        vector = graph.join(self._vectors)
        fault = graph.op("ReduceSum", graph.op("Sub", vector, vector), np.array([1], np.int64), shape=(1,))

        def spoiled(leaf: Value) -> Value:
            return graph.op("Add", leaf, graph.reshape(fault, [1] * len(leaf.shape)))

        return map_tree(lambda leaf: spoiled(leaf) if leaf.dtype.kind == "f" else leaf, actions)

    def _flatten(self, piece: Flatten, data: Tree) -> Tree:
        """With nothing but cameras, the vector is None."""
        vector = self._vector(piece, data) if piece.parts else None
        self._vectors += [vector] if vector else []
        return piece.with_cameras(vector, piece.layout.flatten(data))

    def _vector(self, piece: Flatten, data: Tree) -> Value:
        graph, leaves, columns = self._graph, piece.layout.flatten(data), []
        for index, hot in piece.parts:
            flat = graph.reshape(leaves[index], [math.prod(leaves[index].shape)])
            if hot is not None:
                watched, values = (part.astype(np.int64) for part in hot)
                flat = graph.op("Gather", graph.cast(flat, np.int64), watched, shape=watched.shape, axis=1)
                flat = graph.op("Equal", flat, values, dtype=bool)
            columns.append(graph.cast(flat, np.float32))
        return graph.join(columns)

    def _normalize(self, piece: Normalize, data: Tree) -> Tree:
        graph, leaves = self._graph, piece.layout.flatten(data)
        for index, running in piece.scales.items():
            if leaves[index] is None:
                continue
            scaled = graph.op("Mul", graph.op("Sub", leaves[index], running.shift), running.factor)
            leaves[index] = graph.clamp(scaled, -piece.limit, piece.limit)
        return piece.layout.unflatten(leaves)

    def _frame_stack(self, piece: FrameStack, data: Tree) -> Tree:
        graph = self._graph

        def stacked(leaf: Value) -> Value:
            newest = graph.reshape(leaf, (1, *leaf.shape))
            if piece.frames == 1:
                return newest
            earlier = graph.recall("frames", (piece.frames - 1, *leaf.shape), leaf.dtype)
            stack = graph.join([graph.unless_starting(earlier, newest), newest])
            graph.remember(earlier, graph.slice(stack, 1, piece.frames))
            return stack

        return map_tree(stacked, data)

    def _previous(self, piece: Previous, data: Tree) -> Tree:
        graph = self._graph
        parts = dict(data) if isinstance(data, dict) else {"observation": data}
        if piece.action:
            if self._previous_action is None:
                self._previous_action = graph.recall("previous_action", (self._action_width,), np.float32)
            parts["previous_action"] = self._previous_action
        if piece.reward:
            reward = graph.unless_starting(graph.input(LAST_REWARD, (), np.float32), np.zeros((), np.float32))
            parts["previous_reward"] = graph.reshape(reward, (1,))
        return parts

    def _resize(self, piece: Resize, data: Tree) -> Tree:
        graph, leaves = self._graph, piece.layout.flatten(data)
        for index, (rows, columns) in piece.weights.items():
            *frames, height, width, channels = piece.pictures[index].shape_with_channels
            pixels = graph.reshape(graph.cast(leaves[index], np.float32), (*frames, height, width * channels))
            pixels = graph.op("MatMul", rows, pixels, shape=(*frames, len(rows), width * channels))
            pixels = graph.reshape(pixels, (*frames, len(rows), width, channels))
            pixels = graph.op("MatMul", columns, pixels, shape=(*frames, len(rows), len(columns), channels))
            pixels = graph.cast(
                graph.op("Floor", graph.op("Add", pixels, np.float32(0.5))), leaves[index].dtype
            )
            leaves[index] = graph.reshape(pixels, pixels.shape[: len(leaves[index].shape)])
        return piece.layout.unflatten(leaves)

    def _encoder_input(self, piece: EncoderInput, data: Tree) -> Tree:
        graph, leaves = self._graph, piece.layout.flatten(data)
        for index, picture in piece.pictures.items():
            pixels = graph.reshape(graph.cast(leaves[index], np.float32), picture.shape_with_channels)
            leaves[index] = graph.op("Mul", pixels, np.float32(255 / picture.white))
        return piece.layout.unflatten(leaves)

    def _each_box(self, change: Callable[[Any, Value, Any, Any], Value]) -> Callable[[Any, Tree], Tree]:
        def changed(piece: BoxConnector, data: Tree) -> Tree:
            leaves = piece.layout.flatten(data)
            for index, (low, high) in piece.bounds.items():
                leaves[index] = change(piece, leaves[index], low, high)
            return piece.layout.unflatten(leaves)

        return changed

    def _rescale(self, piece: Rescale, actions: Value, low: np.ndarray, high: np.ndarray) -> Value:
        graph = self._graph
        above = graph.op(
            "Mul", graph.op("Add", actions, np.float32(1)), np.asarray((high - low) / 2, np.float32)
        )
        return graph.clamp(graph.op("Add", above, low.astype(np.float32)), low, high)

    def _delta_to_absolute(self, piece: DeltaToAbsolute, actions: Value, low: Any, high: Any) -> Value:
        graph = self._graph
        position = graph.cast(leaf_at(self._observation, piece.position), np.float32)
        self._vectors.append(graph.reshape(position, [math.prod(position.shape)]))
        moves = graph.op("Mul", graph.clamp(actions, -1, 1), piece.scale)
        if piece.chunked:
            position = graph.reshape(position, (1, *position.shape))
            moves = graph.op("CumSum", moves, np.int64(1)) if piece.cumulative else moves
        return graph.clamp(graph.op("Add", moves, position), low, high)

    def _smooth(self, piece: Smooth, actions: Value, low: Any, high: Any) -> Value:
        graph = self._graph
        ticks = (
            [graph.slice(actions, t, t + 1) for t in range(actions.shape[0])] if piece.chunked else [actions]
        )
        recalled = graph.recall("smoothed", ticks[0].shape, np.float32)
        last = graph.unless_starting(recalled, ticks[0])
        for tick, target in enumerate(ticks):
            move = graph.op("Mul", graph.op("Sub", target, last), np.float32(piece.alpha))
            last = ticks[tick] = graph.op("Add", last, move)
        graph.remember(recalled, last)
        return graph.join(ticks) if piece.chunked else last

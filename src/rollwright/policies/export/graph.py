"""A small builder of ONNX graphs in which every value has a first axis of N envs."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollwright import __version__
from rollwright.imports import require
from rollwright.policies.adapters.onnx.model import Port

PRODUCER = "rollwright"
MAX_WEIGHT_BYTES = 2_000_000_000  # one protobuf message holds 2 GiB
OPSET, _IR_VERSION = 17, 8  # old enough for the runtimes on robots


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]
    """Of one env's row."""
    dtype: np.dtype


class Graph:
    def __init__(self) -> None:
        self._onnx = require("onnx", "onnx")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._shared: dict[int, tuple[Any, str]] = {}  # by id; an array is held, so that its id stays its own
        self._inputs: dict[str, Value] = {}
        self._outputs: list[Value] = []
        self._next: dict[str, Value] = {}  # by recurrent input
        self._embedded: list[str] = []  # all kept, since a subgraph may use a value that no node names
        self._opsets, self._ir_version = {"": OPSET}, _IR_VERSION
        self.batch: int | None = None
        """The one number of envs that it takes, if it doesn't take any."""

    def input(self, name: str, shape: Sequence[int], dtype: Any) -> Value:
        return self._inputs.setdefault(name, Value(name, tuple(shape), np.dtype(dtype)))

    def output(self, name: str, value: Value) -> None:
        self._outputs.append(self._named(name, value))

    def recall(self, name: str, shape: Sequence[int], dtype: Any) -> Value:
        """A new recurrent input: what `remember` got one step before, or zeros at an episode's start."""
        taken = sum(other.startswith(f"{name}_") for other in self._inputs)
        return self.input(f"{name}_{taken}_in" if taken else f"{name}_in", shape, dtype)

    def remember(self, recalled: Value, value: Value) -> None:
        self._next[recalled.name] = self._named(recalled.name.removesuffix("_in") + "_out", value)

    def unless_starting(self, value: Value, at_start: Value | np.ndarray) -> Value:
        """`value`, but `at_start` on an episode's first step."""
        started = self.reshape(self._started, [1] * len(value.shape))
        return self.op("Where", started, value, at_start, shape=value.shape, dtype=value.dtype)

    @functools.cached_property
    def _started(self) -> Value:
        started = self.recall("started", (), np.float32)
        self.remember(started, self.op("Max", started, np.float32(1)))
        return self.cast(started, bool)

    def op(
        self, kind: str, *operands: Any, shape: Sequence[int] | None = None, dtype: Any = None, **options: Any
    ) -> Value:
        """Add a node. Arrays among the operands are constants. By default it is like its first value."""
        first = next(operand for operand in operands if isinstance(operand, Value))
        name = f"{kind.lower()}.{len(self._nodes)}"
        self._nodes.append(
            self._onnx.helper.make_node(kind, list(map(self._name_of, operands)), [name], **options)
        )
        shape = first.shape if shape is None else tuple(shape)
        return Value(name, shape, first.dtype if dtype is None else np.dtype(dtype))

    def cast(self, value: Value, dtype: Any) -> Value:
        return value if value.dtype == dtype else self.op("Cast", value, dtype=dtype, to=self._type_of(dtype))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if value.shape == tuple(shape):
            return value
        return self.op("Reshape", value, np.array([0, *shape], np.int64), shape=shape)  # 0 keeps N

    def slice(self, value: Value, start: int, stop: int) -> Value:
        """`value[:, start:stop]`."""
        if (start, stop) == (0, value.shape[0]):
            return value
        bounds = [np.array([at], np.int64) for at in (start, stop, 1)]
        return self.op("Slice", value, *bounds, shape=(stop - start, *value.shape[1:]))

    def join(self, values: Sequence[Value]) -> Value:
        """Concatenate along axis 1."""
        shape = (sum(value.shape[0] for value in values), *values[0].shape[1:])
        return values[0] if len(values) == 1 else self.op("Concat", *values, shape=shape, axis=1)

    def clamp(self, value: Value, low: Any, high: Any) -> Value:
        raised = self.op("Max", value, np.asarray(low, value.dtype))
        return self.op("Min", raised, np.asarray(high, value.dtype))

    def repeated(self, row: np.ndarray, like: Value) -> Value:
        """A constant (1, ...) for each of the envs that `like` has."""
        count = self.op("Shape", like, end=1)
        sizes = self.op("Concat", count, np.array(row.shape[1:], np.int64), axis=0)
        return self.op("Expand", row, sizes, shape=row.shape[1:], dtype=row.dtype)

    def embed(self, model: Any, inputs: Mapping[str, Value], prefix: str) -> dict[str, str]:
        """Add a model of at least our opset, fed by its inputs' names. Returns its outputs' new names."""
        prefix += "/"  # as none of our own names has it
        inner = require("onnx.compose", "onnx").add_prefix(model, prefix).graph
        feeds = [
            self._onnx.helper.make_node("Identity", [value.name], [prefix + name])
            for name, value in inputs.items()
        ]
        self._nodes += [*feeds, *inner.node]
        self._constants += inner.initializer
        self._embedded += [node.output[0] for node in (*feeds, *inner.node)]
        self._embedded += [constant.name for constant in inner.initializer]
        self._opsets |= {opset.domain: opset.version for opset in model.opset_import}
        self._ir_version = max(self._ir_version, model.ir_version)
        return {port.name: prefix + port.name for port in model.graph.output}

    def model(self, metadata: dict[str, str]) -> Any:
        """The ONNX model, without the inputs, state and nodes that no action depends on."""
        makers = {node.output[0]: node for node in self._nodes}
        needed, waiting = set(), [*(value.name for value in self._outputs), *self._embedded]
        while waiting:
            if (name := waiting.pop()) not in needed:
                needed.add(name)
                waiting += makers[name].input if name in makers else []
                waiting += [self._next[name].name] if name in self._next else []
        helper = self._onnx.helper

        def declared(values: Sequence[Value]) -> list[Any]:
            kept = [value for value in values if value.name in needed]
            return [
                helper.make_tensor_value_info(
                    v.name, self._type_of(v.dtype), [self.batch or "N", *map(int, v.shape)]
                )
                for v in kept
            ]

        graph = helper.make_graph(
            [node for node in self._nodes if node.output[0] in needed],
            "policy",
            declared(list(self._inputs.values())),
            declared([*self._outputs, *self._next.values()]),
            [constant for constant in self._constants if constant.name in needed],
        )
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*opset) for opset in self._opsets.items()],
            ir_version=self._ir_version,
            producer_name=PRODUCER,
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        self._onnx.checker.check_model(model, full_check=True)
        return model

    def describe(self, declared: Sequence[Any]) -> list[str]:
        """A model's inputs or outputs, each as `name: dtype(shape)`."""
        values = {v.name: v for v in [*self._inputs.values(), *self._outputs, *self._next.values()]}
        found = [values[port.name] for port in declared]
        return [str(Port(value.name, value.dtype, (self.batch, *value.shape))) for value in found]

    def _named(self, name: str, value: Value) -> Value:
        self._nodes.append(self._onnx.helper.make_node("Identity", [value.name], [name]))
        return Value(name, value.shape, value.dtype)

    def _name_of(self, operand: Any) -> str:
        if isinstance(operand, Value):
            return operand.name
        if id(operand) not in self._shared:  # an unrolled loop uses the same weights at each step
            name = f"constant.{len(self._constants)}"
            self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(operand), name))
            self._shared[id(operand)] = operand, name
        return self._shared[id(operand)][1]

    def _type_of(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

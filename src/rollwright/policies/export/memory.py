"""The built-in network's LSTM or GRU as ONNX nodes. It mirrors policies/networks/memory.py."""

from __future__ import annotations

import numpy as np

from rollwright.policies.export.graph import Graph, Value
from rollwright.policies.networks.memory import STATE_PARTS, Memory


def memory_step(graph: Graph, memory: Memory, inputs: Value) -> Value:
    """The cell's output. Its state comes as `memory_in`, and leaves as `memory_out`."""
    op, size = graph.op, memory.size

    def parts(value: Value) -> list[Value]:
        return [graph.slice(value, start, start + size) for start in range(0, value.shape[0], size)]

    state = graph.recall("memory", (STATE_PARTS[memory.kind] * size,), np.float32)
    before = parts(state)
    new = op("Gemm", inputs, *memory.of_inputs, shape=memory.of_inputs[1].shape)
    old = op("Gemm", before[0], *memory.of_state, shape=new.shape)
    gates = parts(op("Add", new, old))
    if memory.kind == "lstm":
        admit, forget, emit = (op("Sigmoid", gates[index]) for index in (0, 1, 3))
        cell = op("Add", op("Mul", forget, before[1]), op("Mul", admit, op("Tanh", gates[2])))
        after = [op("Mul", emit, op("Tanh", cell)), cell]
    else:
        reset, keep = (op("Sigmoid", gate) for gate in gates[:2])
        candidate = op("Tanh", op("Add", parts(new)[2], op("Mul", reset, parts(old)[2])))
        after = [op("Add", candidate, op("Mul", keep, op("Sub", state, candidate)))]
    graph.remember(state, graph.join(after))
    return after[0]

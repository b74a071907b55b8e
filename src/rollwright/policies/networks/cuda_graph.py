"""Replaying a function of tensors as a CUDA graph: one launch in place of hundreds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from rollwright.data.trees import Tree, map_tree, named_leaves
from rollwright.errors import RollwrightError

WARM_UP_CALLS = 3  # libraries choose kernels and allocate workspaces at first, which a capture forbids
MAX_GRAPHS = 4  # each keeps its own memory; further shapes run eagerly


class Graphed:
    """Calls `function(tree)` eagerly at first, and then replays it, with one graph for each set of shapes.

    A graph repeats the kernels that it saw. So whatever else varies between calls must lie in tensors that
    are changed in place, and the function must neither read a value nor branch on one.
    """

    def __init__(self, function: Callable[[Tree], Any], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._calls: Counter[Any] = Counter()
        self._graphs: dict[Any, tuple[Any, Tree, Any]] = {}

    def __call__(self, inputs: Tree) -> Any:
        shapes = tuple(leaf.shape for _, leaf in named_leaves(inputs))
        if shapes not in self._graphs:
            if len(self._graphs) == MAX_GRAPHS:
                return self._function(inputs)
            self._calls[shapes] += 1
            if self._calls[shapes] <= WARM_UP_CALLS:
                return self._warm_up(inputs)
            self._graphs[shapes] = self._capture(inputs)
        graph, fixed_inputs, output = self._graphs[shapes]
        map_tree(torch.Tensor.copy_, fixed_inputs, inputs)
        graph.replay()
        return None if output is None else output.clone()

    def _warm_up(self, inputs: Tree) -> Any:
        """Real work, on the stream that will capture."""
        current = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            output = self._function(inputs)
        current.wait_stream(self._stream)
        return None if output is None else output.clone()

    def _capture(self, inputs: Tree) -> tuple[Any, Tree, Any]:
        """Records the kernels and runs none."""
        graph, fixed_inputs = torch.cuda.CUDAGraph(), map_tree(torch.clone, inputs)
        faults: list[Exception] = []
        try:
            # Ending a broken capture raises too. That hides the first error, and skips torch's own return
            # to the stream before. thread_local: a simulator's own threads go on using CUDA meanwhile.
            with (
                torch.cuda.stream(self._stream),
                torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                try:
                    output = self._function(fixed_inputs)
                except Exception as error:
                    faults.append(error)
                    raise
        except RuntimeError as error:
            first = (*faults, error)[0]
            raise RollwrightError(
                f"the network can't be captured as a CUDA graph; turn off train.cuda_graph: {first!s:.300}"
            ) from first
        return graph, fixed_inputs, output

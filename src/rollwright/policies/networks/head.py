"""What a network's outputs mean in an action space."""

from __future__ import annotations

from copy import copy as shallow_copy
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.data.arrays import cast, clamp, copy, to_device
from rollwright.data.layout import Layout
from rollwright.data.trees import Array, Tree

_IMPOSSIBLE = -1e9  # the logit of a padded choice; finite, so that 0 * log(0) stays 0


class ActionHead:
    """Outputs are (B, width): a mean for each of the `continuous` Box entries, then logits.

    Each Discrete, each entry of a MultiDiscrete and each bit of a MultiBinary is one group of logits,
    of the size in `sizes`. Leaves come in the order of their sorted keys.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.layout = Layout(space, "action")
        self.continuous = 0
        self.sizes: list[int] = []
        self.columns: list[slice] = []  # for each leaf: its means, or its groups
        self._constants: list[Any] = []  # for each leaf: its bounds, or its first choice
        for leaf in self.layout.spaces:
            count = int(np.prod(leaf.shape))
            if isinstance(leaf, spaces.Box):
                self.columns.append(slice(self.continuous, self.continuous + count))
                exact = np.float64 if leaf.dtype == np.float64 else np.float32  # float32's 0.1 is above 0.1
                self._constants.append((leaf.low.astype(exact), leaf.high.astype(exact)))
                self.continuous += count
            else:
                self.columns.append(slice(len(self.sizes), len(self.sizes) + count))
                self._constants.append((np.asarray(leaf.start),) if np.any(getattr(leaf, "start", 0)) else ())
                self.sizes += _group_sizes(leaf)
        self.width = self.continuous + sum(self.sizes)
        self._plan = [  # worked out once, as `actions` runs at every step
            (
                isinstance(leaf, spaces.Box),
                (slice(None), columns if leaf.shape else columns.start),
                leaf.shape if len(leaf.shape) > 1 else None,
                leaf.dtype,
            )
            for leaf, columns in zip(self.layout.spaces, self.columns, strict=True)
        ]
        self._one_choice = isinstance(space, spaces.Discrete) and space.start == 0 and space.dtype == np.int64
        self._one_vector = isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype.kind == "f"
        self._widest = max(self.sizes, default=0)
        self.real = np.arange(self._widest) < np.array(self.sizes, int)[:, None]
        """(groups, widest): which entries of the padded logits are choices."""
        self._padding: tuple[Array, Array] | None = None
        if not self.real.all():
            source = np.where(self.real, self.real.cumsum().reshape(self.real.shape) - 1, 0)
            self._padding = source, np.where(self.real, 0, _IMPOSSIBLE).astype(np.float32)

    def move_to(self, reference: Array) -> None:
        """Keep the constants on the device of the outputs that will come."""
        self._constants = [tuple(to_device(c, reference) for c in constants) for constants in self._constants]
        if self._padding:
            self._padding = to_device(self._padding[0], reference), to_device(self._padding[1], reference)

    def for_rows(self, count: int) -> ActionHead:
        """A head for numpy batches of just this size. On few rows, broadcasting costs more than clipping."""
        head = shallow_copy(self)
        head._constants = [tuple(np.repeat(c[None], count, 0) for c in leaf) for leaf in self._constants]
        return head

    def rows(self, chunk: int) -> np.ndarray:
        """For each continuous output, its row in a chunk of that many."""
        sizes = [leaf.low.size for leaf in self.layout.spaces if isinstance(leaf, spaces.Box)]
        return np.concatenate([np.arange(size) * chunk // size for size in sizes])

    def logits(self, outputs: Array) -> Array:
        """(B, groups, widest), with the smaller groups padded."""
        flat = outputs[:, self.continuous :] if self.continuous else outputs
        if self._padding is None:
            return flat.reshape(len(outputs), len(self.sizes), self._widest)
        return flat[:, self._padding[0]] + self._padding[1]

    def drawn(self, samples: Array) -> Tree:
        """What a distribution scores of outputs with noise: unclipped `continuous` entries, and `choices`."""
        continuous = {"continuous": copy(samples[:, : self.continuous])} if self.continuous else {}
        return continuous | ({"choices": self.logits(samples).argmax(-1)} if self.sizes else {})

    def actions(self, outputs: Array) -> Tree:
        """Each mean clipped to its bounds, and each group's largest logit. Add noise first to sample."""
        if self._one_choice:
            return outputs.argmax(-1)
        if self._one_vector and type(outputs) is np.ndarray:
            low, high = self._constants[0]
            return np.minimum(np.maximum(outputs, low), high).astype(self._plan[0][3], copy=False)
        choices: Array = self.logits(outputs).argmax(-1) if self.sizes else None
        leaves = []
        for (is_box, index, shape, dtype), constants in zip(self._plan, self._constants):  # noqa: B905
            values = (outputs if is_box else choices)[index]
            if shape:
                values = values.reshape(len(values), *shape)
            if is_box:
                values = clamp(values if dtype.kind == "f" else values.round(), *constants)
            elif constants:
                values = values + constants[0]
            leaves.append(values if values.dtype == dtype else cast(values, dtype.name))
        return self.layout.unflatten(leaves)


def _group_sizes(leaf: Any) -> list[int]:
    if isinstance(leaf, spaces.MultiBinary):
        return [2] * int(np.prod(leaf.shape))
    return np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec).tolist()

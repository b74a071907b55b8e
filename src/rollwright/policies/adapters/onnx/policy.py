"""Plays an ONNX model in N slots, whatever batch size it was exported with."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from rollwright.connectors.connector import EnvSpaces
from rollwright.connectors.structure import Flatten
from rollwright.data.arrays import to_host
from rollwright.data.context import Context
from rollwright.data.layout import Layout
from rollwright.data.space_json import space_from_json
from rollwright.data.trees import Tree
from rollwright.errors import RollwrightError, UsageError
from rollwright.policies.adapters.host import HostPolicy, find_file, misfit
from rollwright.policies.adapters.onnx.inputs import (
    EXPORT_MARK,
    FROZEN,
    LAST_REWARD,
    NOISE,
    Inputs,
    pair_state,
)
from rollwright.policies.adapters.onnx.model import OnnxModel, Port, describe_ports
from rollwright.policies.adapters.onnx.outputs import action_outputs, decoder
from rollwright.policies.adapters.onnx.spec import OnnxSpec
from rollwright.policies.fit import (
    RECORDED_BOUNDS,
    chunk_advice,
    require_same_form,
    require_same_signature,
    require_similar_bounds,
    require_within_bounds,
)
from rollwright.policies.noise import EpisodeNoise

Columns = dict[str, np.ndarray]
"""By input or output name, one row a slot."""


class Wiring(NamedTuple):
    """How a model is fed and read, for an export that holds it."""

    inputs: Inputs
    batch: int | None
    axes: Mapping[str, int | None]
    blank: Columns
    next: Mapping[str, str]
    noise_shape: tuple[int, ...]
    actions: list[tuple[str, np.ndarray]]
    """Each leaf's output, with one row of it."""


class OnnxPolicy(HostPolicy):
    """Recurrent state is kept for each slot, and is zero at an episode's start."""

    def __init__(
        self, spec: OnnxSpec, observation_space: Space, action_space: Space, source_dir: Path
    ) -> None:
        self._model = model = OnnxModel(find_file(source_dir, spec.path, "path"))
        self._observations = Layout(observation_space, "observation")
        self._actions = Layout(action_space, "action")
        self._next = pair_state(model, spec)
        self._inputs = Inputs(model, spec, observation_space, self._next)
        self._action_names = action_outputs(model, spec, action_space, self._next)
        self._wanted = list(dict.fromkeys([*self._action_names, *self._next.values()]))

        self._batch = self._declared_batch()  # None: any number of rows in one call
        self._axes = {feed.port.name: 0 if feed.batched else None for feed in self._inputs.feeds}
        self._blank: Columns = {}  # one row of each recurrent input
        for name, output in self._next.items():
            self._axes[name], self._blank[name] = self._lay_out(model.inputs[name])
            self._axes[output] = self._axes[name]
        self._state: Columns = {}
        self._noise = EpisodeNoise(model.inputs[NOISE].shape[1] or 0) if self._inputs.reads_noise else None
        self._flatten = Flatten()
        self._flatten.connect(action_space, EnvSpaces(observation_space, action_space, None))

        rows = self._try_out()
        self._samples = [(name, rows[name]) for name in self._action_names]
        known = "values" if EXPORT_MARK in model.metadata else "indices" if model.from_ml_agents else None
        self._decoders = []
        for name, leaf in zip(self._action_names, self._actions.spaces, strict=True):
            if (decode := decoder(leaf, rows[name], spec.choices or known)) is None:
                gives = ", ".join(
                    f"{name}: {rows[name].dtype}{rows[name].shape}" for name in self._action_names
                )
                problem = f"the actions differ{chunk_advice(rows[name], leaf)}"
                raise misfit(f"{model.name} does not fit the env: {problem}", gives, action_space)
            self._decoders.append(decode)
        if spec.actions is None and (stored := self._exported("action_space")):
            made_for = space_from_json(stored)
            require_same_form("action", made_for, action_space)
            recorded = RECORDED_BOUNDS in self._exported("signature")
            (require_within_bounds if recorded else require_similar_bounds)(made_for, action_space)

    def act_on_host(self, observations: Tree, starts: np.ndarray, live: np.ndarray, context: Context) -> Tree:
        count = len(live)
        columns = self._columns(observations, count)
        if self._noise:
            columns[NOISE] = self._noise.draw(context)
        if self._inputs.reads_reward and context.last_reward is not None:
            columns[LAST_REWARD] = to_host(context.last_reward).astype(columns[LAST_REWARD].dtype)
        elif self._inputs.reads_reward and (live & ~starts).any():
            raise UsageError(
                f"{self._model.name} reads the last reward, which is late or missing in this run"
            )
        if context.taken_over is not None and EXPORT_MARK in self._model.metadata:
            self._follow_hand(context.taken_over, context)
        for name, state in self._state.items():
            columns[name] = np.where(starts.reshape(-1, *[1] * (state.ndim - 1)), columns[name], state)
        slots = slice(None) if live.all() else np.flatnonzero(live)
        actions = self._actions.zeros(count)
        if not live.any():
            return actions
        outputs = self._run({name: column[slots] for name, column in columns.items()})
        for name, output in self._next.items():
            columns[name][slots] = outputs[output]
            self._state[name] = columns[name]
        for leaf, name, decode in zip(
            self._actions.flatten(actions), self._action_names, self._decoders, strict=True
        ):
            leaf[slots] = decode(outputs[name])
        return actions

    def require_made_for(self, signature: Mapping[str, Any]) -> None:
        require_same_signature(self._exported("signature"), signature)

    def wiring(self) -> Wiring:
        noise = (self._noise.size,) if self._noise else ()
        return Wiring(self._inputs, self._batch, self._axes, self._blank, self._next, noise, self._samples)

    def _follow_hand(self, slots: np.ndarray, context: Context) -> None:
        """Our own exports hold their connectors' memory. Smoothing restarts only together with frames."""
        for part in ("", FROZEN):
            if f"{part}smoothed_in" in self._state:
                self._state[f"{part}started_in"][slots] = 0
            if (previous := self._state.get(f"{part}previous_action_in")) is not None:
                previous[slots] = self._flatten(context.last_action, context)[slots]

    def _exported(self, key: str) -> dict[str, Any]:
        """What one of our own exports says of the env that it was trained on. Empty for any other file."""
        metadata = self._model.metadata
        return json.loads(metadata.get(key, "{}")) if EXPORT_MARK in metadata else {}

    def _columns(self, observations: Tree, count: int) -> Columns:
        """Every input, as at the first step of an episode."""
        leaves = dict(zip(self._observations.paths, self._observations.flatten(observations), strict=True))
        columns = {feed.port.name: feed.column(leaves) for feed in self._inputs.feeds}
        columns |= {name: np.zeros((count, *row.shape), row.dtype) for name, row in self._blank.items()}
        if self._inputs.reads_reward:
            columns[LAST_REWARD] = np.zeros(count, self._model.inputs[LAST_REWARD].dtype)
        if self._noise:
            columns[NOISE] = np.zeros((count, self._noise.size), np.float32)
        return columns

    def _run(self, columns: Columns) -> Columns:
        count = len(next(iter(columns.values())))
        size = self._batch or count
        if size == count:
            return self._call(columns, size)
        # The last group is filled up with copies of the last row.
        groups = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
        parts = [
            self._call({name: column[rows] for name, column in columns.items()}, size) for rows in groups
        ]
        return {name: np.concatenate([part[name] for part in parts])[:count] for name in self._wanted}

    def _call(self, columns: Columns, size: int) -> Columns:
        feed = {}
        for name, column in columns.items():
            axis = self._axes.get(name, 0)
            feed[name] = column[0, ...] if axis is None else np.moveaxis(column, 0, axis) if axis else column
        outputs = {}
        for name, value in zip(self._wanted, self._model.run(self._wanted, feed), strict=True):
            axis = self._axes[name] if name in self._next.values() else 0
            if axis is None or (size == 1 and value.shape[axis : axis + 1] != (1,)):
                outputs[name] = value[None]
            elif value.shape[axis : axis + 1] == (size,):
                outputs[name] = np.moveaxis(value, axis, 0) if axis else value
            else:
                raise RollwrightError(
                    f"{self._model.name} gave {name!r} of shape {value.shape} for {size} envs"
                )
        return outputs

    def _declared_batch(self) -> int | None:
        sizes = {feed.port.shape[0] if feed.batched else 1 for feed in self._inputs.feeds} - {None}
        if not self._inputs.feeds or len(sizes) > 1:
            ports = describe_ports(self._model.inputs.values())
            raise UsageError(
                f"{self._model.name} needs observation inputs with one batch size, and has {ports}"
            )
        if sizes:
            return sizes.pop()
        # Exports often free the observation's batch axis, and leave the state's at 1.
        return None if all(None in self._model.inputs[name].shape for name in self._next) else 1

    def _lay_out(self, port: Port) -> tuple[int | None, np.ndarray]:
        """A recurrent input's batch axis, and one slot's row of zeros."""
        axes = [axis for axis, size in enumerate(port.shape) if size is None]
        if not axes and self._batch == 1:
            return None, np.zeros([size or 0 for size in port.shape], port.dtype)
        if not axes:
            axes = [axis for axis, size in enumerate(port.shape) if size == self._batch]
            if len(port.shape) == 3 and 1 in axes:  # torch's (layers, batch, hidden)
                axes = [1]
            axes = axes[:1]
        if len(axes) != 1:
            raise UsageError(f"{self._model.name}: can't tell the batch axis of the recurrent input {port}")
        return axes[0], np.zeros(
            [size or 0 for at, size in enumerate(port.shape) if at != axes[0]], port.dtype
        )

    def _try_out(self) -> Columns:
        """One row of each output, from blank inputs: declared shapes are often loose or wrong."""
        while True:
            try:
                # 7 rows are unlikely to equal another axis by chance.
                count = self._batch or 7
                outputs = self._run(self._columns(self._observations.zeros(count), count))
                break
            except RollwrightError as error:
                if self._batch is not None:
                    raise UsageError(f"the policy does not run on this env's observations: {error}") from None
                self._batch = 1  # tracing can bake a batch of 1 into a graph whose inputs say free
        for name, output in self._next.items():
            row, blank = outputs[output][0, ...], self._blank[name]
            if (row.shape, row.dtype) != (blank.shape, blank.dtype):
                raise UsageError(
                    f"{self._model.name}: the state {name!r} is {blank.dtype}{blank.shape} for one env, "
                    f"but its next value {output!r} is {row.dtype}{row.shape}"
                )
        return {name: column[0, ...] for name, column in outputs.items()}

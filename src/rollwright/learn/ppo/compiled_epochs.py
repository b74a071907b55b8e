"""What `NumpyModel` does in each minibatch, recorded as calls of kernels, so that an epoch is one program."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from rollwright.data.trees import Tree
from rollwright.kernels.dense import activate_backward, dense, dense_backward
from rollwright.kernels.optimizer import adam, sum_of_squares
from rollwright.kernels.product import copy, take
from rollwright.kernels.program import Call, Program, load_kernels, zeros
from rollwright.kernels.second_core import SecondCore
from rollwright.learn.adam import BETAS, EPSILON, Adam
from rollwright.learn.ppo.loss_kernels import (
    choice,
    choices_backward,
    conclude,
    gaussian,
    gaussian_backward,
    pull,
    squared_error,
    surrogate,
)
from rollwright.learn.ppo.model import LOSSES, Objective
from rollwright.policies.networks.mlp_actor_critic import MlpActorCritic

_SETTINGS = (
    *("clip_range", "value_coef", "entropy_coef", "reference_kl_coef"),
    *("actor_rate", "critic_rate", "max_grad_norm", "max_kl"),
)


class CompiledEpochs:
    """Works on the network's and Adam's own arrays, so a checkpoint is the same on either path."""

    def __init__(self, network: MlpActorCritic, optimizer: Adam) -> None:
        load_kernels()
        self._network, self._adam, self._core = network, optimizer, SecondCore()
        self._settings = {name: zeros(1) for name in _SETTINGS}
        self._losses, self._scale, self._squares = zeros(len(LOSSES)), zeros(1), zeros(len(network.parts))
        self._done, self._position = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._addresses: dict[str, np.ndarray] = {}  # of the columns, which are new in each update
        self._widths: dict[str, int] = {}
        self._order, self._history = np.zeros(0, np.int64), zeros(0, len(LOSSES))
        self._minibatches: dict[int, Program] = {}  # by their rows
        self._edges: Sequence[int] = ()
        self._epoch = Program([])

    def learn(
        self,
        columns: dict[str, Tree],
        orders: Iterable[np.ndarray],
        edges: Sequence[int],
        objective: Objective,
        rates: tuple[float, float],
        max_grad_norm: float | None,
        max_kl: float | None,
    ) -> np.ndarray:
        """An epoch for each order of rows, cut into minibatches at `edges`. Returns each one's LOSSES."""
        tables = _tables(columns)
        self._record(tables, edges)
        for name, table in tables.items():
            self._addresses[name][0] = table.ctypes.data
        limits = [math.inf if limit is None else limit for limit in (max_grad_norm, max_kl)]
        values = vars(objective) | dict(zip(_SETTINGS[-4:], [*rates, *limits], strict=True))
        for name, value in values.items():
            self._settings[name][0] = value
        history = []
        with self._core:
            for order in orders:
                self._order[: len(order)], self._done[0], self._position[0] = order, 0, 0
                finished = self._core.run(self._epoch, len(order))
                history.append(self._history[: self._done[0]].copy())
                if not finished:
                    break
        return np.concatenate(history, dtype=np.float64)

    def _record(self, tables: dict[str, np.ndarray], edges: Sequence[int]) -> None:
        """Make the epoch's program, keeping what fits of the last. Masked steps change its rows."""
        widths = {name: table.shape[1] for name, table in tables.items()}
        if widths != self._widths or edges[-1] > len(self._order):
            self._widths, self._addresses = widths, {name: np.zeros(1, np.int64) for name in widths}
            self._order, self._history = np.zeros(edges[-1], np.int64), zeros(edges[-1], len(LOSSES))
            self._minibatches, self._edges = {}, ()
        if edges != self._edges:
            sizes = [stop - start for start, stop in itertools.pairwise(edges)]
            known = self._minibatches
            self._minibatches = {rows: known.get(rows) or self._minibatch(rows) for rows in set(sizes)}
            self._edges, self._epoch = edges, Program(self._minibatches[rows].call for rows in sizes)

    def _minibatch(self, rows: int) -> Program:
        network, state, settings = self._network, self._adam, self._settings
        gradients = {"actor": self._actor(rows), "critic": self._critic(rows)}
        steps: dict[str, list[Call]] = {"actor": [], "critic": []}
        for index, (tower, part) in enumerate(network.parts):
            gradients[tower] += sum_of_squares(network.flat_gradient[part], self._squares[index:][:1])
            arrays = network.flat[part], network.flat_gradient[part], state.mean[part], state.square[part]
            steps[tower] += adam(*arrays, state.steps, settings[f"{tower}_rate"], self._scale, BETAS, EPSILON)
        decide = conclude(
            *(self._losses, self._history, self._done, self._position, settings["max_kl"], self._squares),
            *(settings["max_grad_norm"], self._scale, state.steps, len(network.parts), rows),
        )
        find, descend = (self._core.both(*map(Program, calls.values())) for calls in (gradients, steps))
        return Program([find, decide, descend])

    def _actor(self, rows: int) -> list[Call]:
        width, settings, calls = self._network.head.width, self._settings, list[Call]()
        outputs, slopes, log_prob, per_row = zeros(width, rows), zeros(width, rows), zeros(rows), zeros(rows)
        forward, backward = self._tower("actor", "observation", outputs.T, slopes.T)
        score, score_backward = self._likelihood(outputs, log_prob, per_row, slopes)
        old, advantage = (self._column(name, rows, calls) for name in ("log_prob", "advantage"))
        calls += forward + score
        calls.append(surrogate(log_prob, old, advantage, settings["clip_range"], per_row, self._losses, rows))
        if "reference_log_prob" in self._widths:
            reference = self._column("reference_log_prob", rows, calls)
            calls.append(pull(log_prob, reference, settings["reference_kl_coef"], per_row, rows))
        return calls + score_backward + backward

    def _likelihood(
        self, outputs: np.ndarray, log_prob: np.ndarray, per_row: np.ndarray, slopes: np.ndarray
    ) -> tuple[list[Call], list[Call]]:
        """From `outputs` to `log_prob`, and from `per_row`, the slopes by that, to those by the outputs."""
        network, losses, bonus = self._network, self._losses, self._settings["entropy_coef"]
        forward, backward, rows = copy(zeros(1), log_prob[None]), list[Call](), len(log_prob)
        if means := network.head.continuous:
            action = self._column("continuous", rows, forward)
            log_std, of_log_std = network.weights["log_std"], network.gradients["log_std"]
            forward.append(gaussian(outputs, log_std, action, log_prob, losses, means, rows))
            backward.append(
                gaussian_backward(action, log_std, per_row, bonus, slopes, of_log_std, means, rows)
            )
        if sizes := network.head.sizes:
            start = means
            for chosen, size in zip(self._column("choices", rows, forward), sizes, strict=True):
                logits, of_logits = outputs[start:], slopes[start:]
                forward.append(choice(logits, chosen, log_prob, losses, bonus, of_logits, size, rows))
                start += size
            backward.append(choices_backward(outputs[means:], per_row, slopes[means:], sum(sizes), rows))
        return forward, backward

    def _critic(self, rows: int) -> list[Call]:
        values, slopes, taking = zeros(rows, 1), zeros(rows, 1), list[Call]()
        seen = "critic_observation" if "critic_observation" in self._widths else "observation"
        forward, backward = self._tower("critic", seen, values, slopes)
        returns, coef = self._column("return", rows, taking), self._settings["value_coef"]
        error = squared_error(values, returns, coef, slopes, self._losses, rows)
        return [*taking, *forward, error, *backward]

    def _tower(
        self, tower: str, seen: str, outputs: np.ndarray, of_outputs: np.ndarray
    ) -> tuple[list[Call], list[Call]]:
        """From the column `seen` to `outputs`, and from the slopes by those to the tower's gradients."""
        (layers, gradients), activation = self._network.towers[tower], self._network.activation
        if self._widths[seen] != len(layers[0][0]):
            raise ValueError(f"the {tower} takes {len(layers[0][0])} inputs, and got {self._widths[seen]}")
        inputs = [zeros(len(outputs), len(weight)) for weight, _ in layers]
        forward = take(self._addresses[seen], self._order, self._position, inputs[0])
        for x, (weight, bias), out in zip(inputs, layers, [*inputs[1:], outputs], strict=True):
            forward += dense(x, weight, bias, out, None if out is outputs else activation)
        backward: list[Call] = []
        for index in range(len(layers) - 1, 0, -1):
            x, of_x = inputs[index], zeros(*inputs[index].shape)
            backward += dense_backward(x, layers[index][0], of_outputs, of_x, *gradients[index])
            backward += activate_backward(x, of_x, activation)
            of_outputs = of_x
        return forward, backward + dense_backward(inputs[0], layers[0][0], of_outputs, None, *gradients[0])

    def _column(self, name: str, rows: int, calls: list[Call]) -> np.ndarray:
        """The minibatch's part of a column, as (features, rows). The calls that fill it go to `calls`."""
        taken = zeros(self._widths[name], rows)
        calls += take(self._addresses[name], self._order, self._position, taken.T)
        return taken


def _tables(columns: dict[str, Tree]) -> dict[str, np.ndarray]:
    leaves = {name: leaf for name, leaf in columns.items() if name != "action"} | columns["action"]
    return {
        name: np.ascontiguousarray(leaf, np.float32).reshape(len(leaf), leaf[0].size)
        for name, leaf in leaves.items()
    }

"""The PPO update."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rollwright.data.arrays import namespace, stack, to_device, to_host
from rollwright.data.finite import NumberError
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.learn.ppo.model import KL, LOSSES, Model, Objective
from rollwright.learn.ppo.numpy_model import NumpyModel
from rollwright.learn.ppo.spec import PpoSpec

_MOST_JOINED_ROWS = 8192


@dataclass(frozen=True)
class Experience:
    """Columns of shape (rows, ...), and the indices of the rows to learn from."""

    columns: dict[str, Tree]
    rows: np.ndarray

    def take(self, rows: Array) -> dict[str, Tree]:
        return map_tree(lambda leaf: leaf[rows], self.columns)


def update(
    model: Model,
    experience: Experience,
    spec: PpoSpec,
    actor_rate: float,
    remaining: float,
    random: np.random.Generator,
) -> dict[str, float]:
    """Improve the model, and return the mean losses. `remaining` falls from 1 to 0 over the run."""
    share = spec.rate_share(remaining)
    actor_rate, critic_rate = actor_rate * share, spec.learning_rate * share
    objective = Objective(spec.clip_at(remaining), spec.value_coef, spec.entropy_coef, spec.reference_kl_coef)
    # Minibatches of nearly equal size: a small last one would make a step from a few rows' noise.
    count = len(experience.rows)
    parts = max(min(-(-count // spec.batch_size), count // 2), 1)
    rows = to_device(experience.rows, experience.columns["advantage"])
    # Short epochs are laid end to end, and taken as one: the Python between them would cost a tenth.
    joined = spec.epochs if isinstance(rows, np.ndarray) and spec.epochs * count <= _MOST_JOINED_ROWS else 1
    edges = [count * part // parts for part in range(joined * parts + 1)]
    orders = (_shuffled(rows, joined, random) for _ in range(spec.epochs // joined))
    rates, limits = (actor_rate, critic_rate), (spec.max_grad_norm, spec.max_kl)
    with np.errstate(all="ignore"):  # a NaN is reported below, by name
        if isinstance(model, NumpyModel) and model.compiled:
            history = model.compiled.learn(experience.columns, orders, edges, objective, rates, *limits)
        else:
            cuts = (order[start:stop] for order in orders for start, stop in itertools.pairwise(edges))
            history = _learn(model, map(experience.take, cuts), objective, rates, *limits)
    if len(faults := np.argwhere(~np.isfinite(history))):
        first = tuple(faults[0])
        raise NumberError(
            f"the loss {LOSSES[first[1]]!r} is {'NaN' if np.isnan(history[first]) else 'infinite'}"
        )
    stats = dict(zip(LOSSES, history.mean(0).tolist(), strict=True))
    if (reference := experience.columns.get("reference_log_prob")) is not None:
        stats["Policy/Reference KL"] = float((experience.columns["log_prob"] - reference)[rows].mean())
    return {**stats, "Policy/Learning Rate": actor_rate}


def _learn(
    model: Model,
    minibatches: Iterator[dict[str, Tree]],
    objective: Objective,
    rates: tuple[float, float],
    max_grad_norm: float | None,
    max_kl: float | None,
) -> np.ndarray:
    """Returns each minibatch's LOSSES."""
    losses = []
    for minibatch in minibatches:
        losses.append(model.find_gradient(minibatch, objective))
        if max_kl is not None and float(losses[-1][KL]) > max_kl:
            break
        model.descend(*rates, max_grad_norm)
    return to_host(stack(losses))


def _shuffled(rows: Array, times: int, random: np.random.Generator) -> Array:
    if isinstance(rows, np.ndarray):
        return random.permuted(rows[None].repeat(times, 0), axis=1).ravel()
    torch = namespace(rows)  # on the device: copying an order to it would wait for the epoch before
    generator = torch.Generator(rows.device).manual_seed(int(random.integers(2**63)))
    return rows[torch.randperm(len(rows), generator=generator, device=rows.device)]

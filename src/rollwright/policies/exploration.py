"""The exploration noise on hardware: how large it is at the joints, and making it small.

A Gaussian's noise has a deviation for each output. A flow's passes through its network, so its size is
not known beforehand. It has a limit in that place, to which its sampler holds it.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.connectors.actions import Clip, DeltaToAbsolute
from rollwright.connectors.smooth import Smooth
from rollwright.data.context import Context
from rollwright.data.layout import Layout
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.saved import Checkpoint

_log = logging.getLogger(__name__)
_LOG_STD, _LIMIT = "network.log_std", "network.noise_limit"
_SMALL_STD = 0.05  # at the network's output
_SMALL_SHARE = 0.0025  # of a joint's range: 0.45 degrees of 180
_MOST_JOINTS_SHOWN = 14


def with_noise(start: Checkpoint, size: float) -> Checkpoint:
    """The same policy, with noise of this size at each output."""
    sizes = np.full(_sizes(start).shape, size)
    name, value = (_LOG_STD, np.log(sizes)) if _LOG_STD in start.state else (_LIMIT, sizes)
    return replace(start, state={**start.state, name: value.astype(np.float32)})


def with_small_noise(start: Checkpoint) -> Checkpoint:
    """The same policy, with no output's noise above a small share of the range of any joint that it moves."""
    if not (sizes := _sizes(start)).size:
        return start
    allowed = np.full(sizes.shape, _SMALL_STD)
    if (gains := _gains(start)) is not None:
        boxes = _boxes(Layout(start.config.env_spaces().action, "action"))
        ranges = np.concatenate([(box.high.astype(float) - box.low).ravel() for box in boxes.values()])
        shares = (
            gains
            * np.count_nonzero(gains, axis=0) ** (1 / _order(start))
            / np.where(ranges > 0, ranges, np.inf)
        )
        allowed = _SMALL_SHARE / np.maximum(shares.max(axis=1), _SMALL_SHARE / _SMALL_STD)
    if _LOG_STD not in start.state:
        return replace(start, state={**start.state, _LIMIT: np.minimum(sizes, allowed, dtype=np.float32)})
    log_std = np.minimum(start.state[_LOG_STD], np.log(allowed), dtype=np.float32)
    return replace(start, state={**start.state, _LOG_STD: log_std})


def describe_noise(
    start: Checkpoint, signature: Mapping[str, Any], key: str = "policy.initial_std"
) -> str | None:
    """One line for the operator. None for a policy whose actions are all choices."""
    if not (std := _sizes(start)).size:
        return None
    if np.isinf(std).any():
        return "training adds random noise to each action, and only the robot's own limits bound it"
    lead = f"training adds random noise to each action ({key} sets it); "
    lead += "one deviation is" if _LOG_STD in start.state else "its limit is"
    return f"{lead} {describe_sizes(start, std, signature, _order(start))}"


def describe_correction(start: Checkpoint, signature: Mapping[str, Any]) -> str | None:
    """What SAC learns, if the policy itself stays frozen."""
    if (base := start.config.base) is None:
        return None
    limit = describe_sizes(start, np.array(base.limit), signature, order=1)
    return (
        f"a correction to the frozen {base.network.type} policy; train.max_correction lets it reach {limit}"
    )


def describe_sizes(start: Checkpoint, outputs: np.ndarray, signature: Mapping[str, Any], order: int) -> str:
    """What changes of this size at the outputs come to at the joints, where they add up by that norm."""
    if (gains := _gains(start)) is None:
        return f"up to {outputs.max():.3g} at the network's output, and unknown at the joints"
    env = start.config.env_spaces()
    layout, noise = Layout(env.action, "action"), np.linalg.norm(gains * outputs[:, None], order, axis=0)
    names: list[str] = []
    sizes: list[float] = []
    for index, box in _boxes(layout).items():
        own, noise = noise[: box.low.size], noise[box.low.size :]
        sizes += own.reshape(env.chunk or 1, -1).max(axis=0).tolist()  # a chunk's noisiest row
        names += [f"{layout.paths[index] or 'action'}[{n}]" for n in range(len(sizes) - len(names))]
    names = signature["joint_names"] if len(signature.get("joint_names", ())) == len(sizes) else names
    units = signature.get("units", "")
    if isinstance(units, str):
        units = [units] * len(sizes)
    elif len(units) != len(sizes):
        units = [""] * len(sizes)
    shown = sorted(np.argsort(np.negative(sizes), kind="stable")[:_MOST_JOINTS_SHOWN])
    joints = ", ".join(f"{names[n]} {sizes[n]:.3g} {units[n]}".strip() for n in shown)
    others = f", and no more at {len(sizes) - len(shown)} others" if len(shown) < len(sizes) else ""
    moves = any(entry.type == "delta_to_absolute" for entry in start.config.connectors.action)
    return f"{joints}{others}{'; these are moves, so they add up' if moves else ''}"


def _sizes(start: Checkpoint) -> np.ndarray:
    """For each continuous output, a Gaussian's deviation or a flow's limit, which may be infinite."""
    if _LOG_STD in start.state:
        return np.exp(start.state[_LOG_STD].astype(float))
    if _LIMIT in start.state:
        return start.state[_LIMIT].astype(float)
    return np.full(ActionHead(start.config.pipelines().actions).continuous, np.inf)


def _order(start: Checkpoint) -> int:
    """Of the norm by which the noises of all outputs that move one joint add up there."""
    return 2 if _LOG_STD in start.state else 1


def _boxes(layout: Layout) -> dict[int, spaces.Box]:
    return {index: leaf for index, leaf in enumerate(layout.spaces) if isinstance(leaf, spaces.Box)}


def _gains(start: Checkpoint) -> np.ndarray | None:
    """(outputs, entries of the env's Boxes): how far each moves for one unit of a network's output.

    Measured, so that it holds for a user's connectors too. None where those can't be measured.
    """
    env, pipelines = start.config.env_spaces(), start.config.pipelines()
    pipelines.set_state(start.state)
    # Clipping and smoothing can only lessen the noise, and by how much depends on the pose.
    pieces = [piece for piece in pipelines.action.pieces if not isinstance(piece, Clip | Smooth)]
    head, observations = ActionHead(pipelines.actions), Layout(env.observation, "observation")
    boxes = _boxes(head.layout).values()
    middle = np.concatenate([_middle(box.low, box.high).ravel() for box in boxes])
    nudges = np.concatenate([np.clip(box.high.astype(float) - box.low, 1e-9, 2).ravel() / 8 for box in boxes])
    outputs = np.zeros((1 + head.continuous, head.width), np.float32)
    outputs[:, : head.continuous] = np.vstack([middle, middle + np.diag(nudges)])

    # From the middle of every range, where no limit hides a move.
    seen = {
        path: _middle(leaf.low, leaf.high).astype(leaf.dtype) if isinstance(leaf, spaces.Box) else zero[0]
        for path, leaf, zero in zip(
            observations.paths, observations.spaces, observations.flatten(observations.zeros(1)), strict=True
        )
    }
    for piece in pieces:
        if isinstance(piece, DeltaToAbsolute):
            centre = _middle(*next(iter(piece.bounds.values())))
            seen[piece.position] = centre[0] if piece.chunked else centre
    count = len(outputs)
    rows = observations.unflatten(np.broadcast_to(row, (count, *row.shape)) for row in seen.values())
    context = Context(np.ones(count, bool), [None] * count, [None] * count, observation=rows)
    layout = Layout(env.action, "action")
    try:
        leaves = layout.flatten(
            reduce(lambda data, piece: piece(data, context), pieces, head.actions(outputs))
        )
        moved = np.hstack([np.reshape(leaves[index], (count, -1)) for index in _boxes(layout)]).astype(float)
    except Exception as error:  # a user's connector need not work on a made-up observation
        _log.warning("the exploration noise can't be followed through the action connectors: %r", error)
        return None
    gains = np.abs(moved[1:] - moved[0]) / nudges[:, None]
    return gains if np.isfinite(gains).all() and gains.any() else None


def _middle(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Of bounds that may be infinite."""
    low, high = low.astype(float), high.astype(float)
    near = np.clip(0, low, high)
    return (np.where(np.isfinite(low), low, near - 2) + np.where(np.isfinite(high), high, near + 2)) / 2

"""The checkpoint from which a run of SAC starts."""

from __future__ import annotations

import logging
from dataclasses import replace

import numpy as np

from rollwright.connectors.connector import join_states
from rollwright.data.layout import describe
from rollwright.errors import UsageError, blamed_on
from rollwright.learn.sac.actions import ActionRows
from rollwright.learn.sac.spec import NETWORK, SacSpec
from rollwright.policies.config import BaseConfig, PolicyConfig
from rollwright.policies.correction import BaseInput, are_bounds, flat_bounds, flat_head
from rollwright.policies.fit import RECORDED_BOUNDS
from rollwright.policies.frozen import ForeignSpec, digest
from rollwright.policies.networks.mlp import initial_weights
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import FlowSpec, MlpSpec

_log = logging.getLogger(__name__)
_DEFAULT_LIMIT, _HARDWARE_LIMIT = 0.5, 0.1  # of the action's range
_GUIDED_NOISE, _BLIND_NOISE = 0.1, 0.4  # with more, a body spends its first ticks fallen, and learns that
_GUIDED_CORRECTION_NOISE, _BLIND_CORRECTION_NOISE = 0.02, 0.08


def output_range(config: PolicyConfig) -> tuple[np.ndarray, np.ndarray]:
    """The middle of each of the network's outputs, and half its range."""
    if config.base:
        return np.zeros(len(config.base.limit), np.float32), np.array(config.base.limit, np.float32)
    actions = config.pipelines().actions
    ActionRows(actions, config.chunk)
    low, high = flat_bounds(actions)
    if not are_bounds(low, high).all():
        with blamed_on("train", "algorithm"):
            raise UsageError(f"SAC needs actions with bounds, and these are {describe(actions)} with none")
    return (low + high) / 2, np.where(high > low, (high - low) / 2, 1).astype(np.float32)


def has_learned(start: Checkpoint) -> bool:
    """Whether the network that SAC trains knows anything yet. A new correction does not."""
    if start.config.base and isinstance(network := start.config.network, MlpSpec):
        return bool(start.state[f"network.actor.{len(network.hidden)}.weight"].any())
    return start.trained


def for_sac(start: Checkpoint, spec: SacSpec, seed: int, sets_noise: bool, hardware: bool) -> Checkpoint:
    """A flow stays frozen and gets a correction. Any other network is trained itself."""
    if isinstance(network := start.config.network, FlowSpec):
        if not start.trained:
            raise UsageError(
                "SAC learns a correction to a flow policy, so train the flow first, by imitation"
            )
        if sets_noise:
            with blamed_on("policy", "initial_std"):
                raise UsageError("the flow stays frozen; set its correction's noise with train.exploration")
        base = {"network": network, "normalize_observations": start.config.normalize_observations}
        return _corrected(start, base, spec, seed, hardware, network.encoder)
    if spec.max_correction is not None:
        with blamed_on("train", "max_correction"):
            raise UsageError(
                "the checkpoint's correction keeps the limit that it was trained with; leave this out"
                if start.config.base
                else "SAC trains this network itself, so there is no correction; leave this out"
            )
    return start if sets_noise and spec.exploration is None else _with_noise(start, spec)


def for_foreign(
    policy: ForeignSpec, config: PolicyConfig, spec: SacSpec, seed: int, hardware: bool
) -> Checkpoint:
    """`config` has the policy's env and connectors."""
    start = Checkpoint(config, {}, trained=True, progress={})
    return _corrected(start, {"network": policy, "sha256": digest(policy)}, spec, seed, hardware)


def _corrected(
    frozen: Checkpoint, base: dict, spec: SacSpec, seed: int, hardware: bool, encoder: str | None = None
) -> Checkpoint:
    """The correction starts at zero. It shares the frozen policy's connectors, with their statistics."""
    theirs, network = frozen.config.pipelines(), MlpSpec(**NETWORK, encoder=encoder)
    theirs.set_state(frozen.state)
    limit = _limit(frozen.config, spec, _HARDWARE_LIMIT if hardware else _DEFAULT_LIMIT)
    changes = {"network": network, "normalize_observations": True, "imitated": False}
    config = frozen.config.model_copy(update={**changes, "base": BaseConfig(**base, limit=limit.tolist())})
    ours = config.pipelines()
    listed = len(ours.observation.pieces) - len(config.network_input(ours.inputs))
    for piece, source in zip(ours.observation.pieces[:listed], theirs.observation.pieces, strict=False):
        if state := source.get_state():
            piece.set_state(state)
    inputs = BaseInput(ours.actions, limit.tolist()).space(ours.network_inputs)
    weights = initial_weights(network, inputs, inputs, flat_head(limit), seed)
    weights = {name: array for name, array in weights.items() if not name.startswith("critic.")}
    weights[f"actor.{len(network.hidden)}.weight"][:] = 0
    played = {k: v for k, v in frozen.state.items() if k.startswith(("network.", "observation.", "action."))}
    own = join_states(observation=ours.observation.get_state(), action=theirs.action.get_state())
    state = {**own, **join_states(network=weights, base=played)}
    return _with_noise(Checkpoint(config, state, trained=True, progress={}), spec)


def _limit(config: PolicyConfig, spec: SacSpec, default_share: float) -> np.ndarray:
    actions = config.pipelines().actions
    rows, (low, high) = ActionRows(actions, config.chunk), flat_bounds(actions)
    with blamed_on("train", "max_correction"):
        if spec.max_correction is None:
            if not (are_bounds(low, high) & (low < high)).all():
                raise UsageError("the actions have no range to take a default from; set this, in their units")
            return default_share * (high - low)
        given = np.array(spec.max_correction, np.float32)
        if given.shape not in ((), (rows.width,)):
            joints = config.signature.get("joint_names", ())
            names = f" ({', '.join(joints)})" if len(joints) == rows.width else ""
            raise UsageError(
                f"expected one number, or one for each of the {rows.width} entries of an action{names}; "
                f"got {given.size}"
            )
        limit = rows.flat(np.broadcast_to(given, (1, rows.chunk, rows.width)))[0]
        ranges = np.where(are_bounds(low, high), high.astype(float) - low, np.inf)
        # One number for all may well exceed a gripper's range.
        _require_within(limit, ranges if given.shape else np.full_like(ranges, ranges.max()), config)
    return limit


def _require_within(limit: np.ndarray, ranges: np.ndarray, config: PolicyConfig) -> None:
    if (beyond := np.flatnonzero((ranges > 0) & (limit > 1.001 * ranges))).size:
        fault = (
            f"{limit[beyond[0]]:g} is more than the action's whole range of {ranges[beyond[0]]:.4g}; "
            "give it in the frozen policy's units"
        )
        if RECORDED_BOUNDS not in config.signature:
            raise UsageError(fault)
        _log.warning(f"train.max_correction: {fault}. That range is only its dataset's")


def _with_noise(start: Checkpoint, spec: SacSpec) -> Checkpoint:
    if start.config.base:
        usual = _GUIDED_CORRECTION_NOISE if spec.data else _BLIND_CORRECTION_NOISE
    else:
        usual = _GUIDED_NOISE if start.trained or spec.data else _BLIND_NOISE
    log_std = np.log((spec.exploration or usual) * output_range(start.config)[1], dtype=np.float32)
    return replace(start, state={**start.state, "network.log_std": log_std})

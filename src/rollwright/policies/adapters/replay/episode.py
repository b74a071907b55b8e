"""A recorded episode, read for one env and refused if it doesn't fit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from rollwright.data.space_json import space_from_json
from rollwright.data.trees import Tree
from rollwright.datasets.columns import ACTION, STATE, ActionColumn, ObservationColumns
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError
from rollwright.policies.fit import require_same_form, require_same_signature, require_similar_bounds

if TYPE_CHECKING:
    from rollwright.datasets.reader import Dataset

_OUTSIDE = 0.1  # of a joint's range; an action further outside its limits is probably in other units
_SLIVER = 0.04  # of a joint's range; radians stay this near to zero among degrees or percent


@dataclass(frozen=True)
class ReplayedEpisode:
    action: ActionColumn
    actions: np.ndarray
    """(T, A)"""
    states: np.ndarray
    """(T, S) before each action, and one row more where the final observation was kept."""
    parts: list[tuple[str, str]]
    """The name and unit of each of S."""
    seed: int | None
    observation: ObservationColumns
    columns: list[str]
    """Those that `states` is made of."""

    def states_of(self, observations: Tree) -> np.ndarray:
        """(n, S), from the env's own observations of shape (n, ...)."""
        return _side_by_side(self.observation.to_columns(observations), self.columns)


def read_episode(path: Path, index: int, env: BatchedEnv, action_space: spaces.Space) -> ReplayedEpisode:
    """`action_space` is that of one tick."""
    from rollwright.datasets.reader import Dataset  # which imports pyarrow

    dataset = Dataset(path)
    if index >= len(dataset) or not len(episode := dataset[index]):
        raise UsageError(f"{path} has no episode {index} to replay; it has {len(dataset)}, from 0")
    observation, action = ObservationColumns(env.observation_space), ActionColumn(action_space)
    _require_same_rig(dataset, env, action_space, action.size)
    actions = episode[ACTION].reshape(len(episode), -1)
    is_ours = "action_space" in dataset.facts  # a policy may have left its space, and the env let it
    _require_playable(actions, action, check_limits=env.hardware or not is_ours)
    if env.hardware and not is_ours:
        _require_more_than_a_sliver(actions, action_space)

    joints, units = env.signature.get("joint_names") or (), env.signature.get("units") or ()
    own = observation.features(joints)
    columns = [name for name, f in own.items() if f["dtype"] != "video" and name in dataset.features]
    columns = [STATE] if STATE in columns else columns
    parts: list[tuple[str, str]] = []
    for name in columns:
        if (shape := dataset.features[name]["shape"]) != own[name]["shape"]:
            raise UsageError(
                f"the dataset's {name} has shape {shape}, and the env's has {own[name]['shape']}"
            )
        names = own[name]["names"] or [f"{name}[{part}]" for part in range(math.prod(shape))]
        parts += zip(names, units if own[name]["names"] and units else [""] * len(names), strict=True)
    states = _side_by_side({name: episode[name] for name in columns}, columns)
    if not np.isfinite(states).all():
        raise UsageError(f"episode {index} of {path} has a state that is NaN or infinite")
    facts = episode.facts
    if columns and set(columns) <= set(final := facts.get("final_observation", {})):
        states = np.vstack([states, _side_by_side({name: [final[name]] for name in columns}, columns)])
    seed = facts.get("line", {}).get("seed")
    return ReplayedEpisode(action, actions, states, parts, seed, observation, columns)


def _side_by_side(rows: dict[str, Any], columns: list[str]) -> np.ndarray:
    parts = [np.asarray(rows[name], np.float64).reshape(len(rows[name]), -1) for name in columns]
    return np.hstack(parts) if parts else np.empty((0, 0))


def _require_same_rig(dataset: Dataset, env: BatchedEnv, action_space: spaces.Space, size: int) -> None:
    facts, feature = dataset.facts, dataset.features.get(ACTION)
    if feature is None or math.prod(feature["shape"]) != size:
        found = "no action" if feature is None else f"actions of shape {feature['shape']}"
        raise UsageError(f"the dataset has {found}, and the env takes {size} numbers at each tick")
    if "action_space" in facts:
        require_same_form("actions", space_from_json(facts["action_space"]), action_space)
        require_similar_bounds(space_from_json(facts["action_space"]), action_space)
    recorded = {key: facts[key] for key in ("joint_names", "units") if facts.get(key)}
    if feature["names"] and "action_space" not in facts:
        recorded["joint_names"] = feature["names"]
    require_same_signature(_plain_names(recorded), _plain_names(dict(env.signature)))
    rate_hz, env_hz = facts.get("rate_hz", dataset.fps), env.signature.get("control_hz") or env.fps
    if env_hz and not math.isclose(rate_hz, env_hz, rel_tol=0.01):
        raise UsageError(f"the dataset was recorded at {rate_hz:g} Hz, and the env runs at {env_hz:g} Hz")


def _plain_names(signature: dict[str, Any]) -> dict[str, Any]:
    """LeRobot calls the target of the joint `elbow` `elbow.pos`."""
    names = signature.get("joint_names")
    return signature | ({"joint_names": [name.removesuffix(".pos") for name in names]} if names else {})


def _require_playable(actions: np.ndarray, action: ActionColumn, check_limits: bool) -> None:
    if not (finite := np.isfinite(actions).all(axis=1)).all():
        raise UsageError(f"the recorded action of tick {finite.argmin()} is NaN or infinite")
    leaves = action.layout.flatten(action.from_column(actions))
    fits = True
    for leaf, rows in zip(action.layout.spaces, leaves, strict=True):
        if not isinstance(leaf, spaces.Box):
            fits = all(row in leaf for row in rows)
        elif check_limits:
            slack = _OUTSIDE * (leaf.high.astype(np.float64) - leaf.low)
            fits = bool(((rows >= leaf.low - slack) & (rows <= leaf.high + slack)).all())
        if not fits:
            raise UsageError(
                f"the recorded actions, from {rows.min():g} to {rows.max():g}, lie far outside the env's "
                f"{leaf}; was the dataset recorded in other units?"
            )
    if action.dtype.kind != "f" and (actions != actions.round()).any():
        raise UsageError("the recorded actions are no whole numbers, as the env's must be")


def _require_more_than_a_sliver(actions: np.ndarray, space: spaces.Space) -> None:
    """Radians fit within limits in degrees, and would take every joint to the middle of its range."""
    if isinstance(space, spaces.Box) and space.is_bounded():
        ranges = (space.high.astype(np.float64) - space.low).reshape(-1)
        if (np.abs(actions) < _SLIVER * ranges).all():
            raise UsageError(
                f"the recorded actions, from {actions.min():g} to {actions.max():g}, hardly leave zero in "
                f"the env's {space}; was the dataset recorded in other units?"
            )

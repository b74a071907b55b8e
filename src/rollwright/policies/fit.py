"""Whether an env is one that a policy was made for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import describe, form
from rollwright.data.pictures import known_picture
from rollwright.data.trees import named_leaves
from rollwright.errors import UsageError

RECORDED_BOUNDS = "recorded_bounds"
"""A key of the signature: no env was there, so the action's bounds are the least and most of a dataset."""
_LEAST_SHARE = 0.04  # of a range; radians cover less of one in degrees


def require_same_signature(made_for: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    for key in sorted(made_for.keys() & given.keys()):
        if made_for[key] != given[key]:
            raise UsageError(_side_by_side(key, made_for[key], given[key]))


def is_same_rate(recorded_hz: float, env_hz: float) -> bool:
    """LeRobot stores a rate as a whole number."""
    return math.isclose(recorded_hz, env_hz, rel_tol=0.01) or recorded_hz == round(env_hz)


def radians_for_degrees(span: np.ndarray, signature: Mapping[str, Any]) -> np.ndarray:
    """(A,) bools: the env's joints in degrees, if actions that span (2, A) there look like radians."""
    degrees = np.char.startswith(np.atleast_1d(signature.get("units", "")), "deg")
    degrees = np.broadcast_to(len(degrees) in (1, span.shape[1]) and degrees, span.shape[1])
    return degrees & (np.abs(span[:, degrees]) <= math.tau).all()  # no task keeps within 6 degrees


def require_same_form(name: str, made_for: spaces.Space, given: spaces.Space) -> None:
    if form(made_for) != form(given):
        advice = chunk_advice(made_for, given) if name == "action" else ""
        raise UsageError(_side_by_side(name + advice, describe(made_for), describe(given)))


def chunk_advice(gives: spaces.Space | np.ndarray, takes: spaces.Space) -> str:
    """The end of a refusal, where a policy's actions and an env's differ in their rows alone."""
    ours, theirs = (tuple(next(named_leaves(side))[1].shape or ()) for side in (gives, takes))
    if ours != theirs and ours and ours == theirs[1:]:
        return "; it gives one action at a time, so leave out env.chunk"
    if ours != theirs and ours[1:] and ours[1:] in (theirs, theirs[1:]):
        return f"; for its chunks of {ours[0]} actions, set env.chunk to {ours[0]}"
    return ""


def require_same_pictures(made_for: spaces.Space, given: spaces.Space) -> None:
    """Equal shapes are not enough: the network divides by the value of white."""
    ours, theirs = (
        {path: f"0 to {found.white}" for path, leaf in named_leaves(space) if (found := known_picture(leaf))}
        for space in (made_for, given)
    )
    if ours != theirs:
        raise UsageError(_side_by_side("pictures", ours or "none", theirs or "none"))


def _side_by_side(what: str, policy: object, env: object) -> str:
    return f"the policy doesn't fit the env's {what}\n  policy: {policy}\n  env:    {env}"


def require_similar_bounds(made_for: spaces.Space, given: spaces.Space) -> None:
    """Limits differ a little between a simulator and a robot. By over a tenth, the units probably do."""
    others = dict(named_leaves(given))
    for path, leaf in named_leaves(made_for):
        if isinstance(leaf, spaces.Box):
            ours, theirs = (np.array([box.low, box.high], np.float64) for box in (leaf, others[path]))
            slack = np.nan_to_num(0.1 * (ours[1] - ours[0]), posinf=0)
            if not ((theirs >= ours - slack) & (theirs <= ours + slack)).all():
                raise UsageError(_side_by_side(f"action bounds {path}".strip(), leaf, others[path]))


def require_within_bounds(recorded: spaces.Space, given: spaces.Space) -> None:
    """Actions in the env's units stay about within its bounds, and use more than a sliver of some range."""
    others = dict(named_leaves(given))
    for path, leaf in named_leaves(recorded):
        if isinstance(leaf, spaces.Box):
            low, high = (bound.astype(np.float64) for bound in (others[path].low, others[path].high))
            outside = (leaf.low < low - 0.1 * (high - low)) | (leaf.high > high + 0.1 * (high - low))
            sliver = np.isfinite(high - low) & (leaf.high - leaf.low < _LEAST_SHARE * (high - low))
            if outside.any() or sliver.all():
                raise UsageError(
                    "the recorded actions don't fit the bounds, so the units probably differ\n"
                    f"  recorded: {leaf}\n  bounds:   {others[path]}"
                )

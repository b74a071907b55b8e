"""Whether a dataset was recorded on an env like this one."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rollwright.data.layout import describe, form
from rollwright.datasets.columns import STATE, ActionColumn, ObservationColumns
from rollwright.errors import UsageError
from rollwright.learn.data.source import LONE_LEAF, DataSource, joint_names
from rollwright.policies.fit import is_same_rate, radians_for_degrees

_SLACK = 0.1  # of a joint's range: limits differ a little between arms


class Misfit(NamedTuple):
    what: str
    dataset: object
    env: object


def refuse(source: DataSource, misfits: Sequence[Misfit]) -> None:
    """Raise a UsageError that shows both sides of each, if there are any."""
    if misfits:
        lines = [f"  {what}\n    dataset: {dataset}\n    env:     {env}" for what, dataset, env in misfits]
        raise UsageError("\n".join([f"{source.name} doesn't fit the env", *lines]))


def column_misfits(
    source: DataSource, columns: ObservationColumns, paths: Collection[str]
) -> Iterator[Misfit]:
    """Of the observation's leaves at `paths`."""
    features, wanted = source.dataset.features, columns.features()
    for path, name in columns.names.items():
        if path not in paths:
            continue
        what = f"the {'camera' if path in columns.cameras else 'observation'} {path!r}".removesuffix(" ''")
        if name not in features:
            known = ", ".join(other for other in features if other.startswith("observation"))
            hint = f"name its column with `columns: {{{path or LONE_LEAF}: ...}}`"
            yield Misfit(what, f"no column {name}, only {known}", f"{_kind(wanted[name])}; {hint}")
        elif _kind(features[name]) != _kind(wanted[name]):
            yield Misfit(what, f"{_kind(features[name])} in {name}", _kind(wanted[name]))


def _kind(feature: Mapping[str, Any]) -> str:
    if feature["dtype"] in ("video", "image"):
        return f"pictures {feature['shape'][0]} high and {feature['shape'][1]} wide"
    return "text" if feature["dtype"] == "string" else f"numbers of shape {tuple(feature['shape'])}"


def action_misfits(source: DataSource, space: spaces.Space) -> Iterator[Misfit]:
    feature, own = source.feature(source.action_column), source.action_space()
    if own is not None and form(own) != form(space):
        yield Misfit("the action", describe(own), describe(space))
    elif math.prod(feature["shape"]) != ActionColumn(space).size:
        yield Misfit("the action", _kind(feature), describe(space))


def signature_misfits(
    source: DataSource, columns: ObservationColumns, signature: Mapping[str, Any], fps: float | None
) -> Iterator[Misfit]:
    """Joints, their order, units and the rate, where both sides know them."""
    recorded = source.signature()
    if joints := signature.get("joint_names"):
        state = source.dataset.features.get(columns.names.get("position", STATE))
        measured = joint_names(state) if state else None
        if (driven := recorded.get("joint_names", joints)) != joints:
            yield Misfit(
                "the joints' order" if sorted(driven) == sorted(joints) else "the joints", driven, joints
            )
        elif measured and measured != joints and sorted(measured) == sorted(joints):
            yield Misfit("the joints' order in the observation", measured, joints)
    if "units" in recorded and "units" in signature:
        theirs, ours = (np.atleast_1d(side["units"]) for side in (recorded, signature))
        if (len(theirs) != len(ours) and min(len(theirs), len(ours)) > 1) or (theirs != ours).any():
            yield Misfit("the units", recorded["units"], signature["units"])
    rate = source.dataset.facts.get("rate_hz") or source.dataset.fps
    env_rate = signature.get("control_hz", fps)
    if env_rate and not is_same_rate(rate, env_rate):
        origin = "" if "control_hz" in signature else " (its render_fps, as it has no control_hz)"
        yield Misfit("the rate", f"{rate:g} Hz", f"{env_rate:g} Hz{origin}")


def range_misfits(source: DataSource, space: spaces.Space, signature: Mapping[str, Any]) -> Iterator[Misfit]:
    """Few datasets state their units, but other units show in the actions' range."""
    span, column = source.action_span(), ActionColumn(space)
    if source.action_space() == space:
        return
    low, high = np.hstack([_bounds(leaf) for leaf in column.layout.spaces])
    continuous = np.hstack([[isinstance(s, spaces.Box)] * math.prod(s.shape) for s in column.layout.spaces])
    slack = np.nan_to_num(_SLACK * (high - low), posinf=0) * continuous
    outside = (span[0] < low - slack) | (span[1] > high + slack)
    if "units" not in source.signature():
        outside |= radians_for_degrees(span, signature)
    if outside.any():
        at, names = int(outside.argmax()), signature.get("joint_names", ())
        what = f"the range of {names[at] if len(names) == column.size else f'action[{at}]'}"
        yield Misfit(
            f"{what}, so the units probably differ",
            f"{span[0, at]:.4g} to {span[1, at]:.4g}",
            f"{low[at]:.4g} to {high[at]:.4g}",
        )


def _bounds(leaf: Any) -> np.ndarray:
    """(2, size)"""
    if isinstance(leaf, spaces.Box):
        low, high = leaf.low, leaf.high
    elif isinstance(leaf, spaces.MultiBinary):
        low, high = np.zeros(leaf.shape), np.ones(leaf.shape)
    else:
        low, high = leaf.start, leaf.start + (leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec) - 1
    return np.array([np.ravel(low), np.ravel(high)], float)

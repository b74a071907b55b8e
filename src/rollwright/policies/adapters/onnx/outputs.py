"""Decides which output of an ONNX model holds each leaf of the action, and how to read it."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rollwright.data.layout import Layout
from rollwright.errors import RollwrightError, did_you_mean
from rollwright.policies.adapters.host import misfit
from rollwright.policies.adapters.onnx.inputs import check_name, line_to_add
from rollwright.policies.adapters.onnx.model import OnnxModel
from rollwright.policies.adapters.onnx.names import contradict
from rollwright.policies.adapters.onnx.spec import OnnxSpec

# For a discrete action the like of these can be right: the best value, or log-probability, is chosen.
_NO_ACTION = re.compile(
    r"(state_|q_?)?values?|vf|critic(_\w+)?|(action_)?(log_?)?(std|sigma|probs?)", re.IGNORECASE
)
_log = logging.getLogger(__name__)


def action_outputs(model: OnnxModel, spec: OnnxSpec, space: Space, state: dict[str, str]) -> list[str]:
    """The output of each action leaf, in the layout's order."""
    layout = Layout(space, "action")
    offered = [name for name in model.outputs if name not in state.values()]
    chosen = {layout.paths[0]: spec.actions} if isinstance(spec.actions, str) else spec.actions or {}
    for path, name in chosen.items():
        check_name(model, "actions", name, "output")
        if path not in layout.paths:
            problem = f"policy.actions: the action has no leaf {path!r}{did_you_mean(path, layout.paths)}"
            raise misfit(problem, ", ".join(offered), space)
    names = []
    for path, leaf in zip(layout.paths, layout.spaces, strict=True):
        kind = "continuous" if isinstance(leaf, spaces.Box) else "discrete"
        usual = [
            chosen.get(path),
            f"actions/{path}",
            path,
            f"deterministic_{kind}_actions",
            f"{kind}_actions",
        ]
        if len(layout.paths) == 1:
            usual += [
                "actions",
                "action",
                *(name for name in offered if len(offered) == 1 and _may_be(name, path, leaf)),
            ]
        names.append(next((name for name in usual if name in offered), ""))
    if "" in names or len(set(names)) < len(names):
        problem = f"can't tell which output of {model.name} is the action; name it under policy.actions"
        if len(names) == len(offered) == 1:
            problem += f". If {offered[0]!r} is the action, {line_to_add('actions', offered[0])}"
        raise misfit(problem, ", ".join(offered), space)
    return names


def _may_be(name: str, path: str, leaf: Space) -> bool:
    """Whether nothing in the name of a model's only output says that it is not this leaf."""
    return not contradict(name, path) and not (isinstance(leaf, spaces.Box) and _NO_ACTION.fullmatch(name))


def decoder(leaf: Any, sample: np.ndarray, choices: str | None) -> Callable[[np.ndarray], np.ndarray] | None:
    """A function from an output's column to the leaf's, given one row of the output. None if it can't fit."""
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete) and sample.dtype.kind == "f":
        counts = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)
        if sample.size == counts.sum():
            return lambda column: (
                _best_choices(column, counts).reshape(-1, *np.shape(leaf.start)) + leaf.start
            )
    sizes = [size for size in sample.shape if size != 1]
    if sizes not in ([size for size in leaf.shape if size != 1], [math.prod(leaf.shape)]):
        return None
    if leaf.dtype.kind == "f":
        return (lambda column: column.reshape(-1, *leaf.shape)) if sample.dtype.kind == "f" else None
    if sample.dtype.kind == "f" and (sample != sample.round()).any():
        return None
    start = getattr(leaf, "start", 0)
    if choices is None and np.any(start):
        _log.warning(
            "the env's %s does not start at 0, and the ONNX policy's choices are played as they are; set "
            "policy.choices to `indices` if it counts from 0, as an argmax does, or else to `values`",
            leaf,
        )
    shift = start if choices == "indices" else 0
    return lambda column: _possible_choices(column.reshape(-1, *leaf.shape) + shift, leaf)


def _possible_choices(column: np.ndarray, leaf: Any) -> np.ndarray:
    """A file doesn't say how many choices it has, and many envs take a wrong one without a word."""
    for row in column:
        with np.errstate(invalid="ignore"):
            whole = row.astype(leaf.dtype)
        if (whole != row).any() or not leaf.contains(np.asarray(whole)):
            raise RollwrightError(f"the ONNX policy chose {row}, which is not in the env's {leaf}")
    return column


def _best_choices(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The deterministic choices, from logits, probabilities or Q-values laid out branch after branch."""
    if np.isnan(scores).any():
        raise RollwrightError("the ONNX policy gave NaN scores for its actions")
    branches = np.split(scores.reshape(len(scores), -1), np.cumsum(counts)[:-1], axis=1)
    return np.stack([branch.argmax(axis=1) for branch in branches], axis=1)

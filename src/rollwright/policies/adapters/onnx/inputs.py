"""Decides what feeds each input of an ONNX model: the observation, the last step's output, or a constant."""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rollwright.data.layout import is_camera
from rollwright.data.trees import named_leaves
from rollwright.errors import RollwrightError, UsageError, did_you_mean
from rollwright.policies.adapters.host import actor_group, join_leaves, misfit
from rollwright.policies.adapters.onnx.model import OnnxModel, Port, describe_ports
from rollwright.policies.adapters.onnx.names import contradict, telling_words
from rollwright.policies.adapters.onnx.spec import OnnxSpec

EXPORT_MARK = "rollwright_version"
"""The metadata key by which our own exports are known."""
LAST_REWARD = "last_reward"
"""The input of our own exports that takes the reward of the step before."""
NOISE = "noise"
"""The input of our own flow exports that takes standard normal noise."""
FROZEN = "frozen_"
"""In our export of a correction, what the recurrent inputs of a frozen ONNX policy begin with."""
_REFERENCE_MOTION = {"joint_pos", "joint_vel", "body_pos_w", "body_quat_w"}
"""Outputs of mjlab's tracking exports. Their input `time_step` picks a row of these, and no action."""

Leaves = dict[str, np.ndarray]
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Feed:
    """An input, and how to make its column (N, ...) from the observation's leaves."""

    port: Port
    column: Callable[[Leaves], np.ndarray]
    batched: bool = True
    """False for an input that has no batch axis."""
    leaves: tuple[str, ...] = ()
    """The paths that it is made of, in their order. A constant has none."""
    channels_first: bool = False
    """Whether its one leaf is a camera whose channels are moved to the front."""


def pair_state(model: OnnxModel, spec: OnnxSpec) -> dict[str, str]:
    """Each recurrent input, with the output that holds its next value."""
    for name, output in spec.state.items():
        check_name(model, "state", name, "input")
        check_name(model, "state", output, "output")
    by_name = {name: re.sub(r"(?<![a-zA-Z])in(?![a-zA-Z])", "out", name) for name in model.inputs}
    found = {
        name: output
        for name, output in by_name.items()
        if output != name and output in model.outputs and name not in {*spec.inputs, *spec.constants}
    }
    return found | spec.state


def check_name(model: OnnxModel, key: str, name: str, side: str) -> None:
    names = list(model.inputs) if side == "input" else model.outputs
    if name not in names:
        raise UsageError(
            f"policy.{key}: {model.name} has no {side} {name!r} among {names}{did_you_mean(name, names)}"
        )


def line_to_add(key: str, value: object) -> str:
    """As JSON, which YAML reads as it is meant, whatever the names."""
    return f"put `{key}: {json.dumps(value, ensure_ascii=False)}` under `policy`"


class Inputs:
    """Matches the inputs that are not recurrent to an observation space, or refuses."""

    def __init__(self, model: OnnxModel, spec: OnnxSpec, space: Space, state: dict[str, str]) -> None:
        self._model, self._space, self._given = model, space, spec.inputs
        self._leaves: dict[str, Any] = dict(named_leaves(space))
        self._ports = [port for name, port in model.inputs.items() if name not in state]
        self._pixel_max = spec.pixel_max or (1 if model.from_ml_agents else None)
        for key, names in (("inputs", spec.inputs), ("constants", spec.constants)):
            for name in names:
                check_name(model, key, name, "input")
                if name in state or (key == "inputs" and name in spec.constants):
                    other = "state" if name in state else "constants"
                    raise UsageError(f"policy: {name!r} is under both `{key}` and `{other}`")
        sources = {
            port.name: spec.inputs.get(port.name, self._by_name(port.name))
            for port in self._ports
            if port.name not in spec.constants
        }
        self.feeds: list[Feed] = []
        self.scaled: set[tuple[str, str]] = set()
        """Each input, with a leaf that it gets divided by 255."""
        self.reads_reward = self.reads_noise = self._scales_pixels = False
        unmatched = []
        for port in self._ports:
            if port.name in spec.constants:
                self.feeds.append(self._constant(port, spec.constants[port.name]))
            elif port.name == NOISE and EXPORT_MARK in model.metadata and NOISE not in spec.inputs:
                self.reads_noise = True
            elif (source := sources[port.name]) is not None:
                self.feeds.append(self._feed(port, source))
            elif port.name == LAST_REWARD and EXPORT_MARK in model.metadata:
                self.reads_reward = True
            elif port.name == "action_masks" or 0 in port.shape:
                self.feeds.append(self._constant(port, 1))  # in ML-Agents' mask, 1 allows an action
            elif port.name == "time_step" and _REFERENCE_MOTION.issubset(model.outputs):
                self.feeds.append(self._constant(port, 0))
            else:
                unmatched.append(port)
        if unmatched:
            taken = [path for source in sources.values() if source is not None for path in _listed(source)]
            self.feeds.append(self._feed(unmatched[0], self._only_choice(unmatched, taken)))
        if spec.constants and not sources:
            raise self._misfit("with these policy.constants it reads no observation")
        if spec.pixel_max and not self._scales_pixels:
            raise self._misfit("policy.pixel_max is set, but no uint8 picture feeds a float input")

    def _by_name(self, name: str) -> str | None:
        """The leaf that a name stands for: its path, `obs/PATH`, or ML-Agents' `obs_0` in a Tuple."""
        paths = (name.removeprefix("obs/"), name, re.sub(r"^obs_(\d+)$", r"\1", name))
        return next((path for path in paths if path in self._leaves), None)

    def _only_choice(self, unmatched: list[Port], taken: list[str]) -> str:
        free = [path for path in self._leaves if path not in taken]
        name, choice, guess = unmatched[0].name, None, None
        # `obs/PATH` names its leaf, so no leaf of another name may stand in for it.
        if len(unmatched) == 1 and (free == [""] or not name.startswith("obs/")):
            akin = [path for path in free if telling_words(name) & telling_words(path)]
            if len(free) == 1:
                choice = free[0]
            elif (group := actor_group(self._space)) in free and not akin:
                choice = group
            elif group in free:
                guess = akin[0]
        problem = f"can't tell what feeds {', '.join(repr(port.name) for port in unmatched)}"
        if choice is not None and contradict(name, choice):
            problem += f": the leaf {choice!r} is left, but its name says that it is something else"
            guess = choice
        elif choice is not None:
            if taken and telling_words(name) != telling_words(choice):
                _log.warning(
                    "%s: the input %r gets the leaf %r only because that is left; if that is right, %s",
                    *(self._model.name, name, choice, line_to_add("inputs", self._given | {name: choice})),
                )
            return choice
        advice = (
            "name observation leaves under policy.inputs, a fixed value under policy.constants, "
            "or for a recurrent input its output under policy.state"
        )
        if guess is not None:
            line = line_to_add("inputs", self._given | {name: guess})
            advice = f"if {guess!r} is what it takes, {line}; otherwise {advice}"
        raise self._misfit(f"{problem}; {advice}")

    def _constant(self, port: Port, value: float | list[float]) -> Feed:
        batched = bool(port.shape) and not (len(port.shape) == 1 and isinstance(value, list))
        shape = port.shape[1:] if batched else port.shape
        row = np.array(value)
        if row.ndim == 0 and (None not in shape or 0 in shape):
            row = np.full([size or 0 for size in shape], value)
        with np.errstate(invalid="ignore"):
            cast = row.astype(port.dtype)
        if not _fits(row.shape, shape) or (port.dtype.kind != "f" and (cast != row).any()):
            raise UsageError(f"policy.constants: {value} does not fit the input {port}")
        return Feed(port, lambda leaves: np.repeat(cast[None], len(next(iter(leaves.values()))), 0), batched)

    def _feed(self, port: Port, source: str | list[str]) -> Feed:
        paths = tuple(_listed(source))
        if not paths:
            raise UsageError(f"policy.inputs.{port.name}: expected at least one observation leaf")
        for path in paths:
            if path not in self._leaves:
                raise self._misfit(f"the observation has no leaf {path!r}{did_you_mean(path, self._leaves)}")
        readers = [self._reader(port, path) for path in paths]
        read, leaf = readers[0], self._leaves[paths[0]]
        size = sum(math.prod(self._leaves[path].shape) for path in paths)
        if len(paths) == 1:
            if _fits(leaf.shape, port.shape[1:]) and port.shape:
                return Feed(port, read, leaves=paths)
            if is_camera(leaf) and _fits(
                (*leaf.shape[:-3], leaf.shape[-1], *leaf.shape[-3:-1]), port.shape[1:]
            ):
                return Feed(port, lambda leaves: np.moveaxis(read(leaves), -1, -3), True, paths, True)
            if leaf.shape == port.shape:
                return Feed(port, read, False, paths)
        if port.shape[1:] == (size,) or port.shape == (size,):
            batched = len(port.shape) == 2
            return Feed(port, lambda leaves: join_leaves([r(leaves) for r in readers]), batched, paths)
        given = f"{size} numbers" if len(paths) > 1 else f"shape {leaf.shape}"
        raise self._misfit(f"input {port.name!r} does not take an observation of {given}")

    def _reader(self, port: Port, path: str) -> Callable[[Leaves], np.ndarray]:
        """A function that gives one leaf in the port's dtype."""
        leaf, dtype = self._leaves[path], port.dtype
        if leaf.dtype.kind == "f" and dtype.kind != "f":
            raise self._misfit(f"input {port.name!r} takes {dtype}, and the observation is {leaf.dtype}")
        if dtype.kind != "f":
            return lambda leaves: _exactly(leaves[path], port)
        if _holds_pixels(leaf):
            self._scales_pixels = True
            if self._pixel_max is None:
                raise self._misfit(
                    f"a uint8 picture feeds the float input {port.name!r}; "
                    "set policy.pixel_max to 1 or 255, the value of white in training"
                )
            if self._pixel_max == 1:
                self.scaled.add((port.name, path))
                return lambda leaves: leaves[path].astype(dtype) / dtype.type(255)
        return lambda leaves: leaves[path].astype(dtype, copy=False)

    def _misfit(self, problem: str) -> UsageError:
        return misfit(
            f"{self._model.name} does not fit the env: {problem}", describe_ports(self._ports), self._space
        )


def _listed(source: str | list[str]) -> list[str]:
    return [source] if isinstance(source, str) else source


def _holds_pixels(leaf: Any) -> bool:
    """A camera, or a picture in another layout: channels first, grey, or a stack of grey ones."""
    return is_camera(leaf) or (
        isinstance(leaf, spaces.Box)
        and leaf.dtype == np.uint8
        and len(leaf.shape) > 1
        and leaf.high.max() == 255
    )


def _exactly(column: np.ndarray, port: Port) -> np.ndarray:
    cast = column.astype(port.dtype, copy=False)
    if cast is not column and (wrapped := cast != column).any():
        raise RollwrightError(
            f"the input {port.name!r} takes {port.dtype}, and the observation holds {column[wrapped][0]}"
        )
    return cast


def _fits(shape: tuple[int, ...], declared: tuple[int | None, ...]) -> bool:
    return len(shape) == len(declared) and all(b in (a, None) for a, b in zip(shape, declared, strict=True))

"""An experiment that is given as Python values, turned into what a file would hold."""

from __future__ import annotations

import functools
import json
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.config.document import Document, read_document
from rollwright.config.nodes import ConfigError, Keys, Node, build
from rollwright.config.parser import MAX_DEPTH, MAX_VALUES
from rollwright.config.writer import as_yaml
from rollwright.errors import UsageError
from rollwright.experiment.file.plan import Plan, make_plan
from rollwright.experiment.file.sweeps import split_keys
from rollwright.imports import UNIMPORTABLE

Experiment = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str]

_TARGET_KEYS = ("target", "setup", "scorer")
# Sections that a bare callable may stand for, each with its keys beside `target`.
_SECTIONS: dict[str, dict[str, str]] = {"env": {}, "wrappers": {}, "policy": {"type": "callable"}}


def plan_of(experiment: Experiment, overrides: Overrides, in_process: bool) -> tuple[Plan, dict[str, Any]]:
    """The plan, and by their targets the callables in it that no other process could import."""
    values = _Values(in_process)
    if isinstance(experiment, Mapping):
        data = values.plain(experiment, ())
        written, name, folder = Document(build(data, "", ()), as_yaml(data)), "experiment", Path.cwd()
    elif isinstance(experiment, str | os.PathLike):
        file = Path(os.path.expanduser(experiment))
        written, name, folder = read_document(file), file.stem.strip(". -"), file.absolute().parent
    else:
        raise UsageError(f"expected an experiment file's path or a dict, got a {type(experiment).__name__}")
    plan = make_plan(written, _as_arguments(overrides, values), name, folder)
    for run in plan.runs.values():
        for env in run.spec.envs:
            texts = (node.value for _, node in build(env.model_dump(), "", ()).walk())
            if env.fixed_workers and any(
                isinstance(text, str) and text in values.callables for text in texts
            ):
                raise run.document.error(
                    ("env",), "workers are other processes, and need a module's function"
                )
    return plan, values.callables


def _as_arguments(overrides: Overrides, values: _Values) -> list[str]:
    if isinstance(overrides, Mapping) and all(isinstance(key, str) for key in overrides):
        return [
            f"{key}={json.dumps(values.plain(value, split_keys(key)), ensure_ascii=False)}"
            for key, value in overrides.items()
        ]
    if isinstance(overrides, list | tuple) and all(isinstance(override, str) for override in overrides):
        return list(overrides)
    raise UsageError(
        "overrides must be a dict such as {'shared.train.steps': 5000}, or a list of 'KEY=VALUE'"
    )


@dataclass
class _Values:
    """Copies values as JSON would hold them, with a target's text in the place of each callable."""

    in_process: bool
    callables: dict[str, Any] = field(default_factory=dict)
    count: int = 0

    def plain(self, value: Any, keys: Keys) -> Any:
        self.count += 1
        if len(keys) > MAX_DEPTH or self.count > MAX_VALUES:
            raise _error(keys, f"past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values")
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            raise _error(keys, f"expected a finite number, got {value}")
        if value is None or isinstance(value, str | int | float):
            return json.loads(json.dumps(value))  # an enum's member becomes its value
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if isinstance(value, Mapping):
            if odd := [key for key in value if not isinstance(key, str)]:
                raise _error(keys, f"keys must be text, got {odd[0]!r:.100}")
            return {key: self.plain(item, (*keys, key)) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [self.plain(item, (*keys, index)) for index, item in enumerate(value)]
        return self._code(value, keys)

    def _code(self, value: Any, keys: Keys) -> Any:
        # As a sweep's `env.target` and an override's `wrappers.0` spell them too.
        words = [word for key in keys for word in split_keys(str(key)) if not word.isdecimal()]
        key = words[-1] if words and "kwargs" not in words else None
        if callable(value) and key in _TARGET_KEYS:
            return self._target(value, keys)
        if callable(value) and key in _SECTIONS:
            return {**_SECTIONS[key], "target": self._target(value, keys)}
        advice = (
            "give a function that makes it"
            if key in ("env", "target")
            else "give numbers, text, lists and dicts"
        )
        if "kwargs" in words:
            advice += ", or bind it to the `target` with a lambda"
        raise _error(keys, f"a {type(value).__name__} can't be stored with the results; {advice}")

    def _target(self, value: Callable[..., Any], keys: Keys) -> str:
        target = _where_defined(value)
        if target and not target.startswith("__main__:"):
            return target
        if not self.in_process:
            raise _error(
                keys,
                f"no other process can import {_name(value)}; "
                "pass in_process=True, or define it at the top of a module and import it",
            )
        target = target or next((name for name, known in self.callables.items() if known is value), None)
        if target is None:
            target = f"{UNIMPORTABLE}:{_name(value)}"
            target += f"#{len(self.callables) + 1}" if target in self.callables else ""
        self.callables[target] = value
        return target


def _where_defined(value: Any) -> str | None:
    """`module:name`, if that leads to this very object."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    found = sys.modules.get(module or "")
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{module}:{name}" if found is value else None


def _name(value: Any) -> str:
    named = value.func if isinstance(value, functools.partial) else value
    return getattr(named, "__name__", type(named).__name__)


def _error(keys: Keys, message: str) -> ConfigError:
    return Node(None, "", keys).error(message)

"""The frozen policy under a correction, where it is not a network of ours."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rollwright.data.context import Context
from rollwright.data.trees import Tree
from rollwright.errors import UsageError
from rollwright.imports import import_target
from rollwright.policies.adapters.lerobot.spec import LeRobotSpec
from rollwright.policies.adapters.making import AdapterSpec, make_adapter
from rollwright.policies.agent import Agent, Pipelines
from rollwright.policies.interface import Policy
from rollwright.policies.scripted import CallablePolicy
from rollwright.policies.spec import CallableSpec

ForeignSpec = CallableSpec | AdapterSpec | LeRobotSpec
_PATH_KEYS = ("path", "vec_normalize")
SHIPPED_ROOT = "ROLLWRIGHT_SHIPPED_ROOT"
"""On a cluster's node, this variable names the folder that stands for the root of the user's machine."""


def with_absolute_paths(spec: ForeignSpec, source_dir: Path) -> ForeignSpec:
    """So that the checkpoint can be loaded from anywhere. They are those of the user's machine."""
    root = os.environ.get(SHIPPED_ROOT, "/")
    found = {key: (source_dir / path.expanduser()).resolve() for key, path in _paths(spec)}
    moved = {
        key: "/" / path.relative_to(root) if path.is_relative_to(root) else path
        for key, path in found.items()
    }
    return spec.model_copy(update={key: str(path) for key, path in moved.items()})


def _on_this_machine(spec: ForeignSpec) -> ForeignSpec:
    root = os.environ.get(SHIPPED_ROOT, "")
    return spec.model_copy(
        update={key: f"{root}{path}" for key, path in _paths(spec) if os.path.exists(f"{root}{path}")}
    )


def digest(spec: ForeignSpec) -> str:
    """Of the policy's files. A server's policy has none."""
    total = hashlib.sha256()
    for _, path in _paths(_on_this_machine(spec)):
        if not path.exists():
            raise UsageError(f"this is a correction to the policy at {path}, which is not there")
        beside = path.with_name(f"{path.name}.data")  # where torch's exporter puts an ONNX model's weights
        for file in sorted(filter(Path.is_file, [path, beside, *path.glob("*")])):
            with file.open("rb") as content:
                total.update(hashlib.file_digest(content, "sha256").digest())
    return total.hexdigest()


def foreign_agent(
    spec: ForeignSpec, sha256: str, pipelines: Pipelines, signature: Mapping[str, Any]
) -> Agent:
    if digest(spec) != sha256:
        path = next(_paths(spec))[1]
        raise UsageError(f"this is a correction to the policy at {path}, which has changed since; restore it")
    spec = _on_this_machine(spec)
    if isinstance(spec, CallableSpec):
        return Agent(pipelines, _Callable(spec, pipelines))
    if isinstance(spec, LeRobotSpec):
        from rollwright.policies.adapters.lerobot.making import make_lerobot

        return Agent(pipelines, make_lerobot(spec, pipelines, None, Path()))
    policy = make_adapter(spec, pipelines.inputs, pipelines.actions, Path())
    policy.require_made_for(signature)
    return Agent(pipelines, policy)


def _paths(spec: ForeignSpec) -> Iterator[tuple[str, Path]]:
    return ((key, Path(path)) for key in _PATH_KEYS if isinstance(path := getattr(spec, key, None), str))


class _Callable(Policy):
    """A checkpoint doesn't know how many slots it will play in."""

    def __init__(self, spec: CallableSpec, pipelines: Pipelines) -> None:
        import_target(spec.target)  # a missing one is refused before any motion
        self._spec, self._pipelines = spec, pipelines
        self._policy: Policy | None = None

    def act(self, observations: Tree, context: Context) -> Tree:
        pipelines, count = self._pipelines, len(context.seeds)
        self._policy = self._policy or CallablePolicy(self._spec, pipelines.inputs, pipelines.actions, count)
        return self._policy.act(observations, context)

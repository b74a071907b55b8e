"""Making a task of Isaac Lab or mjlab from its id."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Mapping
from typing import Any

import gymnasium

from rollwright.envs.spec import EnvSpec
from rollwright.errors import UsageError, blamed_on, did_you_mean

_INTERFACE = ("num_envs", "device", "single_observation_space", "single_action_space")


def is_simulator(env: Any) -> bool:
    """Whether this is, or wraps, an env with the interface of Isaac Lab and mjlab."""
    inner = getattr(env, "unwrapped", env)
    return not isinstance(inner, gymnasium.vector.VectorEnv) and all(hasattr(inner, n) for n in _INTERFACE)


def make_task(spec: EnvSpec, seed: int | None) -> Any | None:
    """The simulator's env, or None if the id is not one of theirs."""
    module, _, task = str(spec.id).rpartition(":")
    if module and importlib.util.find_spec(module.partition(".")[0]):
        try:
            importlib.import_module(module)  # registers the task, as it does for Gymnasium
        except ModuleNotFoundError:
            return None  # Gymnasium reports it
    if registered := gymnasium.registry.get(task):
        return _isaac_lab(task, spec, seed) if "env_cfg_entry_point" in registered.kwargs else None
    if importlib.util.find_spec("mjlab"):
        tasks = importlib.import_module("mjlab.tasks.registry").list_tasks()
        if task in tasks:
            return _mjlab(task, spec, seed)
        if task.startswith("Mjlab-"):
            raise UsageError(f"mjlab has no task {task!r}{did_you_mean(task, tasks)}")
    elif task.startswith("Mjlab-"):
        raise UsageError(f"{task!r} needs mjlab, which is not installed: pip install mjlab")
    if task.startswith("Isaac-"):
        known = did_you_mean(task, gymnasium.registry)
        raise UsageError(
            f"{task!r} is not registered{known or '; env.setup must start Isaac Lab and import its tasks'}"
        )
    return None


def _isaac_lab(task: str, spec: EnvSpec, seed: int | None) -> Any:
    changes = dict(spec.kwargs)
    device, render_mode = changes.pop("device", "cuda:0"), changes.pop("render_mode", None)
    settings = importlib.import_module("isaaclab_tasks.utils").parse_env_cfg(task, device=device)
    return gymnasium.make(task, cfg=_changed(settings, spec, seed, changes), render_mode=render_mode)


def _mjlab(task: str, spec: EnvSpec, seed: int | None) -> Any:
    import torch

    changes = dict(spec.kwargs)
    device = changes.pop("device", "cuda:0" if torch.cuda.is_available() else "cpu")
    render_mode = changes.pop("render_mode", None)
    settings = importlib.import_module("mjlab.tasks.registry").load_env_cfg(task)
    make = importlib.import_module("mjlab.envs").ManagerBasedRlEnv
    return make(_changed(settings, spec, seed, changes), device=device, render_mode=render_mode)


def _changed(settings: Any, spec: EnvSpec, seed: int | None, changes: Mapping[str, Any]) -> Any:
    """The task's config with the run's seed and number of envs, and `kwargs` set in it."""
    settings.seed, settings.scene.num_envs = seed, spec.num_envs
    _assign(settings, changes, ("env", "kwargs"))
    return settings


def _assign(settings: Any, changes: Mapping[str, Any], keys: tuple[str, ...]) -> None:
    known = settings if isinstance(settings, dict) else vars(settings)
    for key, value in changes.items():
        if key not in known:
            with blamed_on(*keys, key):
                raise UsageError(f"the task's config has no {key!r} here{did_you_mean(key, known)}")
        old = known[key]
        if isinstance(value, Mapping) and (isinstance(old, dict) or hasattr(old, "__dict__")):
            _assign(old, value, (*keys, key))
            continue
        if isinstance(old, bool | int | float) and value is not None and _kind(value) != _kind(old):
            with blamed_on(*keys, key):
                raise UsageError(f"expected {_kind(old)} like the task's {old!r}, got {value!r:.100}")
        known[key] = tuple(value) if isinstance(old, tuple) and isinstance(value, list) else value


def _kind(value: Any) -> str:
    return (
        "true or false" if isinstance(value, bool) else "a number" if isinstance(value, int | float) else ""
    )

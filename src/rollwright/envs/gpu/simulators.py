"""Making a task of Isaac Lab or mjlab from its id."""

from __future__ import annotations

import importlib
import importlib.util
import logging
import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import gymnasium

from rollwright.envs.spec import EnvSpec
from rollwright.errors import UsageError, blamed_on, did_you_mean

_INTERFACE = ("num_envs", "device", "single_observation_space", "single_action_space")
_ISAAC, _RSL_RL = ("Isaac-", "IsaacContrib-"), "rsl_rl_cfg_entry_point"
_log = logging.getLogger(__name__)
_runtimes = ExitStack()  # never closed: closing Isaac Sim ends the process, and it closes itself at exit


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
    if task.startswith(_ISAAC) and task not in gymnasium.registry and _isaac_launcher():
        importlib.import_module("isaaclab_tasks")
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
    if task.startswith(_ISAAC):
        raise UsageError(f"{task!r} is not registered{_isaac_hint(task)}")
    return None


def _isaac_launcher() -> Any | None:
    """Isaac Lab 3's, whose tasks can be imported before it starts. Earlier releases need `env.setup`."""
    try:
        return getattr(importlib.import_module("isaaclab.app"), "launch_simulation", None)
    except ModuleNotFoundError as error:
        if error.name not in ("isaaclab", "isaaclab.app"):
            raise
        return None


def _isaac_hint(task: str) -> str:
    """Isaac Lab 3 renamed its tasks, and the nearest spelling of an old id can be another robot's."""

    def plain(name: str) -> str:
        return re.sub(r"^Isaac(Contrib)?-|-v\d+$|-", "", name).lower()

    tasks = [name for name in gymnasium.registry if name.startswith(_ISAAC)]
    if renamed := [name for name in tasks if plain(name) == plain(task)]:
        return f"; this Isaac Lab calls it {renamed[0]!r}"
    if tasks:
        return did_you_mean(task, tasks)
    return "; install Isaac Lab 3. With an earlier one, env.setup must start Isaac Lab and import its tasks"


def _isaac_lab(task: str, spec: EnvSpec, seed: int | None) -> Any:
    changes = dict(spec.kwargs)
    device, render_mode = changes.pop("device", "cuda:0"), changes.pop("render_mode", None)
    launch, presets = _isaac_launcher(), {}
    if "overrides" in changes:
        presets["overrides"] = overrides = changes.pop("overrides")
        if not (launch and isinstance(overrides, list) and all("=" in str(item) for item in overrides)):
            with blamed_on("env", "kwargs", "overrides"):
                raise UsageError("expected Isaac Lab 3, and a list such as [physics=newton_mjwarp]")
    utils = importlib.import_module("isaaclab_tasks.utils")
    try:
        settings = utils.parse_env_cfg(task, device=device, **presets)
    except ValueError as error:
        if not presets:
            raise
        with blamed_on("env", "kwargs", "overrides"):
            raise UsageError(str(error)) from None
    trainer = _isaac_trainer(utils, task, presets.get("overrides", []))
    _changed(settings, spec, seed, changes)
    if launch:  # after the changes, since the config decides which runtime is needed
        _runtimes.enter_context(launch(settings, {"device": device, "headless": True}))
    return _with_trainer(gymnasium.make(task, cfg=settings, render_mode=render_mode), trainer)


def _isaac_trainer(utils: Any, task: str, overrides: list[str]) -> Any | None:
    """The task's config for rsl_rl, if it has one."""
    if _RSL_RL not in gymnasium.registry[task].kwargs:
        return None
    try:
        if hasattr(utils, "resolve_task_config"):  # from release 3, where a preset can change it
            return utils.resolve_task_config(task, _RSL_RL, overrides=overrides)[1]
        return utils.load_cfg_from_registry(task, _RSL_RL)
    except ImportError as error:
        _log.warning("the task's observation groups are unknown: its rsl_rl config can't load: %s", error)
        return None


def _with_trainer(env: Any, trainer: Any) -> Any:
    """Only the trainer's config says which groups are privileged, and whether actions are clipped."""
    for name in ("obs_groups", "clip_actions"):
        setattr(env.unwrapped, name, getattr(trainer, name, None))
    return env


def _mjlab(task: str, spec: EnvSpec, seed: int | None) -> Any:
    import torch

    changes = dict(spec.kwargs)
    device = changes.pop("device", "cuda:0" if torch.cuda.is_available() else "cpu")
    render_mode = changes.pop("render_mode", None)
    registry = importlib.import_module("mjlab.tasks.registry")
    settings = _changed(registry.load_env_cfg(task), spec, seed, changes)
    env = importlib.import_module("mjlab.envs").ManagerBasedRlEnv(
        settings, device=device, render_mode=render_mode
    )
    return _with_trainer(env, registry.load_rl_cfg(task))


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

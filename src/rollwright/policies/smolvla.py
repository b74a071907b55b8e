"""Fine-tuning a SmolVLA: from LeRobot's folder to a checkpoint, and back."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from rollwright.connectors.connector import EnvSpaces, join_states, state_under
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.data.arrays import to_host
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError
from rollwright.policies.adapters.lerobot.folder import PolicyFolder
from rollwright.policies.adapters.lerobot.making import require_fit
from rollwright.policies.adapters.lerobot.origin import ORIGIN, read_origin
from rollwright.policies.adapters.lerobot.spec import LeRobotSpec
from rollwright.policies.adapters.lerobot.tuning import make_backbone, make_expert, require_tunable
from rollwright.policies.agent import Agent, Pipelines
from rollwright.policies.config import PolicyConfig
from rollwright.policies.saved import Checkpoint

FOLDER = "pretrained_model"
"""In a run's folder."""
_log = logging.getLogger(__name__)


def from_folder(
    spec: LeRobotSpec,
    env: BatchedEnv,
    spaces: EnvSpaces,
    signature: Mapping[str, Any],
    connectors: ConnectorsSpec,
    source_dir: Path,
) -> Checkpoint:
    """PPO's start. It holds the action expert, and names the folder for the rest."""
    folder = PolicyFolder(source_dir / Path(spec.path).expanduser())
    require_tunable(folder)
    if spec.replan_steps:
        raise UsageError("in training, env.chunk sets the rows that are played; leave out replan_steps")
    require_fit(folder, spec, Pipelines(spaces, connectors), env)
    rate = env.signature.get("control_hz") or env.fps or spec.control_hz
    spec = spec.model_copy(update={"path": str(folder.path), "control_hz": rate})  # the checkpoint may move
    config = PolicyConfig.for_env(spaces, signature, spec, connectors, normalize_observations=False)
    pipelines = config.pipelines()
    weights = {name: to_host(w) for name, w in make_expert(spec, pipelines, {}).state_dict().items()}
    if broken := [name for name, weight in weights.items() if not np.isfinite(weight).all()]:
        raise UsageError(f"{folder.path}: the weight {broken[0]} holds NaN or infinity")
    state = {**pipelines.get_state(), **join_states(network=weights)}
    return Checkpoint(config.model_copy(update={"imitated": True}), state, trained=True, progress={})


def is_smolvla(policy: Checkpoint | Agent) -> TypeGuard[Checkpoint]:
    return isinstance(policy, Checkpoint) and isinstance(policy.config.network, LeRobotSpec)


def to_folder(checkpoint: Checkpoint, path: Path) -> None:
    """Write it as a folder that LeRobot loads. Only an earlier such folder is replaced."""
    config, spec = checkpoint.config, checkpoint.config.network
    assert isinstance(spec, LeRobotSpec)
    if path.exists() and (not (path / ORIGIN).is_file() or path.resolve() == Path(spec.path)):
        raise UsageError(f"{path} exists and is no export that can be replaced; move it, or choose another")
    config.pipelines().set_state(checkpoint.state)  # refuses a backbone that has changed
    if config.connectors.observation or config.connectors.action:
        _log.warning(f"{path} does not hold the run's connectors; whatever plays it must do their work")
    known: dict[str, Any]
    known = {key: config.signature[key] for key in ("joint_names", "units") if key in config.signature}
    origin = read_origin(Path(spec.path))
    origin = origin.model_copy(update={**known, "rate_hz": spec.control_hz or origin.rate_hz})
    model = make_backbone(spec).model
    from rollwright.policies.adapters.lerobot.export import write_folder

    write_folder(model, state_under("network.actor", checkpoint.state), config.chunk or 1, origin, path)

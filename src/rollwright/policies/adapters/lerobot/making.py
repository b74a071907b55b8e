"""From `policy: {type: lerobot}` to a policy that fits its env. Nothing here moves it."""

from __future__ import annotations

import importlib.util
from pathlib import Path

import numpy as np

from rollwright.datasets.columns import ActionColumn
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError
from rollwright.policies.adapters.lerobot.features import (
    Frames,
    action_column,
    refuse_radians_for_degrees,
    require_actions_in_range,
)
from rollwright.policies.adapters.lerobot.folder import PolicyFolder
from rollwright.policies.adapters.lerobot.origin import read_origin, require_same_robot
from rollwright.policies.adapters.lerobot.policy import LeRobotPolicy
from rollwright.policies.adapters.lerobot.spec import LeRobotSpec
from rollwright.policies.agent import Pipelines


def make_lerobot(
    spec: LeRobotSpec, pipelines: Pipelines, env: BatchedEnv | None, source_dir: Path
) -> LeRobotPolicy:
    """Under a correction there is no env: the policy was held to it as the correction's training began."""
    folder = PolicyFolder(source_dir / Path(spec.path).expanduser())
    frames, actions = require_fit(folder, spec, pipelines, env)
    rows = _rows_played(folder, spec, pipelines.chunk, env is not None and env.hardware)
    if folder.config.history > 1 and (pipelines.chunk or 1) > 1:
        if pipelines.observation.pieces:
            raise UsageError(
                f"the policy looks at the last {folder.config.history} ticks, and with env.chunk observation "
                "connectors see only each chunk's first; leave out the connectors or env.chunk"
            )
        if env is None:
            raise UsageError(
                f"the policy looks at the last {folder.config.history} ticks, "
                "which a correction can't give it with env.chunk"
            )
        env.request_ticks()
    require_lerobot(folder)
    from rollwright.policies.adapters.lerobot.model import Model, blamed_on_folder

    model = Model(folder, spec.device)
    with blamed_on_folder(folder, "policy fails on a blank observation"):  # which also warms it up
        tried = model.actions(model.predict([frames.blank()] * folder.config.history, "", seed=0))
    if not np.isfinite(tried).all():
        raise UsageError(f"{folder.path}: the policy gives NaN or infinity on a blank observation")
    return LeRobotPolicy(model, frames, actions, rows, pipelines.chunk is not None)


def require_fit(
    folder: PolicyFolder, spec: LeRobotSpec, pipelines: Pipelines, env: BatchedEnv | None
) -> tuple[Frames, ActionColumn]:
    frames = Frames(folder, pipelines.inputs, spec.columns)
    actions = action_column(folder, pipelines.actions, pipelines.chunk)
    if env is not None:
        require_same_robot(origin := read_origin(folder.path), spec.control_hz, env)
        if env.hardware:
            require_actions_in_range(folder, actions)
            if not (origin.units or pipelines.action.pieces):  # a connector may convert them
                refuse_radians_for_degrees(folder, env.signature)
    return frames, actions


def require_lerobot(folder: PolicyFolder) -> None:
    kind = folder.config.type
    needed = {"act": [], "diffusion": ["diffusers"], "smolvla": ["transformers"]}[kind]
    for module in ["lerobot", "torch", "torchvision", *needed]:
        if importlib.util.find_spec(module) is None:
            package = f"lerobot[{kind}]" if needed else "lerobot"
            raise UsageError(
                f"{module} is not installed; on Python 3.12 or later run: pip install '{package}'"
            )


def _rows_played(folder: PolicyFolder, spec: LeRobotSpec, chunk: int | None, hardware: bool) -> int:
    """Of each prediction."""
    config = folder.config
    if chunk and spec.replan_steps:
        raise UsageError("policy.replan_steps is for an env without chunks; env.chunk already sets the rows")
    rows = chunk or spec.replan_steps or config.n_action_steps
    if rows > config.rows:
        raise UsageError(f"the policy predicts {config.rows} rows, and policy.replan_steps asks for {rows}")
    if rows > 1 and config.temporal_ensemble_coeff is not None:
        raise UsageError(
            f"this ACT averages a new prediction into every tick, so it can't play {rows} rows at once"
        )
    if hardware and rows > 1 and not chunk:
        raise UsageError(
            f"on hardware this policy needs env.chunk, such as {rows}: the robot can judge a chunk's age, "
            "and show it for approval, only when it gets the chunk whole"
        )
    return rows

"""A SmolVLA in the parts that a checkpoint is made of: a connector that is frozen, and a flow that learns."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from rollwright.connectors.connector import State
from rollwright.errors import UsageError
from rollwright.policies.adapters.lerobot.folder import PolicyFolder
from rollwright.policies.adapters.lerobot.making import require_lerobot
from rollwright.policies.adapters.lerobot.spec import LeRobotSpec
from rollwright.policies.agent import Pipelines
from rollwright.policies.interface import Policy

if TYPE_CHECKING:
    from rollwright.policies.adapters.lerobot.backbone import Backbone
    from rollwright.policies.adapters.lerobot.expert import Expert


def require_tunable(folder: PolicyFolder) -> None:
    if folder.config.type != "smolvla":
        raise UsageError(
            f"of LeRobot's policies only SmolVLA can be fine-tuned, and this one is {folder.config.type}"
        )
    relative = any(
        step.registry_name == "absolute_actions_processor" and step.config.get("enabled")
        for step in folder.postprocessor
    )
    if relative or folder.config.adapt_to_pi_aloha:
        raise UsageError("a SmolVLA with relative actions or adapt_to_pi_aloha can't be fine-tuned")


def make_backbone(spec: LeRobotSpec) -> Backbone:
    if not Path(spec.path).is_dir():
        raise UsageError(f"the checkpoint needs the folder {spec.path}, which holds its frozen backbone")
    folder = PolicyFolder(Path(spec.path))
    require_lerobot(folder)
    from rollwright.policies.adapters.lerobot.backbone import Backbone

    return Backbone(spec, folder)


def make_expert(spec: LeRobotSpec, pipelines: Pipelines, weights: State) -> Expert:
    model = make_backbone(spec).model
    from rollwright.policies.adapters.lerobot.expert import Expert

    return Expert(model, pipelines.actions, pipelines.chunk, weights)


def expert_policy(spec: LeRobotSpec, pipelines: Pipelines, weights: State) -> Policy:
    expert = make_expert(spec, pipelines, weights)
    from rollwright.policies.adapters.lerobot.expert import ExpertPolicy

    return ExpertPolicy(expert, pipelines.actions)

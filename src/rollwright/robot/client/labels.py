"""The operator's label, as a step's result has it."""

from __future__ import annotations

import hashlib
import os
from typing import Any

from rollwright.robot.client.result import Result


def opaque(key: str) -> str:
    """A key may name a run, which a blind trial keeps from the robot's machine."""
    return key and hashlib.sha256(os.fsencode(key)).hexdigest()[:32]


def read_label(message: Any, robot: Any) -> dict[str, Any]:
    """Only what was said, at the `robot` of this description. Where the verdict is the reward, that too."""
    label: dict[str, Any] = {}
    if message.void:
        label |= {"void": True, "void_reason": message.reason}
    elif message.HasField("success"):
        label["success"] = message.success
        label |= {"reward": float(message.success)} if robot.operator_reward else {}
        if robot.rubric:  # a failure whose stage is not given must not keep the credit of a success
            label |= {"score": None, "stage": None}
    if message.HasField("score") and not message.void:
        label |= {"score": message.score, "stage": message.stage or None}
    return label | ({"note": message.note} if message.note else {})


def apply_label(result: Result, label: dict[str, Any]) -> None:
    info = result.info
    info["operator_label"] = label
    if label.get("void"):
        info |= {"is_success": False, "end_reason": "void", "cut_short": True}
        result.terminated, result.truncated = False, True
    elif "success" in label:
        info["is_success"] = label["success"]


def reward_success(result: Result) -> None:
    """1 for a success, on its last row, and 0 for all else. A success or a failure by key terminates."""
    info = result.info
    ended = (result.terminated or result.truncated) and not info.get("cut_short")
    result.reward = float(ended and info.get("is_success", info.get("success")) == 1)
    info.pop("reward_missing", None)
    if result.reward or info.get("end_reason") == "failure":
        result.terminated, result.truncated = True, False
    if "ticks" in info:
        info["ticks"].rewards[:] = 0.0
        info["ticks"].rewards[-1:] = result.reward

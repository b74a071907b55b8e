"""The operator's labels in their form on the link."""

from __future__ import annotations

from typing import Any

from rollwright.robot.protocol.v1 import pb
from rollwright.robot.safety.labels import partial_credit
from rollwright.robot.safety.messages import Label
from rollwright.robot.safety.snapshot import Snapshot


def add_label(reply: Any, label: Label | None, robot: Snapshot) -> None:
    reply.label_revision = robot.label_revision
    if label and (label.success is not None or label.stages is not None or label.void or label.note):
        reply.label.CopyFrom(_message(label, robot))
        if label.void or label.success is not None:  # all that a 0.1.0 client reads
            reply.success = bool(label.success) and not label.void


def add_corrections(description: Any, robot: Snapshot) -> None:
    description.label_revision = robot.label_revision
    description.corrections.extend(_message(label, robot) for label in robot.corrected.values())


def _message(label: Label, robot: Snapshot) -> Any:
    said = {"success": label.success, "void": label.void, "reason": label.reason, "note": label.note}
    return pb.Label(key=label.key, **said, **partial_credit(label, robot.rules.rubric))

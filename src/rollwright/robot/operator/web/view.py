"""What the page is told, as JSON values. Pure, and users' text in it has been through `printable`."""

from __future__ import annotations

import base64
import math
from typing import Any

import numpy as np

from rollwright.robot.operator import screen
from rollwright.robot.safety.episode import Stage
from rollwright.robot.safety.labels import REVIEW_S
from rollwright.robot.safety.limits import JointLimits
from rollwright.robot.safety.messages import Label, Prompt
from rollwright.robot.safety.snapshot import Snapshot
from rollwright.robot.safety.states import PLAYING, State
from rollwright.text import printable

MAX_ROWS = 1000  # of a chunk, that are listed
MAX_POINTS = 200  # of a joint's path, that are drawn


def hello(name: str, robot: Snapshot, cameras: list[str], jog: str | None) -> dict[str, Any]:
    rules = robot.rules
    kind = "hardware" if rules.hardware else "simulator" if rules.limits else "served env"
    return {
        "type": "hello",
        "name": printable(name),
        "about": f"{kind}, approve {rules.approve}",
        "joints": _joints(rules.limits) if rules.limits else [],
        "cameras": [{"name": path, "label": printable(path)} for path in cameras],
        "paced": rules.paced,
        "jog": jog,
        "rubric": list(map(printable, rules.rubric)),
    }


def state(robot: Snapshot) -> dict[str, Any]:
    client, (tone, title, detail) = robot.client, screen.headline(robot)
    return {
        "type": "state",
        "now": robot.now,
        "tone": tone,
        "title": title,
        "detail": printable(detail),
        "halted": robot.halt is not None,
        "stopped": robot.stopped_by is not None,
        "fault": printable(robot.fault or ""),
        "paused": robot.runs_paused,
        "hand": _hand(robot),
        "resting": robot.at_rest,
        "started": robot.stage is Stage.STARTED,
        "running": _label(robot.running_label, robot),
        "last": _label(robot.last_label, robot),
        "torque": {True: "Torque is on", False: "Torque is off", None: "Torque is as found"}[robot.torque],
        "position": None if robot.reading.position is None else robot.reading.position.tolist(),
        "target": None if robot.target is None else robot.target.tolist(),
        "task": printable(client.task),
        "episode": printable(_episode(robot)),
        "success": screen.success_text(robot),
        "clock": screen.clock_text(robot),
        "used": robot.used_s / robot.duration_s if robot.duration_s else 0,
        "status": client.text and {"text": printable(client.text[0]), "at": client.text[1]},
        "values": [
            {"name": printable(name), "value": _finite(value), "text": f"{value:.6g}", "at": at}
            for name, value, at in client.values
        ],
    }


def prompt(robot: Snapshot) -> dict[str, Any]:
    asked = robot.prompt
    return {"type": "prompt", "prompt": asked and _question(asked, robot)}


def _question(asked: Prompt, robot: Snapshot) -> dict[str, Any]:
    limits, rows = robot.rules.limits, asked.chunk.rows if asked.chunk else ()
    way, motion, listed = screen.motion_of(asked, limits), None, None
    if limits and way is not None:
        motion = [_motion(path, _decimals(span)) for path, span in zip(way.T, _spans(limits), strict=True)]
    if asked.chunk:
        more = [f"and {len(rows) - MAX_ROWS} more"] if len(rows) > MAX_ROWS else []
        listed = "\n".join(map(printable, [*screen.action_lines(rows[:MAX_ROWS], limits), *more]))
    return {
        "number": asked.number,
        "kind": asked.kind,
        "question": printable(screen.question_text(asked, robot)),
        "hint": _hint(asked, robot),
        "motion": motion,
        "rows": listed,
        "scene": {path: base64.b64encode(jpeg).decode() for path, jpeg in _earlier_pictures(asked, robot)},
    }


def _earlier_pictures(asked: Prompt, robot: Snapshot) -> tuple[tuple[str, bytes], ...]:
    return robot.shared_scene.pictures if asked.kind == "start" and robot.shared_scene else ()


def _label(label: Label | None, robot: Snapshot) -> dict[str, Any] | None:
    if label is None:
        return None
    text = screen.label_text(label, robot.rules.rubric)
    texts = {"name": label.name, "text": text, "note": label.note}
    flags = {"number": label.episode, "void": label.void, "cut_short": label.cut_short}
    return flags | {key: printable(text) for key, text in texts.items()}


def _hint(asked: Prompt, robot: Snapshot) -> str:
    if asked.kind == "label":
        return "Your answer is the episode's result."
    if asked.kind == "review":
        return f"The run ends in {REVIEW_S:g} s, unless you correct it or add a note."
    if _earlier_pictures(asked, robot):
        return "That episode's first frame lies over the camera. Match it, then keep clear of the arm."
    if asked.chunk is None:
        return "Keep clear of the arm." if robot.rules.limits else ""
    rows = len(asked.chunk.rows)
    if robot.rules.limits is None:
        return f"{rows} rows."
    if robot.hand_engaged:
        return "Once you approve, the operator's hand has the arm in place of these rows."
    return (
        f"{rows} rows, {rows / robot.rules.control_hz:.1f} s. Drawn as sent: max_speed may shorten the way."
    )


def _motion(path: np.ndarray, decimals: int) -> dict[str, Any]:
    """`path` is one joint's, from where it is now."""
    furthest = path[np.abs(path - path[0]).argmax()] - path[0]
    return {
        "path": _thinned(path).tolist(),
        "moves": f"{path[-1] - path[0]:+z.{decimals}f}",
        "remark": f"furthest {furthest:+z.{decimals}f}",
    }


def _thinned(path: np.ndarray) -> np.ndarray:
    """Keeps the ends, and each stretch's least and greatest value, so that no spike is hidden."""
    if len(path) <= MAX_POINTS:
        return path
    stretches = np.array_split(np.arange(len(path)), MAX_POINTS // 2 - 1)
    extremes = [rows[pick(path[rows])] for rows in stretches for pick in (np.argmin, np.argmax)]
    return path[np.sort([0, *extremes, len(path) - 1])]


def _episode(robot: Snapshot) -> str:
    """Questions and events call a run's episode by its index, which counts from 0."""
    text = screen.episode_text(robot)
    return f"{text} (index {robot.episode_name})" if robot.client.progress else text


def _hand(robot: Snapshot) -> str | None:
    if not robot.rules.teleop or robot.state not in PLAYING:
        return None
    if robot.hand_alone:
        return "alone"
    return "engaged" if robot.state is State.TAKEN_OVER else "ready"


def _joints(limits: JointLimits) -> list[dict[str, Any]]:
    return [
        {
            "name": printable(name),
            "unit": printable(limits.units[joint]) if limits.units else "",
            "low": limits.low[joint],
            "high": limits.high[joint],
            "gripper": bool(limits.grippers[joint]),
            "decimals": _decimals(span),
        }
        for joint, (name, span) in enumerate(zip(limits.names, _spans(limits), strict=True))
    ]


def _spans(limits: JointLimits) -> np.ndarray:
    return limits.high - limits.low


def _decimals(span: float) -> int:
    """Three for a range in radians, and one for a range in degrees."""
    return min(3, max(0, 3 - math.floor(math.log10(span))))


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None

"""What the console says. Pure, and every line is passed through `printable` before it is shown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rollwright.robot.safety.limits import JointLimits
from rollwright.robot.safety.messages import Note, Prompt
from rollwright.robot.safety.snapshot import Snapshot

KEYS = "keys: Enter approve, x reject, s or space STOP, r release, h park, t cut torque, Ctrl+C quit"

_NOTES = {
    "connect": "{client} connected",
    "disconnect": "{client} left: {why}",
    "task": "task: {task}",
    "stop": "STOPPED by {by}. Nothing moves until it is released (r, or `rollwright release`).",
    "fault": "FAULT: {message}. The arm holds until it is released (r, or `rollwright release`).",
    "release": "released by {by}; nothing moves until a client asks",
    "pause": "runs are paused. After any release, g or `rollwright release --let-runs-move` lets them MOVE.",
    "resume": "runs resumed by {by}: keep clear",
    "approve": "approved",
    "reject": "rejected",
    "label": "episode {name} labelled: success {success}",
    "refusal": "refused: {message}",
    "warning": "warning: {message}",
    "shutdown": "shutting down",
}


def note_line(note: Note, is_arm: bool) -> str | None:
    details = note.details
    if note.event == "timing":
        duration = "no limit" if details["duration_s"] is None else f"{details['duration_s']:g} s"
        return f"episode timing: duration {duration}, cooldown {details['cooldown_s']:g} s"
    if note.event == "refusal" and details["code"] == "lost":
        return None  # its departure has been shown
    if note.event == "torque":
        return f"torque {'on' if details['on'] else 'off'}"
    if note.event == "state":
        return details["state"] if details["state"] in ("homing", "parking") else None
    if note.event == "episode_end":
        return "episode {name} ended after {used_s:.1f} s: {reason}".format(**details) if is_arm else None
    return _NOTES[note.event].format(**details) if note.event in _NOTES else None


def prompt_lines(prompt: Prompt, robot: Snapshot) -> list[str]:
    """The last line is the question."""
    limits, start, task = robot.rules.limits, prompt.start, f"task: {robot.client.task or '--'}"
    if prompt.kind == "label":
        return [task, f"Did episode {robot.episode_name} succeed? y or n"]
    if prompt.chunk:
        rows, duration_s = prompt.chunk.rows, robot.duration_s
        left = "no limit" if duration_s is None else f"{max(0.0, duration_s - robot.used_s):.1f} s left"
        return [
            f"-- chunk {robot.chunks} of episode {robot.episode_name}: {len(rows)} rows --",
            f"time: {robot.used_s:.1f} s used, {left}",
            task,
            *_status_lines(robot),
            *(_motion_lines(limits, start, rows) if limits and start is not None else ()),
            f"Run chunk {robot.chunks}? Enter approves, x rejects, a shows all actions",
        ]
    parks, question, table = prompt.kind == "park", "Set the scene. Start?", []
    if limits:
        goal = "home" if limits.start is None else "to the start pose"
        question = "Move the arm home?" if parks else f"Set the scene. Turn torque on and move {goal}?"
    if limits and start is not None:
        table = _motion_lines(limits, start, (limits.way_home if parks else limits.way_to_start)(start))
    return [
        f"-- before episode {robot.episode_name} --",
        task,
        *(_status_lines(robot) if robot.client.values or robot.client.text else ()),
        *table,
        f"{question} Enter approves, x rejects",
    ]


def _status_lines(robot: Snapshot) -> list[str]:
    """Pushed values and text, with their age; `--` until there is one."""
    now, client = robot.now, robot.client
    lines = [f"value {name}: {value:.6g} ({now - at:.1f} s ago)" for name, value, at in client.values]
    text = f"{client.text[0]} ({now - client.text[1]:.1f} s ago)" if client.text else "--"
    return [*(lines or ["values: --"]), f"status: {text}"]


def action_lines(rows: Sequence[Any], limits: JointLimits | None) -> list[str]:
    if limits is None:
        return [f"{index:>4} {row}" for index, row in enumerate(rows)]
    widths = [max(10, len(name)) for name in limits.names]
    header = " row " + " ".join(f"{name:>{width}}" for name, width in zip(limits.names, widths, strict=True))
    return [header] + [
        f"{index:>4} " + " ".join(f"{value:>{width}.4f}" for value, width in zip(row, widths, strict=True))
        for index, row in enumerate(rows)
    ]


def _motion_lines(limits: JointLimits, start: np.ndarray, rows: Sequence[np.ndarray]) -> list[str]:
    """For each joint: where it ends, and the furthest that it gets from here on the way."""
    width = max(5, *map(len, limits.names))
    lines = [f"  {'joint':<{width}} {'now':>10} {'end':>10} {'moves':>10} {'furthest':>10}"]
    for name, here, path in zip(limits.names, start, np.transpose(rows), strict=True):
        furthest = path[np.abs(path - here).argmax()] - here
        lines.append(
            f"  {name:<{width}} {here:>10.3f} {path[-1]:>10.3f} {path[-1] - here:>+10.3f} {furthest:>+10.3f}"
        )
    return lines

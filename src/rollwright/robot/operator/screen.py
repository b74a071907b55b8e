"""What the console says. Pure, and every line is passed through `printable` before it is shown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rollwright.robot.safety.limits import Limits, fill
from rollwright.robot.safety.messages import Note, Prompt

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
    "label": "episode {episode} labelled: success {success}",
    "refusal": "refused: {message}",
    "warning": "warning: {message}",
    "shutdown": "shutting down",
}


@dataclass(frozen=True)
class View:
    """The facts around a prompt, at one moment."""

    now: float
    limits: Limits | None
    episode: int
    chunk: int
    used_s: float
    duration_s: float | None
    task: str
    values: Mapping[str, tuple[float, float]]
    text: tuple[str, float] | None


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
        return "episode {episode} ended after {used_s:.1f} s: {reason}".format(**details) if is_arm else None
    return _NOTES[note.event].format(**details) if note.event in _NOTES else None


def prompt_lines(prompt: Prompt, view: View) -> list[str]:
    """The last line is the question."""
    if prompt.kind == "label":
        return [f"task: {view.task or '--'}", f"Did episode {view.episode - 1} succeed? y or n"]
    if prompt.kind == "chunk":
        left = (
            "no limit" if view.duration_s is None else f"{max(0.0, view.duration_s - view.used_s):.1f} s left"
        )
        return [
            f"-- chunk {view.chunk} of episode {view.episode}: {len(prompt.rows)} rows --",
            f"time: {view.used_s:.1f} s used, {left}",
            f"task: {view.task or '--'}",
            *status_lines(view),
            *_motion_lines(view.limits, prompt.start, np.array(prompt.rows) if view.limits else None),
            f"Run chunk {view.chunk}? Enter approves, x rejects, a shows all actions",
        ]
    limits, start = view.limits, prompt.start
    way = None
    if limits is not None and start is not None:
        poses = [start]
        for waypoint in [*([] if limits.at_home(start) else limits.park_path), limits.home]:
            poses.append(fill(waypoint, poses[-1]))
        way = np.array(poses)
    if prompt.kind == "park":
        question = "Move the arm home?"
    else:
        question = "Set the scene. " + ("Start?" if limits is None else "Turn torque on and move home?")
    return [
        f"-- before episode {view.episode} --",
        f"task: {view.task or '--'}",
        *_motion_lines(limits, start, way),
        f"{question} Enter approves, x rejects",
    ]


def status_lines(view: View) -> list[str]:
    """Pushed values and text, with their age; `--` until there is one."""
    lines = [f"{name}: {value:.6g} ({view.now - at:.1f} s ago)" for name, (value, at) in view.values.items()]
    text = f"{view.text[0]} ({view.now - view.text[1]:.1f} s ago)" if view.text else "--"
    return [*([f"value {line}" for line in lines] or ["values: --"]), f"status: {text}"]


def action_lines(prompt: Prompt, limits: Limits | None) -> list[str]:
    if limits is None:
        return [f"{index:>4} {row}" for index, row in enumerate(prompt.rows)]
    widths = [max(10, len(name)) for name in limits.names]
    header = " row " + " ".join(f"{name:>{width}}" for name, width in zip(limits.names, widths, strict=True))
    return [header] + [
        f"{index:>4} " + " ".join(f"{value:>{width}.4f}" for value, width in zip(row, widths, strict=True))
        for index, row in enumerate(prompt.rows)
    ]


def _motion_lines(limits: Limits | None, start: np.ndarray | None, rows: np.ndarray | None) -> list[str]:
    """For each joint: where it ends, and the furthest that it gets from here on the way."""
    if limits is None or start is None or rows is None:
        return []
    width = max(5, *map(len, limits.names))
    lines = [f"  {'joint':<{width}} {'now':>10} {'end':>10} {'moves':>10} {'furthest':>10}"]
    for name, here, path in zip(limits.names, start, rows.T, strict=True):
        furthest = path[np.abs(path - here).argmax()] - here
        lines.append(
            f"  {name:<{width}} {here:>10.3f} {path[-1]:>10.3f} {path[-1] - here:>+10.3f} {furthest:>+10.3f}"
        )
    return lines

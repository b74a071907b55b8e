"""What the consoles say. Pure, and every line is passed through `printable` before it is shown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from rollwright.robot.safety.labels import REVIEW_S
from rollwright.robot.safety.limits import JointLimits
from rollwright.robot.safety.messages import Label, Note, Prompt
from rollwright.robot.safety.snapshot import Snapshot
from rollwright.robot.safety.states import PARKS, State

KEYS = "keys: Enter approve, x reject, s or space STOP, r release, h park, t cut torque, Ctrl+C quit"
LABEL_KEYS = "      k success, f failure, v void, c correct the last episode, m note"
TELEOP_KEYS = "      o take over, p hand back to the policy"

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
    "note": "note on episode {name}: {note}",
    "refusal": "refused: {message}",
    "warning": "warning: {message}",
    "shutdown": "shutting down",
    "take_over": "the operator has the arm",
    "hand_back": "the operator has let go",
    "control": "{name} approves and drives",
}


class Headline(NamedTuple):
    tone: Literal["idle", "asking", "moving", "hand", "halted"]
    title: str
    detail: str


def headline(robot: Snapshot) -> Headline:
    """What the robot is doing, and above all whether it may move."""
    if robot.stopped_by and not robot.stop_confirmed:
        return Headline("halted", "Stopping", "Not confirmed yet. If this stays, use the emergency stop.")
    if robot.stopped_by:
        fault = f" Fault: {robot.fault}." if robot.fault else ""
        return Headline("halted", "Stopped", f"By {robot.stopped_by}. Nothing moves until released.{fault}")
    if robot.fault:
        return Headline("halted", "Fault: the arm holds", robot.fault)
    if robot.state in PARKS:
        return Headline("moving", "Parking", "Keep clear. The arm moves home, where torque goes off.")
    if robot.state in (State.POWERING, State.HOMING):
        return Headline("moving", "Homing", "Keep clear. The arm moves to the episode's first pose.")
    if robot.state is State.TAKEN_OVER:
        return Headline("hand", "Operator in control", "The arm follows the operator's hand.")
    if robot.state is State.RUNNING and robot.hand_alone:
        return Headline("hand", "Ready for the operator", "The arm follows the operator's hand.")
    if robot.state is State.RUNNING:
        return Headline(
            "moving", "Policy in control", f"Keep clear. Its actions come from {robot.client_name}."
        )
    if robot.prompt:
        return Headline("asking", "Waiting for you", "Nothing moves until you answer.")
    if robot.writing and robot.state is State.IDLE:
        return Headline(
            "asking", "Waiting for you", "No episode starts while a note or a correction is open."
        )
    if robot.state is not State.IDLE:
        return Headline("asking", "The arm has moved", "You are asked again once it is still.")
    if robot.closing:
        return Headline("idle", "Shutting down", "")
    if robot.runs_paused:
        return Headline("asking", "Runs are paused", "No run moves the arm until you let it.")
    if robot.cooldown_left_s:
        return Headline("idle", "Cooling down", f"{robot.cooldown_left_s:.0f} s before the next episode.")
    client = robot.client_name
    return Headline("idle", "Idle", f"{client} is connected." if client else "No client is connected.")


def episode_text(robot: Snapshot) -> str:
    """Like the next two, empty where there is nothing to say."""
    progress = robot.client.progress
    if progress is None:
        return robot.episode_name if robot.client_name else ""
    return f"{min(progress.finished + 1, progress.total)} of {progress.total}"


def success_text(robot: Snapshot) -> str:
    progress = robot.client.progress
    if progress is None or progress.successes is None or not progress.finished:
        return ""
    return f"{progress.successes} of {progress.finished} ({progress.successes / progress.finished:.0%})"


def clock_text(robot: Snapshot) -> str:
    if robot.stage is None:
        return ""
    return f"{robot.used_s:.1f} s" + ("" if robot.duration_s is None else f" of {robot.duration_s:g}")


def label_text(label: Label, rubric: Sequence[str]) -> str:
    if label.void:
        return "void" + (label.reason and f", {label.reason}")
    success = label.outcome if label.success is None else label.success
    verdict = (
        "cut short" if label.cut_short else {True: "success", False: "failure", None: "no label"}[success]
    )
    if success or label.stages is None:
        return verdict
    return f"{verdict}, reached {rubric[label.stages - 1] if label.stages else 'no stage'}"


def verdict_keys(rubric: Sequence[str]) -> str:
    stages = [f"{number} {stage}" for number, stage in enumerate(["no stage", *rubric])]
    return ", ".join([*(stages if rubric else ["k success", "f failure"]), "v void"])


def status_line(robot: Snapshot) -> str:
    facts = {"episode": episode_text(robot), "clock": clock_text(robot), "success": success_text(robot)}
    known = [f"{name} {text}" for name, text in facts.items() if text]
    return "[ " + " | ".join([headline(robot).title, *known]) + " ]"


def note_line(note: Note, is_arm: bool) -> str | None:
    details = note.details
    if note.event == "timing":
        duration = "no limit" if details["duration_s"] is None else f"{details['duration_s']:g} s"
        return f"episode timing: duration {duration}, cooldown {details['cooldown_s']:g} s"
    if note.event == "refusal" and details["code"] == "lost":
        return None  # its departure has been shown
    if note.event == "console":
        return ("console: {name}" if details["present"] else "{name} is gone: {why}").format(**details)
    if note.event in ("label", "correction"):
        verb = "labelled" if note.event == "label" else "corrected"
        credit = f", reached {details['stage'] or 'no stage'}" if "stage" in details else ""
        return f"episode {details['name']} {verb}: success {details['success']}{credit}"
    if note.event == "void":
        return f"episode {details['name']} is void" + (details["reason"] and f": {details['reason']}")
    if note.event == "torque":
        return f"torque {'on' if details['on'] else 'off'}"
    if note.event == "state":
        return details["state"] if details["state"] in ("homing", "parking") else None
    if note.event == "episode_end":
        return "episode {name} ended after {used_s:.1f} s: {reason}".format(**details) if is_arm else None
    return _NOTES[note.event].format(**details) if note.event in _NOTES else None


def question_text(prompt: Prompt, robot: Snapshot) -> str:
    limits = robot.rules.limits
    if (last := robot.last_label) and prompt.kind == "label":
        return ("How far did episode {} get?" if robot.rules.rubric else "Did episode {} succeed?").format(
            last.name
        )
    if last and prompt.kind == "review":
        return f"Episode {last.name} was the last: {label_text(last, robot.rules.rubric)}. Keep that?"
    earlier = robot.shared_scene and robot.shared_scene.episode
    set_scene = f"Set the scene as it was for episode {earlier}." if earlier else "Set the scene."
    if prompt.chunk:
        return f"Run chunk {robot.chunks}?"
    if limits is None:
        return f"{set_scene} Start?"
    if prompt.kind == "park":
        return "Move the arm home?"
    goal = "home" if limits.start is None else "to the start pose"
    then = ", where the operator's hand takes it" if robot.hand_alone else ""
    return f"{set_scene} Turn torque on and move {goal}{then}?"


def motion_of(prompt: Prompt, limits: JointLimits | None) -> np.ndarray | None:
    """(1 + H, A): the pose from which an approval would move the arm, and then its rows or waypoints."""
    if limits is None or (start := prompt.start) is None:
        return None
    way = limits.way_home if prompt.kind == "park" else limits.way_to_start
    return np.vstack([start, prompt.chunk.rows if prompt.chunk else way(start)])


def prompt_lines(prompt: Prompt, robot: Snapshot) -> list[str]:
    """The last line is the question."""
    limits, question = robot.rules.limits, question_text(prompt, robot)
    task, motion = f"task: {robot.client.task or '--'}", motion_of(prompt, limits)
    table = _motion_lines(limits, motion) if limits and motion is not None else []
    if prompt.kind == "label":
        return [task, f"{question} {verdict_keys(robot.rules.rubric)}"]
    if prompt.kind == "review":
        return [f"{question} c corrects, m adds a note; Enter or {REVIEW_S:g} s end the run"]
    if prompt.chunk:
        rows, duration_s = prompt.chunk.rows, robot.duration_s
        left = "no limit" if duration_s is None else f"{max(0.0, duration_s - robot.used_s):.1f} s left"
        return [
            f"-- chunk {robot.chunks} of episode {_index_and_place(robot)}: {len(rows)} rows --",
            f"time: {robot.used_s:.1f} s used, {left}",
            task,
            *_status_lines(robot),
            *table,
            f"{question} Enter approves, x rejects, a shows all actions",
        ]
    return [
        f"-- before episode {_index_and_place(robot)} --",
        task,
        *(_status_lines(robot) if robot.client.values or robot.client.text else ()),
        *table,
        f"{question} Enter approves, x rejects",
    ]


def _index_and_place(robot: Snapshot) -> str:
    """Events call a run's episode by its index, from 0, while the status line counts from 1."""
    return f"{robot.episode_name} ({episode_text(robot)})" if robot.client.progress else robot.episode_name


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


def _motion_lines(limits: JointLimits, motion: np.ndarray) -> list[str]:
    """For each joint: where it ends, and the furthest that it gets from here on the way."""
    width = max(5, *map(len, limits.names))
    lines = [f"  {'joint':<{width}} {'now':>10} {'end':>10} {'moves':>10} {'furthest':>10}"]
    for name, here, path in zip(limits.names, motion[0], motion[1:].T, strict=True):
        furthest = path[np.abs(path - here).argmax()] - here
        lines.append(
            f"  {name:<{width}} {here:>10.3f} {path[-1]:>10.3f} {path[-1] - here:>+10.3f} {furthest:>+10.3f}"
        )
    return lines

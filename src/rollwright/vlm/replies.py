"""What a planner's reply means."""

from __future__ import annotations

from dataclasses import dataclass

from rollwright.text import printable
from rollwright.vlm.prompts import NEW_TASK
from rollwright.vlm.spec import PlannerSpec


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    new_goal: bool = False
    refusal: str | None = None
    """Why it can't be used."""


def read_reply(reply: str, spec: PlannerSpec) -> Reply:
    if len(reply.strip()) > spec.max_length:
        return Reply(refusal=f"the reply is longer than {spec.max_length} characters (max_length)")
    text = _bare(reply)
    new_goal = text[: len(NEW_TASK)].upper() == NEW_TASK
    if new_goal and not spec.new_tasks:
        return Reply(refusal="the reply proposes a new task, and new_tasks is off")
    if new_goal:
        text = _bare(text[len(NEW_TASK) :])
    if not any(character.isalnum() for character in text):
        return Reply(refusal="the reply is empty")
    return Reply(printable(text), new_goal)


def _bare(text: str) -> str:
    """On one line, without the emphasis or the quotes that models wrap their answers in."""
    text = " ".join(text.split()).strip("*` ")
    if len(text) > 1 and text[0] == text[-1] in "\"'" and text[0] not in text[1:-1]:
        text = text[1:-1].strip()
    return text

"""What a planner's reply means."""

from __future__ import annotations

import re
from dataclasses import dataclass

from rollwright.text import printable
from rollwright.vlm.spec import PlannerSpec

_NEW_TASK = re.compile(r"(?<![a-z])new[ _]task[*_` ]*:[*_]*", re.IGNORECASE)  # with any emphasis


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    new_goal: bool = False
    refusal: str | None = None
    """Why it can't be used."""


def read_reply(reply: str, spec: PlannerSpec) -> Reply:
    text = printable(_bare(reply))
    if max(len(reply.strip()), len(text)) > spec.max_length:
        return Reply(refusal=f"the reply is longer than {spec.max_length} characters (max_length)")
    if mark := _NEW_TASK.search(text):
        if not spec.new_tasks:
            return Reply(refusal="the reply proposes a new task, and new_tasks is off")
        if any(map(str.isalnum, text[: mark.start()])):
            return Reply(refusal="the reply names a new task, but does not start with it")
        text = _bare(text[mark.end() :])
    if not any(map(str.isalnum, text)):
        return Reply(refusal="the reply is empty")
    return Reply(text, new_goal=mark is not None)


def _bare(text: str) -> str:
    """On one line, without the emphasis or the quotes that models wrap their answers in."""
    text = " ".join(text.split()).strip("*` ")
    if len(text) > 1 and text[0] == text[-1] in "\"'" and text[0] not in text[1:-1]:
        text = text[1:-1].strip()
    return text

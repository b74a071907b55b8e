"""How an episode went, in words, from its line of episodes.jsonl. Any value in a line may be odd."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rollwright.compare.wording import number
from rollwright.gate.confidence import episode_value
from rollwright.results.folder import is_void


def outcome(line: Mapping[str, Any]) -> str:
    """`failure`, `assisted`, `success`, `void`, or nothing where it is not known."""
    if is_void(line):
        return "void"
    success = episode_value(line, "success_rate")
    if not success and line.get("assisted_success") is True:
        return "assisted"
    return "" if success is None else "success" if success else "failure"


def ending(line: Mapping[str, Any]) -> str:
    flags = [flag for flag in ("terminated", "truncated") if line.get(flag)]
    reason = str(line.get("end_reason") or (flags[0] if flags else ""))
    return f"{reason}: {line['fault']}" if line.get("fault") else reason


def credit(line: Mapping[str, Any]) -> str:
    if (score := episode_value(line, "score")) is None:
        return ""
    return f"{score:.2f}" + (f", {line['stage']}" if line.get("stage") else "")


def remarks(line: Mapping[str, Any]) -> str:
    """The operator's."""
    said = (line.get("void_reason"), line.get("note"), "corrected" if line.get("corrections") else "")
    return "; ".join(str(text) for text in said if text)


def human_steps(line: Mapping[str, Any]) -> int | None:
    steps = line.get("human_steps")
    return steps if type(steps) is int and 0 <= steps < 1e15 else None


def with_ticks(notes: Any) -> list[Mapping[str, Any]]:
    listed = notes if isinstance(notes, list) else []
    return [note for note in listed if isinstance(note, dict) and type(note.get("tick")) is int]


def episode_facts(line: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Those that it has, each with its name."""
    word, reward, steps = outcome(line), episode_value(line, "reward"), human_steps(line)
    facts = {
        "outcome": "assisted success" if word == "assisted" else word,
        "return": number(reward) if reward is not None else "missing" if "reward" in line else "",
        "score": credit(line),
        "ended by": ending(line),
        "notes": remarks(line),
        "human steps": f"{steps:,}" if steps else "",
    }
    return [(name, text) for name, text in facts.items() if text]

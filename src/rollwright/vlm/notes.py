"""Additions to a step's infos."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def with_note(info: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """The info of an episode's last step, with one more key for its line in episodes.jsonl."""
    return {**info, "episode_notes": {**info.get("episode_notes", {}), key: value}}

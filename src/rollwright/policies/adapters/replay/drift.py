"""How far replays drifted, from the `replay` notes in their lines of episodes.jsonl."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def drift_metrics(lines: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """A replay that was stopped says nothing of the rest of the recording, so its drift is unknown."""
    notes = [line["replay"] for line in lines]
    known = notes and all(note["drift"] is not None and not note["stopped"] for note in notes)
    return {
        "replay_drift": max(note["drift"] for note in notes) if known else None,
        "replayed_share": min((note["ticks"] / note["recorded_ticks"] for note in notes), default=None),
    }


def drift_in_words(lines: Sequence[Mapping[str, Any]]) -> list[str]:
    """Of the replay that drifted furthest, and of the one that ended soonest."""
    notes = [{**line["replay"], "end_reason": line["end_reason"]} for line in lines if "replay" in line]
    worst = max((note for note in notes if note["drift"] is not None), key=lambda n: n["drift"], default=None)
    if broken := next((note for note in notes if note["drift"] is None and "joint" in note), None):
        words = [f"the replay's {broken['joint']} was NaN or infinite at tick {broken['tick']}"]
    elif worst is None:
        words = ["the replay compared no state with the recording"]
    elif worst["drift"]:
        amount = f"{worst['drift']:.3g} {worst['unit']}".strip()
        words = [f"the replay drifted by up to {amount}, in {worst['joint']} at tick {worst['tick']}"]
    else:
        words = ["the replay's states equal the recording's"]
    if early := [note for note in notes if note["ticks"] < note["recorded_ticks"]]:
        note = min(early, key=lambda note: note["ticks"])
        words.append(
            f"it ended ({note['end_reason']}) after {note['ticks']} of {note['recorded_ticks']} ticks"
        )
    return words

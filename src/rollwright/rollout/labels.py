"""Partial credit and an operator's label, as fields of an episode's line."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollwright.evidence.intervals import Interval
from rollwright.evidence.sequential import mean_lower_bound

Line = dict[str, Any]
_VERDICT = ("success", "assisted_success", "score", "assisted_score", "stage")


def read_score(fields: Mapping[str, Any]) -> float | None:
    """The `score` of an info or a line. One outside 0 to 1, such as a game's points, is no credit."""
    score = fields.get("score")
    return float(score) if isinstance(score, int | float | np.number) and 0 <= score <= 1 else None


def credit_in(info: Mapping[str, Any]) -> Line:
    """An env's or a driver's own, from an episode's last info."""
    if (score := read_score(info)) is None:
        return {}
    return {"score": score} | ({"stage": info["stage"]} if isinstance(info.get("stage"), str) else {})


def labelled(line: Line, label: Mapping[str, Any]) -> Line:
    """The line, with the label in place of what it said. What a hand helped with earns the policy nothing."""
    note = {"note": label["note"]} if "note" in label else {}
    if label.get("void"):
        kept = {key: value for key, value in line.items() if key == "success" or key not in _VERDICT}
        unscored = {"reward": None, "success": None, "void": True, "void_reason": label["void_reason"]}
        return kept | unscored | note
    new, assisted = line | note, "assisted_success" in line
    if "success" in label:
        new["assisted_success" if assisted else "success"] = label["success"]
    if "score" in label and assisted:
        new |= {"score": 0.0, "assisted_score": label["score"]}
    elif "score" in label:
        new |= {key: label[key] for key in ("score", "stage") if key in label}
    return new


def corrected(line: Line, label: Mapping[str, Any]) -> Line:
    """As `labelled`, for a line that is stored. Its `corrections` keep each verdict that was replaced."""
    new = labelled(line, label)
    if "reward" in label and line["reward"] == 1 - label["reward"]:  # the verdict is the reward
        terminated = label["success"] or line["end_reason"] != "time_limit"
        new |= {"reward": label["reward"], "terminated": terminated, "truncated": not terminated}
    before = {key: line[key] for key in _VERDICT if key in line}
    if before != {key: new[key] for key in _VERDICT if key in new}:
        new["corrections"] = [*line.get("corrections", ()), before]
    return new


def mean_score(episodes: Sequence[Mapping[str, Any]]) -> tuple[dict[str, float | None], dict[str, Interval]]:
    """The metric and its 95% interval; neither where no episode has a score."""
    scores = [score for episode in episodes if (score := read_score(episode)) is not None]
    if len(scores) < len(episodes) or not scores:
        return {"score": None} if scores else {}, {}
    lost = [1 - score for score in scores]
    interval = mean_lower_bound(scores, 0, 1, 0.975), 1 - mean_lower_bound(lost, 0, 1, 0.975)
    return {"score": math.fsum(scores) / len(scores)}, {"score": interval}

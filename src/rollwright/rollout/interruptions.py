"""Counting what the rig or its operator did to a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

MOST_TEXTS, MOST_CHARACTERS = 20, 300


def add_up(*counts: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Rows of `cause`, `text` and `count`, one for each cause and text, the most frequent first.

    A fault's text can hold a reading that differs each time, so rare texts are counted under their cause.
    """
    total: Counter[tuple[str, str]] = Counter()
    for row in (row for rows in counts for row in rows):
        key = row["cause"], row["text"][:MOST_CHARACTERS]
        total[key if key in total or len(total) < MOST_TEXTS else (row["cause"], "")] += row["count"]
    return [{"cause": cause, "text": text, "count": count} for (cause, text), count in total.most_common()]

"""A score for each slot of a vector env whose slots may hold different tasks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from rollwright.compare.runs import grouped, usable_number
from rollwright.compare.wording import LABELS
from rollwright.report.entries import RunEntry

PAGE_ROWS = 2_000
MOST_ROWS = 200


@dataclass(frozen=True)
class SlotRow:
    slot: int
    episodes: int
    scores: dict[str, float | None]
    """Means over the episodes of all seeds; None if a seed lacks one."""


@dataclass(frozen=True)
class SlotPanel:
    entry: RunEntry
    rows: list[SlotRow]
    total: int


def slot_panels(entries: list[RunEntry]) -> list[SlotPanel]:
    most, panels = min(max(PAGE_ROWS // max(len(entries), 1), 5), MOST_ROWS), []
    for entry in entries:
        stored = [
            slot
            for seed in entry.run.counted
            for slot in seed.records("slots")
            if type(slot.get("slot")) is int
        ]
        rows = [_row(slot, own) for slot, own in grouped(stored, lambda record: record["slot"]).items()]
        if rows:
            worst = sorted(rows, key=_worst_first)[:most]
            panels.append(SlotPanel(entry, sorted(worst, key=lambda row: row.slot), len(rows)))
    return panels


def _row(slot: int, seeds: list[dict[str, Any]]) -> SlotRow:
    played = [(n, seed) for seed in seeds if (n := int(usable_number(seed.get("episodes")) or 0)) > 0]
    episodes = sum(n for n, _ in played)

    def mean(metric: str) -> float | None:
        totals = [n * value for n, seed in played if (value := usable_number(seed.get(metric))) is not None]
        return sum(totals) / episodes if 0 < len(totals) == len(played) else None

    return SlotRow(slot, episodes, {metric: mean(metric) for metric in LABELS})


def _worst_first(row: SlotRow) -> list[float]:
    return [
        -math.inf if (score := row.scores[name]) is None else score for name in ("success_rate", "reward")
    ]

"""How a robot kept its pace, and what interrupted it."""

from __future__ import annotations

from dataclasses import dataclass

from rollwright.compare.rig import interruptions
from rollwright.compare.runs import Seed
from rollwright.report.entries import RunEntry

MOST_CAUSES = 50
# Each metric's heading and format.
COLUMNS = {
    "control_rate_hz": ("Control rate", "{:.1f} Hz"),
    "longest_gap_s": ("Longest gap", "{:.3g} s"),
    "idle_share": ("Idle", "{:.1%}"),
    "clamped_share": ("Clamped", "{:.1%}"),
    "unaided_success": ("Unaided success, last 10 of training", "{:.0%}"),
    "human_share": ("Human ticks, last 10 of training", "{:.1%}"),
    "robot_minutes": ("Robot time", "{:.1f} min"),
    "human_minutes": ("Human time", "{:.1f} min"),
}


@dataclass(frozen=True)
class RigPanel:
    entry: RunEntry
    columns: dict[str, tuple[str, str]]
    seeds: list[Seed]
    causes: list[tuple[str, int]]
    interruptions: int
    left_out: int


def rig_panels(entries: list[RunEntry]) -> list[RigPanel]:
    panels = []
    for entry in entries:
        seeds, causes = entry.run.seeds, interruptions(entry.run.seeds)
        columns = {
            name: column
            for name, column in COLUMNS.items()
            if any(name in seed.result.get("metrics", ()) for seed in seeds)
        }
        if columns or causes:
            total, shown = sum(n for _, n in causes), causes[:MOST_CAUSES]
            panels.append(RigPanel(entry, columns, seeds, shown, total, len(causes) - len(shown)))
    return panels

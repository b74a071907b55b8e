"""How a trial stands, and whose turn it is. Both follow from the stored episodes alone, so a resume or a
corrected label needs no other state."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollwright.evidence.paired import Tournament
from rollwright.gate.confidence import CUT_SHORT
from rollwright.trials.spec import Metric, TrialsSpec

Line = Mapping[str, Any]


@dataclass(frozen=True)
class Turn:
    block: int
    place: int
    """In its block, from 0."""
    run: str

    @property
    def name(self) -> str:
        """What an operator sees of it."""
        return f"{self.block}.{self.place}"


def is_cut_short(line: Line) -> bool:
    """A simulator's own ending may have one of these names, but then it has a return."""
    return line.get("end_reason") in CUT_SHORT and line.get("reward") is None


def result_of(line: Line, metric: Metric) -> float:
    """From 0 to 1, and NaN where it is not known. What a hand achieved is not the policy's."""
    value = line.get("score" if metric == "score" else "success")
    if "assisted_success" in line or (is_cut_short(line) and (value is None or metric != "score")):
        return 0.0
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1 else math.nan


class Standings:
    def __init__(self, spec: TrialsSpec, lines: Mapping[str, Iterable[Line]]) -> None:
        self.spec = spec
        self.lines: dict[str, dict[int, Line]] = {
            run: {line["block"]: line for line in lines[run] if type(line.get("block")) is int}
            for run in spec.runs
        }
        """By run and block."""
        self.blocks = 0
        """How many are complete."""
        self.out: dict[str, int] = {}
        """The runs that were beaten, each with the blocks that it had played by then."""
        self._tournament = Tournament(len(spec.runs), spec.confidence, spec.margin)
        self._count_complete_blocks()

    @property
    def playing(self) -> list[str]:
        return [run for run in self.spec.runs if run not in self.out]

    @property
    def over(self) -> bool:
        return bool(self._tournament.over[0])

    @property
    def risk(self) -> float:
        """Of each claim that one run is above another."""
        return self._tournament.risk

    def add(self, run: str, line: Line) -> None:
        self.lines[run][line["block"]] = line
        self._count_complete_blocks()

    def next_turn(self, shuffle: str, most_blocks: int) -> Turn | None:
        """None when the trial is over. A half-played block is finished, so no result is ever set aside.

        `shuffle` decides the order. A hash gives the same one in every release, and whoever is out.
        """
        if self.over or (block := self.blocks) >= most_blocks:
            return None
        waiting = [run for run in self.playing if block not in self.lines[run]]
        run = min(waiting, key=lambda run: hashlib.sha256(f"{shuffle}/{block}/{run}".encode()).digest())
        taken = {own[block].get("turn") for own in self.lines.values() if block in own}
        return Turn(block, min(set(range(len(self.lines))) - taken), run)

    def judge(self) -> None:
        """Look at the blocks so far. With `stop_early` that is done after each."""
        self._tournament.judge()
        for run, playing in zip(self.spec.runs, self._tournament.playing[0], strict=True):
            if not playing:
                self.out.setdefault(run, self.blocks)

    def _count_complete_blocks(self) -> None:
        while not self.over and all(self.blocks in self.lines[run] for run in self.playing):
            block = [self.lines[run].get(self.blocks, {}) for run in self.spec.runs]
            self._tournament.add(np.array([[result_of(line, self.spec.metric) for line in block]]))
            self.blocks += 1
            if self.spec.stop_early:
                self.judge()

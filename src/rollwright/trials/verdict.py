"""What a stored trial has shown.

The verdict is on the mean difference over the blocks played, by the test in `evidence/paired.py`. Only one
metric decides, so that a policy does not get two chances. A score saves blocks where the policies fail at
different stages or seldom succeed, and may otherwise cost a few.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from pydantic import ValidationError

from rollwright.evidence.intervals import Interval
from rollwright.evidence.paired import paired_interval
from rollwright.files import FORMAT_VERSION
from rollwright.results.experiment import PLAN_FILE, read_experiment, read_plan
from rollwright.results.folder import RunFolder
from rollwright.results.records import DamagedError
from rollwright.results.trials import TrialFolder
from rollwright.trials.spec import Metric, TrialsSpec
from rollwright.trials.standings import Line, Standings, is_cut_short, result_of

_BREAK_S = 3600


@dataclass(frozen=True)
class Difference:
    """`run` minus `other`, over the blocks that both played."""

    run: str
    other: str
    metric: Metric
    blocks: int
    difference: float | None
    """None where a result is missing."""
    interval: Interval


@dataclass(frozen=True)
class Trial:
    """That of one seed."""

    folder: TrialFolder
    seed: int
    standings: Standings
    voids: Mapping[str, Sequence[Line]]
    """By run, the episodes that were begun and played again: by the operator's wish, or after a break."""
    ended: bool = True
    sealed: bool = False
    """Whether it is blind and unfinished. It then shows no episodes."""
    unblinded: bool = False
    broken_blocks: Sequence[int] = ()
    """Those in whose middle a real rig stood for over an hour."""

    @property
    def spec(self) -> TrialsSpec:
        return self.standings.spec

    @property
    def verdict(self) -> Literal["winner", "alike", "undecided"]:
        if not self.standings.over:
            return "undecided"
        return "winner" if len(self.standings.playing) == 1 else "alike"

    @property
    def leader(self) -> str:
        metric = self.spec.metric
        return max(self.standings.playing, key=lambda run: float(np.nansum(self.results(run, metric))))

    @property
    def metrics(self) -> list[Metric]:
        """The one that decides, and the other if every run has it."""
        others = [metric for metric in get_args(Metric) if metric != self.spec.metric]
        known = [m for m in others if not any(np.isnan(self.results(run, m)).any() for run in self.spec.runs)]
        return [self.spec.metric, *known]

    def run_folder(self, run: str) -> RunFolder:
        return RunFolder.of(self.folder.experiment, run, self.seed)

    def counted(self, run: str) -> list[Line]:
        """Its episodes in complete blocks."""
        standings = self.standings
        return [standings.lines[run][block] for block in range(standings.out.get(run, standings.blocks))]

    def results(self, run: str, metric: Metric) -> np.ndarray:
        return np.array([result_of(line, metric) for line in self.counted(run)])

    def difference(self, run: str, other: str, metric: Metric) -> Difference:
        own, rival = self._paired(run, other, metric)
        mean = float((own - rival).mean()) if len(own) else np.nan
        interval = paired_interval(own, rival, self.standings.risk)
        return Difference(run, other, metric, len(own), None if np.isnan(mean) else mean, interval)

    def differences(self) -> list[Difference]:
        """The leader's from each other run."""
        others = [run for run in self.spec.runs if run != self.leader] if self.standings.blocks else []
        return [self.difference(self.leader, other, metric) for metric in self.metrics for other in others]

    def beaten_by(self, run: str) -> str:
        """Of a run that is out. With more than two, that need not be the winner."""
        rivals = [rival for rival in self.spec.runs if rival != run]
        return max(rivals, key=lambda rival: self.difference(rival, run, self.spec.metric).interval[0])

    def at_worst(self, run: str, other: str) -> Interval | None:
        """The interval if each void and stop had been aimed to favour `run`. None if none could have."""
        own, rival = measured = self._paired(run, other, self.spec.metric)
        blocks = np.arange(len(own))
        stopped = [line for line in self.counted(other) if is_cut_short(line)]
        own = np.where(np.isin(blocks, _blocks_of(self.voids[run])), 0.0, own)
        rival = np.where(np.isin(blocks, _blocks_of([*self.voids[other], *stopped])), 1.0, rival)
        if np.array_equal((own, rival), measured, equal_nan=True):
            return None
        return paired_interval(own, rival, self.standings.risk)

    def failures(self, *runs: str) -> list[tuple[str | None, int]]:
        """Their failures by the last stage that they reached, the earliest first. Empty without stages."""
        staged = any(line.get("stage") for name in self.spec.runs for line in self.counted(name))
        lines = [line for run in runs for line in self.counted(run)]
        failed = [line for line in lines if staged and result_of(line, "success_rate") == 0]
        failed.sort(key=lambda line: (bool(line.get("stage")), np.nan_to_num(result_of(line, "score"))))
        return list(Counter(str(line["stage"]) if line.get("stage") else None for line in failed).items())

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "verdict": self.verdict,
            "winner": self.leader if self.verdict == "winner" else None,
            "metric": self.spec.metric,
            "confidence": self.spec.confidence,
            "blocks": self.standings.blocks,
            "out": self.standings.out,
            "differences": [asdict(difference) for difference in self.differences()],
            "voids": {run: len(voids) for run, voids in self.voids.items()},
            "ended": self.ended,
            "blind": self.spec.blind and not self.unblinded,
        }

    def _paired(self, run: str, other: str, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
        own, rival = self.results(run, metric), self.results(other, metric)
        return own[: len(rival)], rival[: len(own)]


def read_trials(path: Path) -> list[Trial]:
    """Those of an output folder that have begun, one for each seed."""
    plan = read_plan(path) or {}
    if not plan.get("trials"):
        return []
    try:
        spec = TrialsSpec.model_validate(plan["trials"])
    except ValidationError as error:
        raise DamagedError(
            path / PLAN_FILE, f"its trials are not valid: {error.errors()[0]['msg']}"
        ) from None
    runs = {(run.name, run.seed): run for run in read_experiment(path).runs}
    seeds, trials = plan["runs"][spec.runs[0]]["seeds"], []
    for seed in seeds:
        folder, players = TrialFolder.of(path, seed), [runs[name, seed] for name in spec.runs]
        if not (begun := folder.read_turns()):
            continue
        sealed = any(run.sealed for run in players)
        lines = {run.name: [] if sealed else run.folder.read_episodes() for run in players}
        voids = {run.name: [] if sealed else run.folder.read_voids() for run in players}
        for run, block in () if sealed else _dropped_turns(begun, {n: lines[n] + voids[n] for n in lines}):
            voids[run].append(
                {"block": block, "void": True, "void_reason": "the trial was interrupted in mid-episode"}
            )
        standings = Standings(spec.for_one_of(len(seeds)), lines)
        standings.judge()
        ended = all(run.completed for run in players)
        unblinded, broken = folder.unblinded.exists(), [] if sealed else _broken_blocks(begun)
        trials.append(Trial(folder, seed, standings, voids, ended, sealed, unblinded, broken))
    return trials


def _dropped_turns(begun: Sequence[Line], ended: Mapping[str, Sequence[Line]]) -> list[tuple[str, int]]:
    """The run and block of each episode that moved a robot and never ended. A simulator's just repeats."""
    moved = Counter((turn["run"], turn["block"]) for turn in begun if turn.get("real"))
    finished = Counter((run, block) for run, lines in ended.items() for block in _blocks_of(lines))
    return [(run, block) for run, block in (moved - finished).elements() if run in ended]


def _broken_blocks(begun: Sequence[Line]) -> list[int]:
    times: dict[int, dict[str, float]] = {}
    for turn in begun:
        if turn.get("real") and isinstance(turn.get("time"), float):
            times.setdefault(turn["block"], {})[turn["run"]] = turn["time"]  # the last try is what counts
    return [block for block, own in times.items() if max(own.values()) - min(own.values()) > _BREAK_S]


def _blocks_of(lines: Sequence[Line]) -> list[int]:
    return [line["block"] for line in lines if type(line.get("block")) is int]

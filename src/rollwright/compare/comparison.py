"""Two folders in, one verdict out.

The JSON form has the whole's `verdict`, the timer paths that are `slower`, the `baseline` and `candidate`
folders, the `margin`, and the `confidence` of each interval. `added` names the new runs, and `differences`
has a `SettingChange` for each changed key. Each of `runs` has its `name`, its `warnings`, the fields of
`QualityComparison`, and its `timers` as `TimerChange`s.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from rollwright.compare.folders import read_folder
from rollwright.compare.matching import logs_by_our_names, named_as_parts
from rollwright.compare.measures import Verdict
from rollwright.compare.quality import QualityComparison, compare_quality, overall
from rollwright.compare.rig import rig_warnings
from rollwright.compare.runs import METRICS, Folder, Run
from rollwright.compare.samples import values_by_seed
from rollwright.compare.settings import SettingChange, differing_settings
from rollwright.compare.slowdowns import TimeComparison, compare_time
from rollwright.compare.trainers import (
    Aligned,
    at_equal_steps,
    differ_in_trainer,
    speeds,
    without_dead_logs,
)
from rollwright.compare.trials import compare_in_trials, trials_of
from rollwright.compare.wording import MOST_NAMES
from rollwright.errors import UsageError
from rollwright.evidence.copies import copies_warning
from rollwright.files import FORMAT_VERSION
from rollwright.gate.own import run_warnings

# The promise is 5%. The intervals are approximate for small or lopsided samples, so they aim lower.
FALSE_ALARMS = 0.03
MARGIN = 0.05


@dataclass(frozen=True)
class RunComparison:
    name: str
    baseline: Run | None
    candidate: Run | None
    """As they were judged: between two trainers, without what only one of them has."""
    quality: QualityComparison
    time: TimeComparison
    warnings: list[str]
    """About copies, the rig and time, and the runs' own."""


@dataclass(frozen=True)
class Comparison:
    baseline: Folder
    candidate: Folder
    confidence: float
    """Of each interval, after the correction for their number."""
    margin: float
    runs: list[RunComparison]
    added: list[str]
    """Completed runs that only the candidate has. They are not judged."""
    differences: list[SettingChange]

    @property
    def verdict(self) -> Verdict:
        return overall(run.quality.verdict for run in self.runs)

    @property
    def slower(self) -> list[str]:
        """Timer paths, by the time that they cost all runs together."""
        lost_ms: dict[str, float] = {}
        for run in self.runs:
            steps = sum(seed.steps for seed in run.candidate.completed) if run.candidate else 0
            for timer in run.time.timers:
                if timer.slower:
                    lost_ms[timer.path] = lost_ms.get(timer.path, 0.0) + timer.extra_ms * steps
        return sorted(lost_ms, key=lambda path: -lost_ms[path])

    def passed(self, strict: bool) -> bool:
        return not (self.slower or self.verdict == "worse" or (strict and self.verdict == "inconclusive"))

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "verdict": self.verdict,
            "slower": self.slower,
            "baseline": str(self.baseline.path.resolve()),
            "candidate": str(self.candidate.path.resolve()),
            "confidence": self.confidence,
            "margin": self.margin,
            "runs": [
                {"name": run.name, **asdict(run.quality), **asdict(run.time), "warnings": run.warnings}
                for run in self.runs
            ],
            "added": self.added,
            "differences": [asdict(setting) for setting in self.differences],
        }


def corrected_confidence(runs: int, scored: int = 0) -> float:
    """Bonferroni's: the chance of any false verdict is no higher for fifty runs than for one.

    `scored` of the runs have a score, which is one more chance.
    """
    return 1 - FALSE_ALARMS / (len(METRICS) * max(runs, 1) + scored)


def compare(baseline: Folder, candidate: Folder, margin: float = MARGIN) -> Comparison:
    if not 0 <= margin < 1:
        raise UsageError(f"the margin is a share from 0 to below 1, such as 0.05; got {margin:g}")
    before, after, mixed = baseline.runs, candidate.runs, baseline.ours != candidate.ours
    if mixed and baseline.ours:
        after = logs_by_our_names(baseline, candidate)
    elif mixed:
        before = logs_by_our_names(candidate, baseline)
    elif (baseline.lone or candidate.lone) and len(before) == len(after) == 1:
        before = dict(zip(after, before.values(), strict=True))
    else:
        before = named_as_parts(before, after)
        after = named_as_parts(after, before)
    shared = [name for name in before if name in after]
    added = [name for name, run in after.items() if name not in before and run.completed == run.seeds]
    scored = sum(bool(values_by_seed(before[name], "score")) for name in shared)
    confidence = corrected_confidence(len(shared), scored)
    lone = [*baseline.runs.values(), *candidate.runs.values()] if baseline.lone and candidate.lone else []
    if trials := trials_of(lone) if len(lone) == 2 else []:
        confidence, margin = 1 - 2 * trials[0].standings.risk, trials[0].spec.margin
    runs = []
    for name in sorted((before.keys() | after.keys()) - set(added)):
        old, new = before.get(name), after.get(name)
        if old and new:
            run = _compare_runs(name, old, new, confidence, margin)
            runs.append(
                replace(run, quality=compare_in_trials(trials, old.name, new.name)) if trials else run
            )
            continue
        quality = compare_quality(old, new, confidence, margin)
        if mixed and not new:  # it did not vanish: the two folders never had the same plan
            quality = QualityComparison("inconclusive", ["nothing in the candidate has its name or its env"])
        runs.append(RunComparison(name, old, new, quality, TimeComparison(), []))
    differences = differing_settings({name: (before[name], after[name]) for name in shared})
    return Comparison(baseline, candidate, confidence, margin, runs, added, differences)


def compare_paths(baseline: Path, candidate: Path, margin: float = MARGIN) -> Comparison:
    return compare(read_folder(baseline), read_folder(candidate), margin)


def _compare_runs(name: str, old: Run, new: Run, confidence: float, margin: float) -> RunComparison:
    sides = {"baseline": old, "candidate": new}
    warnings = [
        f"in the {side}, {copies_warning(group)}" for side, run in sides.items() for group in run.copies
    ]
    warnings += rig_warnings(old, new) + _own_warnings(old, new)
    aligned = Aligned(old, new)
    if differ_in_trainer(old, new):
        aligned = at_equal_steps(old, new)
    elif old.trained and not old.ours:
        before, after = (without_dead_logs(run, old.usual_steps, "the baseline") for run in (old, new))
        aligned = Aligned(before, after)
    judged = old, new = aligned.baseline, aligned.candidate
    if _same_weights(old, new):
        judged = replace(old, trained=False), replace(new, trained=False)
    quality = compare_quality(*judged, confidence, margin)
    if aligned.obstacle and quality.counts:  # without counts, a side has failed, and that stands
        quality = QualityComparison("inconclusive", [aligned.obstacle])
    time = compare_time(old, new)
    quality = replace(quality, reasons=quality.reasons + aligned.notes + speeds(old, new))
    return RunComparison(name, old, new, quality, time, warnings + time.warnings)


def _own_warnings(old: Run, new: Run) -> list[str]:
    before, after = ([text for seed in run.seeds for text in run_warnings(seed.result)] for run in (old, new))
    return [
        f"{'the candidate' if text not in before else 'both sides' if text in after else 'the baseline'} "
        f"warned: {text}"
        for text in list(dict.fromkeys(after + before))[:MOST_NAMES]
    ]


def _same_weights(old: Run, new: Run) -> bool:
    """Whether one side played the other's only checkpoint, as a robot does a simulator's. Then the luck of
    training is the same on both, and episodes are the unit."""

    def plays(player: Run, trained: Run) -> bool:
        path = player.key("policy", "path")
        if player.trained or len(trained.seeds) != 1 or not isinstance(path, str):
            return False
        # By the path's end: both folders may have been moved since.
        source = trained.key("policy", "run") if not trained.spec.get("train") else trained.name
        own = trained.seeds[0].path.resolve().parts
        end = (*own[-4:-2], source, own[-1])
        return end in (PurePath(path).parts[-4:], PurePath(path).parts[-5:-1])

    return plays(new, old) or plays(old, new)

"""Did one run get better or worse: what counts as a sample, what is paired, and the verdict in words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rollwright.compare.dead_seeds import FailedSeeds, compare_failed, describe_failed
from rollwright.compare.measures import (
    LEAST_EPISODES_FOR_SAME,
    Criterion,
    MetricComparison,
    Unit,
    Verdict,
    by_episodes,
    by_seeds,
)
from rollwright.compare.rig import cut_episodes
from rollwright.compare.runs import EVALUATED, Run
from rollwright.compare.samples import Episodes, column, summarise, values_by_seed
from rollwright.compare.wording import ALL_LABELS, describe
from rollwright.evidence.intervals import is_constant
from rollwright.gate.confidence import episode_value
from rollwright.text import count

# Pairing drops the episodes without a partner, so it must keep most of the smaller side.
LEAST_PAIRED_SHARE = 0.8
# Equal episodes rule out chance only if they vary: outcomes of just 0 and 1 often agree by luck.
LEAST_DISTINCT_OUTCOMES = 5
# An evaluation that stops early stops on a streak. Its intervals get this many times less room for error.
PEEKING = 5
_NO_SPREAD = "; the difference never varied, so nothing shows how rare another is"
BY_URGENCY = ("worse", "inconclusive", "better", "same")


@dataclass(frozen=True)
class QualityComparison:
    verdict: Verdict
    reasons: list[str]
    unit: Unit | None = None
    paired: bool = False
    counts: tuple[int, int] | None = None
    """The baseline's and the candidate's number of units."""
    metrics: dict[str, MetricComparison] = field(default_factory=dict)
    failed_seeds: FailedSeeds | None = None


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=BY_URGENCY.index, default="inconclusive")


def compare_quality(
    baseline: Run | None, candidate: Run | None, confidence: float, margin: float
) -> QualityComparison:
    if candidate is None:
        return QualityComparison("worse", ["the run is missing from the candidate"])
    if failures := _failures(candidate):
        again = ["the baseline has a failure too"] if baseline and _failures(baseline) else []
        share = f"{len(failures)} of {count(len(candidate.seeds), 'seed')} did not complete"
        return QualityComparison("worse", [share] * (len(failures) > 1) + failures + again)
    if baseline is None or not baseline.completed:
        why = _failures(baseline) if baseline else []
        return QualityComparison("inconclusive", ["the baseline has no completed run to compare with", *why])

    peeked = any(seed.stopped_early for run in (baseline, candidate) for seed in run.completed)
    confidence = 1 - (1 - confidence) / PEEKING if peeked else confidence
    criteria = [Criterion(metric, confidence, margin) for metric in EVALUATED]
    compare = _compare_seeds if baseline.trained or candidate.trained else _compare_episodes
    found = compare(baseline, candidate, criteria)
    assert found.unit is not None and found.counts is not None
    identical = _identical(baseline, candidate) and min(found.counts) > 1
    cuts = {"baseline": cut_episodes(baseline), "candidate": cut_episodes(candidate)}
    failed = None
    if baseline.trained and candidate.trained and bool(baseline.episodes) == bool(candidate.episodes):
        failed = compare_failed(baseline, candidate, confidence, margin)
    is_settled = any(part and part.verdict == "worse" for part in (failed, *found.metrics.values()))
    metrics, reasons = {}, []
    for metric in EVALUATED:
        measure = found.metrics.get(metric)
        gaps = [_gap(metric, "baseline", baseline), _gap(metric, "candidate", candidate)]
        if measure is None and not values_by_seed(baseline, metric) and not values_by_seed(candidate, metric):
            continue
        if measure is None:
            measure = MetricComparison("inconclusive", None, None)
        elif (any(gaps) or any(cuts.values())) and measure.verdict != "worse":
            measure = replace(measure, verdict="inconclusive", margin=None, more_needed=None)
        elif identical:
            measure = replace(measure, verdict="same", difference=0.0, interval=(0.0, 0.0), more_needed=None)
        if is_flat := not identical and _has_no_spread(measure):
            measure = replace(measure, interval=None)
        metrics[metric] = measure
        reasons += [gap for gap in gaps if gap]
        unjudged = identical or any(gaps) or any(cuts.values()) or measure.difference is None
        if measure.verdict == "worse" or not unjudged:
            reasons.append(describe(metric, measure, found.unit, not is_settled) + _NO_SPREAD * is_flat)
    reasons += [f"the {side} had {cut}, which count as failures" for side, cut in cuts.items() if cut]
    verdict = run_verdict(list(metrics.values()))
    if failed:
        verdict = run_verdict([*metrics.values(), MetricComparison(failed.verdict, None, None)])
        words = describe_failed(failed, found.counts)
        reasons = reasons + words if failed.verdict == "same" else words + reasons
    if not metrics:
        reasons.append("neither side has a return or a success rate")
    if identical:
        reasons.insert(0, "every episode has the same seed, return, length and outcome on both sides")
    if bool(baseline.episodes) != bool(candidate.episodes):
        reasons.insert(0, f"only the {'baseline' if baseline.episodes else 'candidate'} was evaluated")
    if any(run.trained and len(run.policies) < 2 for run in (baseline, candidate)):
        reasons.insert(0, "one training seed can't tell a change from luck")
    reasons += found.reasons
    reasons += [f"left out of the baseline: {failure}" for failure in _failures(baseline)]
    if peeked and not identical:
        reasons.append(
            "an evaluation stopped early, which favours extreme results, so the intervals are wider"
        )
    return replace(found, verdict=verdict, reasons=reasons, metrics=metrics, failed_seeds=failed)


def run_verdict(measures: list[MetricComparison]) -> Verdict:
    """A gain in one metric counts while the other is still open, unless that one leans the wrong way or
    lacks data, and so has no margin."""
    verdicts = [measure.verdict for measure in measures]
    harmless = all(
        m.verdict != "inconclusive"
        or (m.difference is not None and m.margin is not None and m.difference >= -m.margin)
        for m in measures
    )
    return "better" if harmless and "better" in verdicts and "worse" not in verdicts else overall(verdicts)


def _has_no_spread(measure: MetricComparison) -> bool:
    return measure.interval is not None and is_constant(measure.interval)


def _compare_episodes(baseline: Run, candidate: Run, criteria: list[Criterion]) -> QualityComparison:
    before: Episodes = baseline.episodes
    after: Episodes = candidate.episodes
    pairs = _pairs(baseline, candidate)
    paired = len(pairs) >= max(1, LEAST_PAIRED_SHARE * min(len(before), len(after)))
    alone = len(before) + len(after) - 2 * len(pairs)
    reasons = [f"left out: {count(alone, 'episode')} that only one side played"] if paired and alone else []
    if paired:
        before, after = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    metrics = {}
    for criterion in criteria:
        old, new = column(before, criterion.metric), column(after, criterion.metric)
        if paired:
            old[np.isnan(new)], new[np.isnan(old)] = np.nan, np.nan
        old, new = old[~np.isnan(old)], new[~np.isnan(new)]
        if len(old) and len(new):
            metrics[criterion.metric] = by_episodes(criterion, old, new, paired)
    return QualityComparison("inconclusive", reasons, "episodes", paired, (len(before), len(after)), metrics)


def _compare_seeds(baseline: Run, candidate: Run, criteria: list[Criterion]) -> QualityComparison:
    metrics = {}
    # An evaluation and the end of a training curve measure different things.
    if bool(baseline.episodes) == bool(candidate.episodes):
        episodes = min(len(baseline.episodes), len(candidate.episodes))
        both_trained = baseline.trained and candidate.trained
        for criterion in criteria:
            before, after = summarise(criterion, baseline), summarise(criterion, candidate)
            if before and after:
                metrics[criterion.metric] = by_seeds(criterion, before, after, episodes, both_trained)
    counts = len(baseline.policies), len(candidate.policies)
    return QualityComparison("inconclusive", [], "seeds", False, counts, metrics)


def _pairs(baseline: Run, candidate: Run) -> list[tuple[Mapping[str, Any], Mapping[str, Any]]]:
    """The episodes that started alike. A seed can't set up a real scene, so hardware has none."""
    if baseline.on_hardware or candidate.on_hardware:
        return []
    before, after = (
        {
            (seed.label, episode["seed"]): episode
            for seed in run.counted
            for episode in seed.episodes
            if isinstance(episode.get("seed"), int)
        }
        for run in (baseline, candidate)
    )
    return [(episode, after[key]) for key, episode in before.items() if key in after]


def _identical(baseline: Run, candidate: Run) -> bool:
    """Whether the candidate replayed the baseline exactly, as a seeded rerun of unchanged code does."""
    pairs = _pairs(baseline, candidate)
    if not LEAST_EPISODES_FOR_SAME <= len(pairs) == len(baseline.episodes) == len(candidate.episodes):
        return False
    outcomes = set()
    for pair in pairs:
        old, new = (tuple(episode_value(e, m) for m in (*EVALUATED, "episode_length")) for e in pair)
        if old != new:
            return False
        outcomes.add(old)
    return len(outcomes) >= LEAST_DISTINCT_OUTCOMES


def _gap(metric: str, side: str, run: Run) -> str | None:
    """What `run` lacks of the metric, in words."""
    total = sum(len(seed.episodes) or 1 for seed in run.counted)
    missing = total - sum(map(len, values_by_seed(run, metric)))
    if missing == total:
        return f"the {side} has no {ALL_LABELS[metric]}"
    unit = "episode" if run.episodes else "seed"
    return (
        f"the {side} lacks the {ALL_LABELS[metric]} in {missing} of {count(total, unit)}" if missing else None
    )


def _failures(run: Run) -> list[str]:
    return [f"{seed.label} {seed.failure}" for seed in run.seeds if seed.failure]

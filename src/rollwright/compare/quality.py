"""Did one run get better or worse: what counts as a sample, what is paired, and the verdict in words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rollwright.compare.measures import (
    LEAST_EPISODES_FOR_SAME,
    Measure,
    Question,
    Unit,
    Verdict,
    across_seeds,
    by_episodes,
    by_seeds,
)
from rollwright.compare.runs import METRICS, Run, Trial
from rollwright.compare.wording import LABELS, count, describe
from rollwright.evidence.differences import Sample, mean_of
from rollwright.gate.confidence import episode_value

Episodes = Sequence[Mapping[str, Any]]

# Pairing drops the episodes without a partner, so it must keep most of the smaller side.
LEAST_PAIRED_SHARE = 0.8
# Equal episodes rule out chance only if they vary: outcomes of just 0 and 1 often agree by luck.
LEAST_DISTINCT_OUTCOMES = 5


@dataclass(frozen=True)
class Quality:
    verdict: Verdict
    reasons: list[str]
    unit: Unit | None = None
    paired: bool = False
    counts: tuple[int, int] | None = None
    """The baseline's and the candidate's number of units."""
    metrics: dict[str, Measure] = field(default_factory=dict)


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    present = set(verdicts)
    order: tuple[Verdict, ...] = ("worse", "inconclusive", "better", "same")
    return next((verdict for verdict in order if verdict in present), "inconclusive")


def compare_quality(baseline: Run | None, candidate: Run | None, confidence: float, margin: float) -> Quality:
    if candidate is None:
        return Quality("worse", ["the run is missing from the candidate"])
    if failures := _failures(candidate):
        return Quality("worse", failures)
    if baseline is None or not baseline.completed:
        why = _failures(baseline) if baseline else []
        return Quality("inconclusive", ["the baseline has no completed run to compare with", *why])

    questions = [Question(metric, confidence, margin) for metric in METRICS]
    compare = _compare_seeds if baseline.trained or candidate.trained else _compare_episodes
    found = compare(baseline, candidate, questions)
    assert found.unit is not None and found.counts is not None
    identical = _identical(baseline, candidate) and min(found.counts) > 1
    metrics, reasons = {}, []
    for metric in METRICS:
        measure = found.metrics.get(metric)
        gaps = [_gap(metric, "baseline", baseline), _gap(metric, "candidate", candidate)]
        if measure is None and not _measured(metric, baseline) and not _measured(metric, candidate):
            continue
        if measure is None:
            measure = Measure("inconclusive", None, None)
        elif any(gaps) and measure.verdict != "worse":
            measure = replace(measure, verdict="inconclusive", more=None)
        elif identical:
            measure = replace(measure, verdict="same", difference=0.0, interval=(0.0, 0.0), more=None)
        metrics[metric] = measure
        reasons += [gap for gap in gaps if gap] + ([] if identical else describe(metric, measure, found.unit))
    if not metrics:
        reasons.append("neither side has a return or a success rate")
    if identical:
        reasons.insert(0, "every episode has the same seed, return, length and outcome on both sides")
    if bool(_pooled(baseline)) != bool(_pooled(candidate)):
        reasons.insert(0, f"only the {'baseline' if _pooled(baseline) else 'candidate'} was evaluated")
    if any(run.trained and len(run.completed) < 2 for run in (baseline, candidate)):
        reasons.insert(0, "one training seed can't tell a change from luck")
    reasons += [f"left out of the baseline: {failure}" for failure in _failures(baseline)]
    if not identical and any(trial.stopped_early for run in (baseline, candidate) for trial in run.trials):
        reasons.append("an evaluation stopped early, which pushes its success rate away from the bound")
    return replace(found, verdict=run_verdict(list(metrics.values())), reasons=reasons, metrics=metrics)


def run_verdict(measures: list[Measure]) -> Verdict:
    """A gain in one metric counts while the other is still open, unless that one leans the wrong way."""
    verdicts = [measure.verdict for measure in measures]
    harmless = all(
        m.verdict != "inconclusive"
        or (m.difference is not None and m.margin is not None and m.difference >= -m.margin)
        for m in measures
    )
    return "better" if harmless and "better" in verdicts and "worse" not in verdicts else overall(verdicts)


def _compare_episodes(baseline: Run, candidate: Run, questions: list[Question]) -> Quality:
    before, after = _pooled(baseline), _pooled(candidate)
    pairs = _pairs(baseline, candidate)
    paired = len(pairs) >= max(1, LEAST_PAIRED_SHARE * min(len(before), len(after)))
    if paired:
        before, after = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    metrics = {}
    for question in questions:
        old, new = column(before, question.metric), column(after, question.metric)
        if paired:
            old[np.isnan(new)], new[np.isnan(old)] = np.nan, np.nan
        old, new = old[~np.isnan(old)], new[~np.isnan(new)]
        if len(old) and len(new):
            metrics[question.metric] = by_episodes(question, old, new, paired)
    return Quality("inconclusive", [], "episodes", paired, (len(before), len(after)), metrics)


def _compare_seeds(baseline: Run, candidate: Run, questions: list[Question]) -> Quality:
    metrics = {}
    # An evaluation and the end of a training curve measure different things.
    if bool(_pooled(baseline)) == bool(_pooled(candidate)):
        for question in questions:
            before, after = summarise(question, baseline), summarise(question, candidate)
            if before and after:
                metrics[question.metric] = by_seeds(question, before, after)
    counts = len(baseline.completed), len(candidate.completed)
    return Quality("inconclusive", [], "seeds", False, counts, metrics)


def summarise(question: Question, run: Run) -> Sample | None:
    """One side's centre and spread: over its seeds if it was trained, else over its episodes."""
    seeds = [values for trial in run.completed if len(values := known_values(trial, question.metric))]
    if not seeds:
        return None
    return across_seeds(question, seeds) if run.trained else mean_of(np.concatenate(seeds))


def column(episodes: Episodes, metric: str) -> np.ndarray:
    """NaN where an episode lacks the metric."""
    return np.array([episode_value(episode, metric) for episode in episodes], dtype=float)


def known_values(trial: Trial, metric: str) -> np.ndarray:
    if metric in trial.finals:
        return np.array([trial.finals[metric]])
    values = column(trial.episodes, metric)
    return values[~np.isnan(values)]


def _pooled(run: Run) -> Episodes:
    return [episode for trial in run.completed for episode in trial.episodes]


def _pairs(baseline: Run, candidate: Run) -> list[tuple[Mapping[str, Any], Mapping[str, Any]]]:
    """The episodes that started alike. A seed can't set up a real scene, so hardware has none."""
    if baseline.on_hardware or candidate.on_hardware:
        return []
    before, after = (
        {
            (trial.label, episode["seed"]): episode
            for trial in run.completed
            for episode in trial.episodes
            if isinstance(episode.get("seed"), int)
        }
        for run in (baseline, candidate)
    )
    return [(episode, after[key]) for key, episode in before.items() if key in after]


def _identical(baseline: Run, candidate: Run) -> bool:
    """Whether the candidate replayed the baseline exactly, as a seeded rerun of unchanged code does."""
    pairs = _pairs(baseline, candidate)
    if not LEAST_EPISODES_FOR_SAME <= len(pairs) == len(_pooled(baseline)) == len(_pooled(candidate)):
        return False
    outcomes = set()
    for pair in pairs:
        old, new = (tuple(episode_value(e, m) for m in (*METRICS, "episode_length")) for e in pair)
        if old != new:
            return False
        outcomes.add(old)
    return len(outcomes) >= LEAST_DISTINCT_OUTCOMES


def _measured(metric: str, run: Run) -> bool:
    return any(len(known_values(trial, metric)) for trial in run.completed)


def _gap(metric: str, side: str, run: Run) -> str | None:
    """What `run` lacks of the metric, in words."""
    total = sum(len(trial.episodes) or 1 for trial in run.completed)
    missing = total - sum(len(known_values(trial, metric)) for trial in run.completed)
    if missing == total:
        return f"the {side} has no {LABELS[metric]}"
    unit = "episode" if _pooled(run) else "seed"
    return f"the {side} lacks the {LABELS[metric]} in {missing} of {count(total, unit)}" if missing else None


def _failures(run: Run) -> list[str]:
    return [f"{trial.label} {trial.failure}" for trial in run.trials if trial.failure]

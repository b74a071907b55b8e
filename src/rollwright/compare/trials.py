"""Two runs of one trial. Their blocks are paired, and its test allows for the way in which it ended."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from rollwright.compare.measures import MetricComparison, Verdict
from rollwright.compare.quality import QualityComparison, overall
from rollwright.compare.runs import Run
from rollwright.trials import wording
from rollwright.trials.spec import Metric
from rollwright.trials.verdict import Trial, read_trials


def trials_of(runs: Iterable[Run]) -> list[Trial]:
    """Those in which two or more of these runs play."""
    stored = [seed.stored for run in runs for seed in run.seeds if seed.stored]
    places = {(one.folder.path.resolve().parent.parent.parent, one.name, one.seed) for one in stored}
    return [
        trial
        for path in sorted({path for path, _, _ in places})
        for trial in read_trials(path)
        if sum((path, name, trial.seed) in places for name in trial.spec.runs) > 1
    ]


def compare_in_trials(trials: list[Trial], baseline: str, candidate: str) -> QualityComparison:
    """Each seed's trial has its verdict, and the most urgent of them is that of the whole."""
    verdicts: list[Verdict] = []
    reasons = []
    for trial in trials:
        judged = trial.standings.blocks and _measure(trial, baseline, candidate, trial.spec.metric)
        verdicts.append(judged.verdict if judged else "inconclusive")
        reasons.append(f"the trial of seed {trial.seed}: {wording.headline(trial)}")
        reasons += [*wording.findings(trial), *wording.caveats(trial), *wording.remarks(trial)]
    if len(trials) > 1 or not (trial := trials[0]).standings.blocks:
        return QualityComparison(overall(verdicts), reasons)
    blocks = trial.difference(candidate, baseline, trial.spec.metric).blocks
    metrics = {str(metric): _measure(trial, baseline, candidate, metric) for metric in trial.metrics}
    return QualityComparison(overall(verdicts), reasons, "episodes", True, (blocks, blocks), metrics)


def _measure(trial: Trial, baseline: str, candidate: str, metric: Metric) -> MetricComparison:
    found, margin = trial.difference(candidate, baseline, metric), trial.spec.margin
    low, high = found.interval
    verdict: Verdict = "inconclusive"
    if metric == trial.spec.metric and (low > 0 or high < 0):
        verdict = "better" if low > 0 else "worse"
    elif metric == trial.spec.metric and -margin < low and high < margin:
        verdict = "same"
    means = (trial.results(run, metric)[: found.blocks].mean() for run in (baseline, candidate))
    before, after = (None if np.isnan(mean) else float(mean) for mean in means)
    return MetricComparison(verdict, before, after, found.difference, found.interval, margin)

"""Seeds that completed and never learned. The interquartile mean leaves out a quarter of them by design."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rollwright.compare.measures import Verdict, episode_noise
from rollwright.compare.runs import METRICS, Run
from rollwright.compare.samples import values_by_policy
from rollwright.compare.wording import listed
from rollwright.evidence.differences import chance_of_as_many, mean_of
from rollwright.evidence.intervals import t_quantile
from rollwright.text import count

LEAST_SEEDS = 3
NEARLY_ALL = 0.9
MISTAKEN = 0.03  # how often any of many normal seeds lies beyond the reach of the others, on either side
MANY_SEEDS = 16  # from which the spread of their better half is known well
CLUMP = 6  # seeds: so many are no tail, and need not lie as far out
_HALF_NORMAL_MAD = 0.39  # of the upper half of a standard normal


@dataclass(frozen=True)
class FailedSeeds:
    verdict: Verdict
    baseline: list[str]
    candidate: list[str]


def failed_seeds(runs: Sequence[Run]) -> list[list[str]]:
    """For each run, the labels of the seeds that ended far below the better half of all of them.

    One line holds for all runs, so equal runs have equal chances.
    """
    failed: list[set[str]] = [set() for _ in runs]
    for metric in METRICS:
        sides = [values_by_policy(run, metric) for run in runs]
        pooled = [values for side in sides for _, values in side]
        if len(pooled) >= LEAST_SEEDS and all(sides):
            evaluated = all(run.episodes for run in runs)
            noise = episode_noise(metric, pooled) if evaluated else 0.0
            line = _line(pooled, noise)
            for own in ([values for _, values in side] for side in sides):
                # A run that is lower all over has shifted, which its mean shows. Failing is lower still.
                if sum(values.mean() < line for values in own) >= NEARLY_ALL * len(own):
                    line = min(line, _line(own, noise))
            for known, side in zip(failed, sides, strict=True):
                known.update(label for label, values in side if values.mean() < line)
    return [[s.label for s in run.seeds if s.label in own] for run, own in zip(runs, failed, strict=True)]


def compare_failed(baseline: Run, candidate: Run, confidence: float, margin: float) -> FailedSeeds | None:
    """None where no seed failed. `same` means only that the shares give no cause to doubt another verdict."""
    old, new = failed_seeds([baseline, candidate])
    if not (old or new):
        return None
    before, after = (len(old), len(baseline.policies)), (len(new), len(candidate.policies))
    verdict: Verdict = "inconclusive" if after[0] / after[1] - before[0] / before[1] > margin else "same"
    if chance_of_as_many(*after, *before) <= (1 - confidence) / 2:
        verdict = "worse"
    elif chance_of_as_many(*before, *after) <= (1 - confidence) / 2:
        verdict = "better"
    return FailedSeeds(verdict, old, new)


def describe_failed(failed: FailedSeeds, counts: tuple[int, int]) -> list[str]:
    doubt = ", which may be chance" if failed.verdict == "inconclusive" else ""
    names = (("candidate", failed.candidate), ("baseline", failed.baseline))
    return [
        f"{len(failed.candidate)} of {count(counts[1], 'seed')} failed, ending far below the rest, "
        f"against {len(failed.baseline)} of {counts[0]} in the baseline{doubt}",
        *(f"failed in the {side}: {listed(labels)}" for side, labels in names if labels),
    ]


def _line(seeds: list[np.ndarray], noise: float) -> float:
    """`noise` is the variance that a seed's episodes alone give its mean."""
    means = np.sort([values.mean() for values in seeds])
    better = means[len(seeds) // 2 :]
    level = float(np.median(better))
    spread = max(float(np.median(np.abs(better - level))) / _HALF_NORMAL_MAD, noise**0.5)
    clear = max(5 * spread, abs(level) * (0.2 if len(seeds) >= MANY_SEEDS else 0.5))
    # Half the level says something only where the level is well away from zero.
    halved = max(3 * spread, abs(level) / 2) if abs(level) > 3 * spread else clear
    line = level - min(clear, halved)
    # Nor may it be the mere tail of the rest, whose spread a few seeds' better half can understate.
    rest = mean_of(means[means >= line])
    if rest.n < 2:
        return line
    tail = MISTAKEN if len(seeds) - rest.n >= CLUMP else MISTAKEN / len(seeds)
    reach = t_quantile(1 - tail, rest.n - 1) * (rest.variance * (1 + 1 / rest.n)) ** 0.5
    return min(line, rest.centre - reach)

"""Taking a machine's changing speed out of two runs' costs."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from rollwright.compare.costs import Costs
from rollwright.compare.runs import Seed
from rollwright.compare.settings import flatten

LEAST_DRIFT = 1.05
# What may speed up the fixed work and not the run, or slow down both.
PLATFORM = ("hardware.cpu", "versions.python", "versions.numpy")


def drifting_paces(
    baseline: Sequence[Seed], candidate: Sequence[Seed]
) -> tuple[list[float], list[float]] | None:
    """How long the machine took for the same work in each seed, where the candidate's usual one is 1.
    None unless that is known, alike in all else, and changed."""
    seeds = [*baseline, *candidate]
    facts = [dict(flatten(seed.facts)) for seed in seeds]
    if not all(seed.pace_us for seed in seeds) or len({tuple(map(own.get, PLATFORM)) for own in facts}) > 1:
        return None
    # A thread that waits for a GPU spins, which looks like computing.
    if any("hardware.gpus" in own for own in facts):
        return None
    usual = median(seed.pace_us for seed in candidate)
    old, new = ([seed.pace_us / usual for seed in side] for side in (baseline, candidate))
    return (old, new) if max(old + new) > LEAST_DRIFT * min(old + new) else None


def at_usual_pace(costs: Costs, paces: Sequence[float]) -> Costs:
    return {
        path: [cost / pace for cost, pace in zip(seeds, paces, strict=True)] for path, seeds in costs.items()
    }

"""Taking a machine's changing speed out of two runs' costs."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from rollwright.compare.costs import Costs
from rollwright.compare.runs import Seed

LEAST_DRIFT = 1.05


def drifting_paces(
    baseline: Sequence[Seed], candidate: Sequence[Seed]
) -> tuple[list[float], list[float]] | None:
    """How long the machine took for the same work in each seed, where the candidate's usual one is 1.
    None unless that is known, alike in all else, and changed."""
    seeds = [*baseline, *candidate]
    if not all(seed.pace_us for seed in seeds) or len({_platform(seed) for seed in seeds}) > 1:
        return None
    # A thread that waits for a GPU spins, which looks like computing.
    if any(_fact(seed, "hardware", "gpus") for seed in seeds):
        return None
    usual = median(seed.pace_us for seed in candidate)
    old, new = ([seed.pace_us / usual for seed in side] for side in (baseline, candidate))
    return (old, new) if max(old + new) > LEAST_DRIFT * min(old + new) else None


def at_usual_pace(costs: Costs, paces: Sequence[float]) -> Costs:
    return {
        path: [cost / pace for cost, pace in zip(seeds, paces, strict=True)] for path, seeds in costs.items()
    }


def _platform(seed: Seed) -> tuple[str, ...]:
    """What may speed up the fixed work and not the run, or slow down both."""
    names = ("hardware", "cpu"), ("versions", "python"), ("versions", "numpy")
    return tuple(str(_fact(seed, *name)) for name in names)


def _fact(seed: Seed, section: str, name: str) -> object:
    facts = seed.facts.get(section)
    return facts.get(name) if isinstance(facts, dict) else None

"""How often `compare` and early stopping are wrong, in a seeded simulation through their own code.

python -m benchmarks.verdicts [TRIES]
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from rollwright.compare.comparison import MARGIN, compare, corrected_confidence
from rollwright.compare.measures import Criterion, across_seeds, by_episodes, by_seeds
from rollwright.compare.quality import run_verdict
from rollwright.compare.runs import METRICS, Folder, Run, Seed
from rollwright.evidence.sequential import RateTest
from rollwright.gate.confidence import judge_confident, settled
from rollwright.gate.spec import GateSpec

CRITERIA = [Criterion(metric, corrected_confidence(1), MARGIN) for metric in METRICS]
Rng = np.random.Generator
Shapes = tuple[tuple[int, int], tuple[int, int]]  # the baseline's and the candidate's seeds and episodes

# Returns of shape (seeds, episodes), given each seed's luck in training: a standard normal, or 0 untrained.
# Their means are near zero where possible, so that the margin hides no false verdict.
RETURNS: dict[str, Callable[[Rng, np.ndarray, tuple[int, int]], np.ndarray]] = {
    "normal": lambda rng, luck, shape: luck + rng.normal(size=shape),
    "skewed": lambda rng, luck, shape: -np.exp(0.5 * luck + rng.normal(size=shape)),
    "two-peaked": lambda rng, luck, shape: 10.0 * (luck + 0.3 * rng.normal(size=shape) > 0) - 5,
    "rare failures": lambda rng, luck, shape: 1 - 10.0 * (luck + rng.normal(size=shape) > 1.3),
}


def play(rng: Rng, returns: str, rate: float, shape: tuple[int, int], lucky: bool) -> list[np.ndarray]:
    """Returns and successes. They are independent, which gives a false verdict two full chances."""
    luck = rng.normal(size=(2, shape[0], 1)) * lucky
    rates = np.clip(rate + 0.05 * luck[1], 0, 1)
    return [RETURNS[returns](rng, luck[0], shape), (rng.random(shape) < rates).astype(float)]


def verdict(rng: Rng, design: str, returns: str, rates: tuple[float, float], shapes: Shapes) -> str:
    before, after = (
        play(rng, returns, rate, shape, design == "trained")
        for rate, shape in zip(rates, shapes, strict=True)
    )
    if design == "paired":  # half of the episodes go the same way on both sides, where the rates are equal
        alike = (rng.random(shapes[0]) < 0.5) & (rates[0] == rates[1])
        after = [np.where(alike, old, new) for old, new in zip(before, after, strict=True)]
    measures = [
        by_seeds(
            criterion, across_seeds(criterion, old), across_seeds(criterion, new), min(old.size, new.size)
        )
        if design.startswith("trained")
        else by_episodes(criterion, old.ravel(), new.ravel(), design == "paired")
        for criterion, old, new in zip(CRITERIA, before, after, strict=True)
    ]
    return run_verdict(measures)


def many_runs(rng: Rng, runs: int) -> bool:
    """Whether any of many unchanged runs gets a verdict, through the whole of `compare`."""

    def run(name: str) -> Run:
        outcomes = zip(rng.normal(size=30).tolist(), (rng.random(30) < 0.5).tolist(), strict=True)
        episodes = [{"reward": reward, "success": success} for reward, success in outcomes]
        return Run(name, [Seed("seed-0", Path(), episodes=episodes)])

    sides = [Folder("", Path(), {str(k): run(str(k)) for k in range(runs)}, ours=True) for _ in range(2)]
    return any(run.quality.verdict in ("worse", "better") for run in compare(*sides).runs)


def stopped_runs(rng: Rng) -> bool:
    """Whether two evaluations of one policy get a verdict, when each may stop at a bound at its own rate."""

    def side() -> Folder:
        outcomes, test = (rng.random(200) < 0.7).tolist(), RateTest(0.7, 0.95)
        stopped = test.feed(outcomes) is not None
        episodes = [
            {"reward": 1 + 3 * won, "success": won} for won in outcomes[: test.successes + test.failures]
        ]
        seed = Seed("seed-0", Path(), episodes=episodes, stopped_early=stopped)
        return Folder("", Path(), {"a": Run("a", [seed])}, ours=True)

    return compare(side(), side()).verdict in ("worse", "better")


def stop_early(rng: Rng, rate: float, most: int) -> tuple[bool, bool, int]:
    """Whether a bound of 0.7 at 95% was settled, whether it passed, and after how many episodes."""
    bound = {"success_rate": {"value": 0.7, "confidence": 0.95}}
    feed = settled(GateSpec.model_validate({"lower_thresholds": bound, "stop_early": True}))
    episodes = []
    for index, success in enumerate((rng.random(most) < rate).tolist()):
        episodes.append({"index": index, "success": success})
        if feed(episodes[-1]):
            return True, judge_confident(episodes, "success_rate", "lower", 0.7, 0.95, True)[0], index + 1
    return False, False, most


def show(label: str, value: float, sign: str, target: float, form: str = ".1%") -> bool:
    met = value <= target if sign == "<=" else value >= target
    print(f"{label:<78} {value:>7{form}}  target {sign} {target:{form}}: {'met' if met else 'MISSED'}")
    return met


def main(tries: int = 1000) -> bool:
    rng, met = np.random.default_rng(0), []
    print(
        f"False verdicts on equal policies: the worst of {len(RETURNS)} kinds of return, {tries} tries each"
    )
    cells = [("trained", shape) for shape in itertools.product((3, 4, 5, 10), (10, 200))]
    cells += itertools.product(("paired", "unpaired"), ((1, 10), (1, 50), (1, 200), (3, 10), (10, 200)))
    sized = [(design, (shape, shape)) for design, shape in cells]
    sized += [("trained", ((10, 50), (3, 50))), *(("unpaired", ((1, 200), (1, n))) for n in (10, 30))]
    for design, shapes in sized:
        false = {
            returns: np.mean(
                [
                    verdict(rng, design, returns, (rate, rate), shapes) in ("worse", "better")
                    for _ in range(tries)
                ]
            )
            for returns, rate in zip(RETURNS, (0.5, 0.8, 0.95, 0.9), strict=True)
        }
        worst = max(false, key=lambda returns: false[returns])
        sizes = " against ".join(f"{seeds} x {episodes}" for seeds, episodes in dict.fromkeys(shapes))
        met.append(show(f"  {design}, {sizes} episodes ({worst})", false[worst], "<=", 0.05))
    false_any = np.mean([many_runs(rng, 10) for _ in range(tries)])
    met.append(show("  any of 10 runs, 30 episodes each", false_any, "<=", 0.05))
    false_stopped = np.mean([stopped_runs(rng) for _ in range(tries)])
    met.append(show("  evaluations that may stop early", false_stopped, "<=", 0.05))

    def power(design: str, seeds: int) -> float:
        verdicts = [
            verdict(rng, design, "normal", (0.8, 0.5), ((seeds, 100), (seeds, 100))) for _ in range(tries)
        ]
        return verdicts.count("worse") / tries

    print("A drop in success from 0.8 to 0.5 at 100 episodes, called worse")
    for design, seeds in [("paired", 1), ("unpaired", 1), *(("trained alike", n) for n in (3, 4, 5, 10))]:
        met.append(show(f"  {design}, {seeds} x 100 episodes", power(design, seeds), ">=", 0.9))
    rest = ", ".join(f"{power('trained', seeds):.0%} with {seeds} seeds" for seeds in (3, 4, 5, 10))
    print(f"  where the rate also varies by 5 points from seed to seed (no target): {rest}")

    print("Early stopping on success >= 0.7 at 95%, with up to 300 episodes")
    done, passed, _ = np.array([stop_early(rng, 0.7, 300) for _ in range(tries)]).T
    met.append(show("  true rate 0.7: shown to be above", passed.mean(), "<=", 0.05))
    met.append(show("  true rate 0.7: shown to be below", (done > passed).mean(), "<=", 0.05))
    for rate in (0.5, 0.9):
        _, passed, episodes = np.array([stop_early(rng, rate, 300) for _ in range(tries)]).T
        met.append(show(f"  true rate {rate}: wrong answers", (passed != (rate > 0.7)).mean(), "<=", 0.05))
        met.append(show(f"  true rate {rate}: mean episodes", episodes.mean(), "<=", 50, ".1f"))
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main(*map(int, sys.argv[1:])) else 1)

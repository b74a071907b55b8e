"""How often `compare` and the gate are wrong, in a seeded simulation through their own code.

python -m benchmarks.verdicts [TRIES [compare|stopping|bounds|curves]]

With 1,000 tries a share near 5% varies by 0.7 points from seed to seed, and with 100 by 2.
`bounds` sets a 95% bound at the true mean, so at most 5% should pass. `curves` gates made-up curves with
--strict: healthy ones, and ones that lose nine tenths of their skill for the last quarter. Its rule was tuned
on other seeds.
"""

from __future__ import annotations

import itertools
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import NormalDist

import numpy as np

from rollwright.compare.comparison import MARGIN, compare, corrected_confidence
from rollwright.compare.measures import Criterion, across_seeds, by_episodes, by_seeds
from rollwright.compare.quality import run_verdict
from rollwright.compare.runs import METRICS, Folder, Run, Seed
from rollwright.events.writer import VERSION, event, simple_value, summary
from rollwright.evidence.sequential import RateTest
from rollwright.gate import gate_logs
from rollwright.gate.confidence import Claim, doubt_in_shape, judge_confident, settled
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

# Returns with a known mean, and the range that a user would declare. The first two are clipped to it.
_CDF = NormalDist().cdf
BOUNDED: dict[str, tuple[Callable[[Rng, int], np.ndarray], float, tuple[float, float]]] = {
    "normal": (lambda rng, n: rng.normal(100, 20, n).clip(0, 200), 100, (0, 200)),
    "lognormal": (
        lambda rng, n: rng.lognormal(0, 1, n).clip(0, math.exp(4)),
        math.exp(0.5) * _CDF(3) + math.exp(4) * _CDF(-4),
        (0, math.exp(4)),
    ),
    "0/1": (lambda rng, n: 1.0 * (rng.random(n) < 0.8), 0.8, (0, 1)),
    "two-valued": (lambda rng, n: 100.0 * (rng.random(n) < 0.85), 85, (0, 100)),
    "rare disaster": (
        lambda rng, n: np.where(rng.random(n) < 0.02, -1000, rng.uniform(90, 110, n)),
        78,
        (-1000, 110),
    ),
}
# The return of each episode of a training run, given its skill from 0 to 1.
LEARNING: dict[str, Callable[[Rng, np.ndarray], np.ndarray]] = {
    "normal": lambda rng, skill: rng.normal(100 * skill, 20),
    "lognormal": lambda rng, skill: skill * rng.lognormal(5, 1, len(skill)),
    "0/1 at 80%": lambda rng, skill: 1.0 * (rng.random(len(skill)) < 0.8 * skill),
    "0/1 at 10%": lambda rng, skill: 1.0 * (rng.random(len(skill)) < 0.1 * skill),
    "two-valued": lambda rng, skill: np.where(rng.random(len(skill)) < 0.85 * skill, 100.0, -20.0),
    "rare disaster": lambda rng, skill: rng.normal(100 * skill, 5) - 1000 * (rng.random(len(skill)) < 0.02),
}
# A curve's points, and the episodes between two points of a running mean of 100 (0: single episodes).
CURVES = ((30, 0), (200, 0), (2000, 0), (1000, 1), (200, 20))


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
            return (
                True,
                judge_confident(episodes, Claim("success_rate", "lower", 0.7, 0.95), True)[0],
                index + 1,
            )
    return False, False, most


def show(label: str, value: float, sign: str, target: float, form: str = ".1%") -> bool:
    met = value <= target if sign == "<=" else value >= target
    print(f"{label:<78} {value:>7{form}}  target {sign} {target:{form}}: {'met' if met else 'MISSED'}")
    return met


def comparisons(tries: int) -> bool:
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
    return all(met)


def early_stopping(tries: int) -> bool:
    rng, met = np.random.default_rng(3), []
    print("Early stopping on success >= 0.7 at 95%, with up to 300 episodes")
    done, passed, _ = np.array([stop_early(rng, 0.7, 300) for _ in range(tries)]).T
    met.append(show("  true rate 0.7: shown to be above", passed.mean(), "<=", 0.05))
    met.append(show("  true rate 0.7: shown to be below", (done > passed).mean(), "<=", 0.05))
    for rate in (0.5, 0.9):
        _, passed, episodes = np.array([stop_early(rng, rate, 300) for _ in range(tries)]).T
        met.append(show(f"  true rate {rate}: wrong answers", (passed != (rate > 0.7)).mean(), "<=", 0.05))
        met.append(show(f"  true rate {rate}: mean episodes", episodes.mean(), "<=", 50, ".1f"))
    return all(met)


def ranged_bounds(tries: int) -> bool:
    rng, met = np.random.default_rng(1), []
    print(
        "A 95% bound on reward at the true mean passes: the worst of both sides and 10, 30 and 200 episodes"
    )
    for name, (draw, mean, limits) in BOUNDED.items():
        shares = []
        for n, side in itertools.product((10, 30, 200), ("lower", "upper")):
            outcomes = []
            for _ in range(tries):
                episodes = [{"reward": reward} for reward in draw(rng, n).tolist()]
                ranged, plain = (
                    judge_confident(episodes, Claim("reward", side, mean, 0.95, given), False)[0]
                    for given in (limits, None)
                )
                outcomes.append((ranged, plain, plain and not doubt_in_shape(episodes, "reward")))
            shares.append(np.mean(outcomes, axis=0))
        ranged, plain, silent = np.max(shares, axis=0)
        met.append(show(f"  {name}, with a declared range", ranged, "<=", 0.05))
        print(f"    without one (no target): {plain:.1%}, and {silent:.1%} with no warning")
    wrong = np.mean([stop_on_slots(rng) for _ in range(tries)])
    met.append(
        show("Early stopping on 10 slots at 0.9 and 0.1 shows success above their mean", wrong, "<=", 0.05)
    )
    return all(met)


def stop_on_slots(rng: Rng) -> bool:
    """The easy tasks come first in each round, which would fool a test that looked within rounds."""
    wins = (rng.random((30, 10)) < np.repeat([0.9, 0.1], 5)).ravel().tolist()
    episodes = [{"index": index, "success": won} for index, won in enumerate(wins)]
    return judge_confident(episodes, Claim("success_rate", "lower", 0.5, 0.95), True, slots=10)[0]


def fails_strict(rng: Rng, returns: str, points: int, stride: int, collapses: bool, path: Path) -> bool:
    """A run learns, and then stays level or loses nine tenths of its skill for the last quarter."""
    time = np.linspace(0, 1, points * max(stride, 1))
    skill = np.minimum(time / rng.uniform(0.1, 0.5 if collapses else 1), 1)
    values = LEARNING[returns](rng, np.where(collapses & (time > 0.75), 0.1, skill))
    if stride:
        sums = np.convolve(values, np.ones(100))[: len(values)]
        values = (sums / np.minimum(np.arange(len(values)) + 1, 100))[stride - 1 :: stride]
    bodies = [VERSION, *(summary("charts/episodic_return", simple_value(value)) for value in values.tolist())]
    path.write_bytes(b"".join(event(1.7e9 + step, step, body) for step, body in enumerate(bodies)))
    return not gate_logs(path, lower={"reward": -1e9}, strict=True).passed


def strict_curves(tries: int) -> bool:
    rng, met = np.random.default_rng(2), []
    print(f"Curves failed by --strict: {tries // 2} healthy and {tries // 10} collapsed ones of each form")
    print("  forms:", ", ".join(f"{n} {'running means' if stride else 'episodes'}" for n, stride in CURVES))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.out.tfevents.1700000000")
        for returns in LEARNING:
            healthy, caught = (
                [
                    np.mean([fails_strict(rng, returns, *form, collapses, path) for _ in range(count)])
                    for form in CURVES
                ]
                for collapses, count in ((False, tries // 2), (True, tries // 10))
            )
            met.append(show(f"  {returns}, healthy: the worst form", max(healthy), "<=", 0.05))
            print("    collapses caught, by form:", ", ".join(f"{share:.0%}" for share in caught))
            if returns != "0/1 at 10%":  # a few dozen successes in all can't show a collapse
                met.append(
                    show("    of 2000 episodes or 200 running means", min(caught[2], caught[4]), ">=", 0.9)
                )
    return all(met)


PARTS = {"compare": comparisons, "stopping": early_stopping, "bounds": ranged_bounds, "curves": strict_curves}


def main(tries: int = 1000, *parts: str) -> bool:
    met = [PARTS[part](tries) for part in parts or PARTS]
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main(*map(int, sys.argv[1:2]), *sys.argv[2:]) else 1)

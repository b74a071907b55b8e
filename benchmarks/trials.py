"""How often a trial is wrong, and how many blocks it takes, in a seeded simulation through its own test.

python -m benchmarks.trials [TRIES [SEED]]
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.verdicts import show
from rollwright.evidence.intervals import normal_quantile
from rollwright.evidence.paired import Tournament, blocks_needed

CONFIDENCE, MARGIN, DAY = 0.95, 0.1, 150  # a day is so many blocks
Rng = np.random.Generator
Block = Callable[[int], np.ndarray]  # from a block's number to its results, (tries, policies)

# Each policy's chance to pass each stage of a rubric, once it has passed those before.
RUBRICS = {
    "50% and 80%, the worse fails early": ([0.6, 0.9, 0.926], [0.97, 0.95, 0.868]),
    "10% and 30%, all stages alike": ([0.1 ** (1 / 3)] * 3, [0.3 ** (1 / 3)] * 3),
    "50% and 80%, all stages alike": ([0.5 ** (1 / 3)] * 3, [0.8 ** (1 / 3)] * 3),
}


@dataclass(frozen=True)
class Ends:
    blocks: np.ndarray
    over: np.ndarray
    playing: np.ndarray

    def won_by(self, policy: int) -> float:
        return float((self.playing[:, policy] & (self.playing.sum(axis=1) == 1)).mean())

    @property
    def any_dropped(self) -> float:
        return float((~self.playing).any(axis=1).mean())

    @property
    def alike(self) -> float:
        return float((self.over & (self.playing.sum(axis=1) > 1)).mean())


def trial(block: Block, most: int, margin: float = MARGIN) -> Ends:
    """Looks after every block."""
    tries, policies = block(0).shape
    tournament = Tournament(policies, CONFIDENCE, margin, tries)
    for number in range(most):
        tournament.add(block(number))
        tournament.judge()
        if tournament.over.all():
            break
    return Ends(tournament.blocks.max(axis=(1, 2)), tournament.over, tournament.playing)


def steady(rng: Rng, tries: int, rates: Sequence[float]) -> Block:
    return lambda _: 1.0 * (rng.random((tries, len(rates))) < rates)


def rate_at(episode: np.ndarray, episodes: int) -> np.ndarray:
    return 0.8 - 0.3 * episode / (episodes - 1)


def drifting(rng: Rng, tries: int, policies: int) -> Block:
    """Equal policies on a rig that gets worse with each episode, also within a block."""

    def block(number: int) -> np.ndarray:
        turns = rng.random((tries, policies)).argsort(axis=1)
        return 1.0 * (rng.random(turns.shape) < rate_at(number * policies + turns, DAY * policies))

    return block


def staged(rng: Rng, tries: int, chances: Sequence[Sequence[float]], partial: bool) -> Block:
    def block(_: int) -> np.ndarray:
        reached = (rng.random((tries, *np.shape(chances))) < chances).cumprod(axis=2)
        return reached.mean(axis=2) if partial else 1.0 * reached[..., -1]

    return block


def one_after_the_other(rng: Rng, tries: int) -> float:
    """All of A and then all of B on the drifting rig, with one test of two proportions at the end."""
    won = rng.random((tries, 2 * DAY)) < rate_at(np.arange(2 * DAY), 2 * DAY)
    first, second, pooled = won[:, :DAY].mean(axis=1), won[:, DAY:].mean(axis=1), won.mean(axis=1)
    error = np.sqrt(2 * pooled * (1 - pooled) / DAY)
    return float((abs(first - second) > normal_quantile(CONFIDENCE) * error).mean())


def false_verdicts(rng: Rng, tries: int) -> list[bool]:
    print(f"False winners between equal policies, with a look after every block; {tries:,} tries each")
    cases = {
        f"both at 50%, {DAY} blocks": trial(steady(rng, tries, [0.5, 0.5]), DAY),
        "both at 50%, 1,000 blocks with no margin": trial(steady(rng, tries, [0.5, 0.5]), 1000, 0),
        "by a rubric's score": trial(staged(rng, tries, [[0.8] * 3] * 2, True), DAY),
        f"the rig drifts from 80% to 50% over {DAY} blocks": trial(drifting(rng, tries, 2), DAY),
        "the same with four policies: any is dropped": trial(drifting(rng, tries, 4), DAY),
    }
    met = [show(f"  {name}", ends.any_dropped, "<=", 0.05) for name, ends in cases.items()]
    met.append(show("  that rig, all of A and then all of B", one_after_the_other(rng, tries), ">=", 0.25))
    edge = trial(steady(rng, tries, [0.45, 0.55]), 1000)
    return [*met, show("Called alike, though a whole margin apart", edge.alike, "<=", 0.05)]


def power(rng: Rng, tries: int) -> list[bool]:
    print("50% against 80%")
    ends = trial(steady(rng, tries, [0.5, 0.8]), 1000)
    soon = float((~ends.playing[:, 0] & (ends.blocks <= DAY)).mean())
    met = [
        show(f"  found within {DAY} blocks", soon, ">=", 0.9),
        show("  blocks on average", ends.blocks.mean(), "<=", 60, ".1f"),
    ]
    told = blocks_needed(0.3, 2, CONFIDENCE)
    print(f"  9 in 10 within {np.quantile(ends.blocks, 0.9):.0f}; foretold for any 30 points: {told}")
    four = trial(steady(rng, tries, [0.2, 0.5, 0.5, 0.8]), 1000)
    print(f"20%, 50%, 50%, 80%: the best wins {four.won_by(3):.1%}, in {four.blocks.mean():.0f} blocks")
    equal = trial(steady(rng, tries // 4, [0.8, 0.8]), 3000)
    print(f"Both at 80%: called alike {equal.alike:.1%}, in {equal.blocks.mean():.0f} blocks")
    return met


def rubrics(rng: Rng, tries: int) -> list[bool]:
    print("Blocks on average with a rubric of three stages, over those with success alone")
    met = []
    for name, chances in RUBRICS.items():
        score, success = (trial(staged(rng, tries, chances, p), 1000).blocks.mean() for p in (True, False))
        label = f"  {name}: {score:.0f} over {success:.0f}"
        if name.startswith("50% and 80%, all"):  # the stages then add little but noise
            print(f"{label:<78} {score / success:>7.2f}  no target")
        else:
            met.append(show(label, score / success, "<=", 1, ".2f"))
    return met


def main(tries: int = 2000, seed: int = 0) -> int:
    rng = np.random.default_rng(seed)
    return int(not all([*false_verdicts(rng, tries), *power(rng, tries), *rubrics(rng, tries)]))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

"""Seeds that are copies of each other, as when an env ignores the run's seed. Pooled, they would narrow an
interval with no new evidence."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Outcome = tuple[float | None, ...]  # reward, length, success and slot

MOST_CHANCE = 1e-3  # that independent seeds agree as these do
# How often another seed would hit an outcome that was seen once: among several kinds, and with many digits.
_RARE, _UNIQUE = 0.05, 1e-4


def find_copies(seeds: Mapping[str, Iterable[Mapping[str, Any]]]) -> list[list[str]]:
    """The groups of seeds that played the same varying episodes. Of each group, count only the first.

    `seeds` maps a name to its episodes in index order; a curve's point is an episode with only a `reward`.
    Seeds that merely agree, as at a ceiling or in a few wins and losses, are no copies.
    """
    groups: dict[tuple[Outcome, ...], list[str]] = {}
    for name, episodes in seeds.items():
        groups.setdefault(tuple(map(_outcome, episodes)), []).append(name)
    return [
        names
        for outcomes, names in groups.items()
        if len(names) > 1
        and math.log(math.comb(len(seeds), len(names))) + (len(names) - 1) * _log_chance(outcomes)
        < math.log(MOST_CHANCE)
    ]


def copies_warning(names: Sequence[str]) -> str:
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return (
        f"{', '.join(names[:20])}{more} are copies of each other, and count once; "
        "if the env ignores the run's seed, pass it with `env.seed_kwarg`"
    )


def _outcome(episode: Mapping[str, Any]) -> Outcome:
    values = map(episode.get, ("reward", "length", "success", "slot"))
    return tuple(v if isinstance(v, int | float) and abs(v) < 1e150 else None for v in values)


def _log_chance(outcomes: Sequence[Outcome]) -> float:
    """That a seed which draws such outcomes at random repeats these."""
    counts, played = Counter(outcome[:-1] for outcome in outcomes), Counter(slot for *_, slot in outcomes)
    total = 0.0
    for outcome, in_slot in Counter(outcomes).items():
        reward, n = outcome[0], counts[outcome[:-1]]
        chance = n / len(outcomes)
        if in_slot > 1:  # where slots hold different tasks, one may always win and the next always lose
            chance = in_slot / played[outcome[-1]]
        elif n == 1 < len(counts) and reward is not None and abs(reward - round(reward, 3)) > 1e-5:
            chance = min(chance, _UNIQUE)
        elif n == 1 and len(counts) > 2:
            chance = min(chance, _RARE)
        total += in_slot * math.log(chance)
    return total

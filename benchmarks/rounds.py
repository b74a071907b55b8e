"""Interleaved rounds: machines drift, so a figure is a ratio to a peer timed in the same round."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleave(contenders: Mapping[str, Callable[[], float]], rounds: int = 7) -> dict[str, list[float]]:
    """Call each contender once to warm up, then once a round in rotating order. Each returns its cost."""
    names = list(contenders)
    for name in names:
        contenders[name]()
    costs: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            costs[name].append(contenders[name]())
    return costs


def report(
    label: str,
    above: Sequence[float],
    below: Sequence[float],
    *,
    at_least: float | None = None,
    at_most: float | None = None,
) -> None:
    """Print the median and range of the rounds' ratios `above / below`, against the target."""
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    median = statistics.median(ratios)
    target = ""
    if at_least is not None:
        target = f"target >= {at_least:g}: {'met' if median >= at_least else 'MISSED'}"
    if at_most is not None:
        target = f"target <= {at_most:g}: {'met' if median <= at_most else 'MISSED'}"
    print(f"{label:<66} {median:7.2f}x ({min(ratios):.2f} to {max(ratios):.2f})  {target}", flush=True)

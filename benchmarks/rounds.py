"""Interleaved rounds: machines drift, so a figure is a ratio to a peer timed in the same round."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def hold_to_cores(count: int) -> None:
    """Before JAX loads: it counts its threads by the cores that it may use."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    os.environ |= {"OMP_NUM_THREADS": str(count), "JAX_PLATFORMS": "cpu"}


def fastest(costs: Mapping[str, Sequence[float]], names: Iterable[str]) -> str:
    return min(names, key=lambda name: statistics.median(costs[name]))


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

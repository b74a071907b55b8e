"""One nested timer against ML-Agents' `hierarchical_timer`, and memory over ten times the calls.

Its timers need only the standard library: `pip install --no-deps --ignore-requires-python mlagents-envs`.
"""

from __future__ import annotations

import statistics
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

from mlagents_envs.timers import hierarchical_timer, reset_timers

from benchmarks.rounds import interleave, report
from rollwright.timing import Timer, reset, snapshot

PAIRS = 10_000


def nested(timer: Callable[[str], Any], pairs: int = PAIRS) -> float:
    """CPU seconds for one timer, made on the spot as users write it. Ours includes keeping its histogram."""
    start = time.process_time()
    for _ in range(pairs):
        with timer("a"), timer("b"):
            pass
    return (time.process_time() - start) / (2 * pairs)


def peak_bytes(pairs: int) -> float:
    reset()
    tracemalloc.start()
    nested(Timer, pairs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    reset_timers()
    rounds = 101
    costs = interleave({"ours": partial(nested, Timer), "peer": partial(nested, hierarchical_timer)}, rounds)
    if snapshot()["a/b"].count != PAIRS * (rounds + 1):
        raise SystemExit("the timers lost samples")
    report("one nested timer: our cost / ML-Agents'", costs["ours"], costs["peer"], at_most=0.5)
    print("  " + ", ".join(f"{name} {statistics.median(cost) * 1e9:.0f} ns" for name, cost in costs.items()))
    report("timers' peak memory: ten times the calls / once", [peak_bytes(10 * PAIRS)], [peak_bytes(PAIRS)])


if __name__ == "__main__":
    main()

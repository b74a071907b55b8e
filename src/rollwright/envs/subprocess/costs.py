"""Whether workers would make a step faster, and how many."""

from __future__ import annotations

# What a step costs the run beside its envs. These only choose a number; the workers are then timed.
_FIXED_S, _WORKER_S, _SLOT_S, _BYTE_S = 40e-6, 10e-6, 3e-6, 0.3e-9
_LEAST_GAIN = 0.15
_LEAST_FREE = 0.8  # of a core, for each process


def shares(envs: int, workers: int) -> list[int]:
    """The edges of the workers' slots. The run has those before the first, and no worker has more."""
    return [-(-envs * n // (workers + 1)) for n in range(1, workers + 2)]


def best_workers(step_s: float, envs: int, row_bytes: int, most: int) -> int:
    """For envs that take `step_s` in one process, and whose observations have `row_bytes` each."""

    def cost_s(workers: int) -> float:
        edges = shares(envs, workers)
        return step_s * edges[0] / envs + _passing_s(edges, row_bytes)

    best = min(range(1, min(most, envs - 1) + 1), key=cost_s, default=0)
    return best if best and cost_s(best) <= (1 - _LEAST_GAIN) * step_s else 0


def is_faster(step_s: float, slowest_worker_s: float, edges: list[int], row_bytes: int) -> bool:
    return slowest_worker_s + _passing_s(edges, row_bytes) <= (1 - _LEAST_GAIN) * step_s


def has_room(free_cores: float, edges: list[int]) -> bool:
    return free_cores >= _LEAST_FREE * len(edges)


def _passing_s(edges: list[int], row_bytes: int) -> float:
    return _FIXED_S + _WORKER_S * (len(edges) - 1) + (edges[-1] - edges[0]) * (_SLOT_S + _BYTE_S * row_bytes)

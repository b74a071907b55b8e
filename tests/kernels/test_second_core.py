"""When the second core is used, and that its work is done just once."""

from __future__ import annotations

import os

import numpy as np
import pytest

from rollwright.kernels import second_core
from rollwright.kernels.program import Ints, Kernel, Program
from rollwright.kernels.second_core import Payoff, SecondCore, has_free_core


@Kernel
def count(code, cell: Ints):
    cell[0] += 1


@Kernel
def wait_for(code, ahead: Ints, cell: Ints):
    """Count too, once `ahead` has, which only another thread can bring about."""

    def is_level():
        return code.value(f"load atomic i64, {ahead.address} acquire, align 8", "i64").equals(cell[0])

    for _ in code.repeat_while(is_level):
        code.call("sched_yield", [], "i32")
    cell[0] += 1


@pytest.fixture
def core(monkeypatch):
    monkeypatch.setattr(Payoff, "pays", True)
    monkeypatch.setattr(second_core, "has_free_core", lambda: True)
    return SecondCore()


@pytest.mark.timeout(60, method="thread")
def test_the_second_program_runs_beside_the_first(core):
    first, second = np.zeros((2, 1), np.int64)
    program = Program([core.both(Program([wait_for(second, first)]), Program([count(second)]))])
    for _ in range(5):
        with core:
            assert core.run(program, 1)
    assert (first[0], second[0]) == (5, 5)


def test_each_program_runs_just_once_when_the_threads_race_for_it(core):
    first, second = np.zeros((2, 1), np.int64)
    program = Program([core.both(Program([count(first)] * 20), Program([count(second)]))] * 1000)
    for _ in range(50):
        with core:
            core.run(program, 1)
    assert (first[0], second[0]) == (1_000_000, 50_000)


def total_s(epoch_s, helped_share):
    """Of 100 seconds' work, when an epoch with help takes `helped_share(how much is done)` of its time."""
    payoff, total, epochs = Payoff(), 0.0, round(100 / epoch_s)
    for epoch in range(epochs):
        duration_s = epoch_s * (helped_share(epoch / epochs) if payoff.pays else 1)
        (payoff.helped if payoff.pays else payoff.alone)(64, duration_s)
        total += duration_s
    return total


@pytest.mark.parametrize("epoch_s", [0.002, 0.05])
def test_help_is_kept_while_it_pays_and_costs_about_a_hundredth_when_it_does_not(epoch_s):
    assert total_s(epoch_s, lambda done: 0.55) < 55.1
    for share in (1.0, 1.3, 4):
        assert total_s(epoch_s, lambda done, share=share: share) < 101.2
    assert total_s(epoch_s, lambda done: 0.5 if done < 0.5 else 2) < 76
    assert total_s(epoch_s, lambda done: 2 if done < 0.5 else 0.5) < 79


@pytest.mark.parametrize(
    ("threads", "allowed", "running", "free"),
    [("4", 4, 3, True), ("1", 4, 1, False), ("4", 1, 1, False), ("4", 4, 4, False)],
)
def test_a_core_is_free_if_it_is_allowed_and_idle(monkeypatch, tmp_path, threads, allowed, running, free):
    (tmp_path / "loadavg").write_text(f"0.75 0.65 1.30 {running}/212 17519\n")
    monkeypatch.setattr(second_core, "LOAD", tmp_path / "loadavg")
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    assert has_free_core() == free

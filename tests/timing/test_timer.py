import asyncio
import contextlib
import copy
import inspect
import itertools
import math
import subprocess
import sys
import threading
import tracemalloc

import pytest
from pytest import approx

from rollwright.timing import Timer, paths, reset, snapshot, timed
from rollwright.timing.paths import restore
from rollwright.timing.timer import record


def counts():
    return {path: stats.count for path, stats in snapshot().items()}


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def test_a_lazy_snapshot_is_that_of_its_moment(clock):
    def steps(count):
        for n in range(count):
            with Timer("step"), Timer(f"part {n % 2}"):
                clock.pass_ms(n % 7)

    steps(paths.FOLD_AT + 5)
    lazy, then = paths.lazy_snapshot(), snapshot()
    steps(paths.FOLD_AT)
    with Timer("step"), Timer("later"):
        reset()
    assert lazy() == then == lazy()


def test_a_nested_timer_records_under_its_parent_and_leaves_it_the_rest(clock):
    for inner_ms in (2, 4):
        with Timer("step"):
            clock.pass_ms(1)
            with Timer("policy"), Timer("net"):
                clock.pass_ms(inner_ms)
    with Timer("policy"):
        clock.pass_ms(7)
    timers = snapshot()
    assert counts() == {"policy": 1, "step": 2, "step/policy": 2, "step/policy/net": 2}
    step = timers["step"]
    assert (step.total_ms, step.self_ms, step.mean_ms, step.min_ms, step.max_ms) == approx((8, 2, 4, 3, 5))
    assert timers["step/policy"].self_ms == 0
    assert timers["policy"].p99_ms == approx(7)


def test_an_exception_records_unwinds_and_passes_on(clock):
    with pytest.raises(KeyError), Timer("a"), Timer("b"):
        clock.pass_ms(3)
        raise KeyError
    with Timer("c"):
        pass
    assert counts() == {"a": 1, "a/b": 1, "c": 1}
    assert snapshot()["a/b"].total_ms == approx(3)


def test_one_timer_can_be_entered_inside_itself(clock):
    timer = Timer("a")
    with timer:
        clock.pass_ms(1)
        with timer:
            clock.pass_ms(2)
    assert {path: stats.total_ms for path, stats in snapshot().items()} == approx({"a": 3, "a/a": 2})
    assert isinstance(timer, Timer) and copy.deepcopy(timer).name == "a"


def test_a_timer_works_in_an_exit_stack_and_swallows_nothing():
    with pytest.raises(KeyError), contextlib.ExitStack() as stack:
        for name in "ab":
            assert stack.enter_context(Timer(name)).name == name
        raise KeyError
    assert counts() == {"a": 1, "a/b": 1}


@pytest.mark.parametrize("make", [Timer, timed, lambda name: record(name, 1)])
@pytest.mark.parametrize("name", ["a/b", "/", ""])
def test_a_name_with_a_slash_or_no_name_is_refused(make, name):
    with pytest.raises(ValueError, match="empty or hold '/'"):
        make(name)


def test_the_decorator_names_a_timer_after_the_function_unless_told(clock):
    class Arm:
        @timed
        def move(self, by):
            """Moves."""
            return by + Arm.plan()

        @timed("think")
        @staticmethod
        def plan():
            return 1

    @timed()
    async def wait():
        await asyncio.sleep(0)
        clock.pass_ms(5)
        return "done"

    assert (Arm().move(by=2), Arm.move.__doc__, asyncio.run(wait())) == (3, "Moves.", "done")
    assert inspect.iscoroutinefunction(wait)
    assert counts() == {"Arm.move": 1, "Arm.move/think": 1, "wait": 1}
    assert snapshot()["wait"].total_ms == approx(5)


def test_decorating_a_generator_is_refused_as_it_would_time_nothing():
    with pytest.raises(TypeError, match="generator"):
        timed(lambda: (yield))


def test_a_block_in_a_paused_generator_ends_with_the_block_around_it():
    def frames():
        with Timer("read"):
            yield

    paused = frames()
    with Timer("step"):
        next(paused)
    with Timer("later"):
        paused.close()
        with Timer("inside"):
            pass
    assert counts() == {"step": 1, "step/read": 1, "later": 1, "later/inside": 1}


def test_threads_have_their_own_stacks_and_lose_no_sample():
    together = threading.Barrier(4)

    def work(name):
        with Timer(name):
            together.wait()
            with Timer("inner"):
                together.wait()
        for _ in range(5000):
            with Timer("shared"):
                pass

    threads = [threading.Thread(target=work, args=(name,)) for name in "abcd"]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with Timer("main"):
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive():
                    snapshot()
    finally:
        sys.setswitchinterval(interval)
    own = {path: 1 for name in "abcd" for path in (name, f"{name}/inner")}
    assert counts() == {"main": 1, "shared": 20_000, **own}
    assert sum(snapshot()["shared"].histogram.values()) == 20_000


def test_tasks_have_their_own_stacks_under_the_block_that_awaits_them(clock):
    async def work(name):
        with Timer(name):
            await asyncio.sleep(0)
            with Timer("inner"):
                await asyncio.sleep(0)
                clock.pass_ms(1)
            await asyncio.sleep(0)

    async def main():
        with Timer("all"):
            await asyncio.gather(work("a"), work("b"))
        with Timer("start"):
            background = asyncio.create_task(work("c"))
        await background

    asyncio.run(main())
    assert set(counts()) == {"all", "all/a", "all/a/inner", "all/b", "all/b/inner", "start", "c", "c/inner"}
    assert snapshot()["all/a"].total_ms == approx(2)
    assert snapshot()["all"].self_ms == 0


def test_a_snapshot_taken_in_the_middle_of_another_doubles_and_loses_nothing():
    def interrupt(frame, event, argument):  # as a signal handler can, at any call
        nonlocal calls_left
        calls_left -= event == "call"
        if event == "call" and calls_left == 0:
            snapshot()
            record("a", 1)

    for nth in itertools.count(1):
        reset()
        record("a", 1)
        calls_left = nth
        sys.setprofile(interrupt)
        try:
            snapshot()
        finally:
            sys.setprofile(None)
        interrupted = calls_left <= 0
        assert counts() == {"a": 2 if interrupted else 1}
        if not interrupted:
            break


def test_a_snapshot_stays_as_it_was_and_reset_starts_clean():
    record("a", 1)
    before = snapshot()
    record("a", 1)
    with Timer("open"):
        reset()
        assert snapshot() == {}
    assert counts() == {"open": 1}
    assert before["a"].count == sum(before["a"].histogram.values()) == 1


def test_restored_timers_go_on_counting(clock):
    def step():
        with Timer("step"):
            clock.pass_ms(5)
            record("server", 0.002)

    step()
    stored = snapshot()
    reset()
    restore(stored)
    step()
    assert counts() == {"step": 2, "step/server": 2}
    assert (snapshot()["step"].total_ms, snapshot()["step"].self_ms) == approx((10, 6))


@pytest.mark.parametrize("seconds", [-1, math.nan, math.inf])
def test_a_recorded_duration_must_be_one(seconds):
    with pytest.raises(ValueError, match="expected a duration"):
        record("a", seconds)


def test_no_duration_is_kept_once_it_is_in_the_histogram(clock):
    tracemalloc.start()
    try:
        for _ in range(20 * paths.FOLD_AT):
            with Timer("a"):
                clock.pass_ms(1)
        held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/rollwright/timing/*")])
    finally:
        tracemalloc.stop()
    assert len(held.traces) < paths.FOLD_AT


def test_names_past_the_limit_are_pooled_and_no_time_is_lost():
    code = """
from rollwright.timing import Timer, snapshot
for n in range(10_050):
    with Timer(f"episode {n}"):
        if n >= 10_000:
            with Timer("inner"): pass
timers = snapshot()
print(len(timers), timers["(other)"].count)"""
    assert run_python(code).split() == ["10001", "50"]


def test_importing_the_timers_loads_nothing_heavy():
    code = (
        "import sys; before = set(sys.modules); import rollwright.timing; print(*set(sys.modules) - before)"
    )
    loaded = set(run_python(code).split())
    assert "rollwright.timing.timer" in loaded
    assert not loaded & {"numpy", "torch", "typing", "dataclasses", "re", "asyncio", "json", "inspect"}

"""Against a stand-in for `torch.cuda` whose device runs behind the host, and refuses what CUDA refuses."""

import sys
from types import SimpleNamespace

import pytest
from pytest import approx

from rollwright.timing import Timer, device, reset, snapshot
from rollwright.timing.device import device_timing
from rollwright.timing.paths import restore
from rollwright.timing.summary import TimerStats, merge_timers
from rollwright.timing.tree import format_tree


class Event:
    def __init__(self, cuda):
        self.cuda, self.stream = cuda, None

    def record(self, stream):
        assert not self.cuda.capturing and self.stream in (None, stream)
        self.stream, self.at_ms = stream, stream.queued_ms

    def query(self):
        assert not self.cuda.capturing
        return self.at_ms <= self.stream.done_ms

    def synchronize(self):
        self.cuda.waits += not self.query()
        self.stream.done_ms = max(self.stream.done_ms, self.at_ms)

    def elapsed_time(self, end_event):
        assert self.query() and end_event.query()
        return end_event.at_ms - self.at_ms


class Cuda:
    def __init__(self):
        self.streams = [SimpleNamespace(device_index=n, queued_ms=0, done_ms=0) for n in range(2)]
        self.gpu = self.events = self.waits = 0
        self.capturing, self.initialized, self.ranges = False, True, []
        self.nvtx = SimpleNamespace(
            range_push=self.ranges.append, range_pop=lambda: self.ranges.append("pop")
        )

    def is_initialized(self):
        return self.initialized

    def is_current_stream_capturing(self):
        return self.capturing

    def current_stream(self, device=None):
        return self.streams[self.gpu if device is None else int(device.removeprefix("cuda:"))]

    def Event(self, enable_timing=False):
        assert enable_timing
        self.events += 1
        return Event(self)

    def launch(self, ms):
        self.current_stream().queued_ms += ms

    def catch_up(self):
        self.current_stream().done_ms = self.current_stream().queued_ms


@pytest.fixture
def cuda(monkeypatch):
    fake = Cuda()
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=fake))
    return fake


def step(cuda, clock):
    with Timer("step"):
        cuda.launch(0.5)
        with Timer("policy"):
            clock.pass_ms(6)
            cuda.launch(2)
        with Timer("env"):
            clock.pass_ms(1)
            cuda.launch(7)


def test_device_time_goes_to_the_block_that_launched_the_work_with_no_wait_and_few_events(cuda, clock):
    with device_timing():
        for _ in range(500):
            cuda.catch_up()
            step(cuda, clock)
        assert cuda.waits == 0
    timers = snapshot()
    assert (timers["step/policy"].mean_ms, timers["step/policy"].device.mean_ms) == approx((6, 2))
    assert (timers["step/env"].mean_ms, timers["step/env"].device.mean_ms) == approx((1, 7))
    assert (timers["step"].device.count, timers["step"].device.self_ms) == approx((500, 250))
    assert cuda.events < 3 * device.READ_EVERY
    assert cuda.ranges == []


def test_a_device_far_behind_bounds_the_pool_and_loses_nothing(cuda, clock):
    steps = 2 * device.MAX_UNREAD
    with device_timing():
        for _ in range(steps):
            step(cuda, clock)
        assert snapshot()["step"].device.count == steps
    assert cuda.events < 2 * (device.MAX_UNREAD + device.READ_EVERY + 3)


def test_device_time_is_stored_merged_restored_and_shown(cuda, clock):
    with device_timing():
        step(cuda, clock)
        reset()
        step(cuda, clock)
    with Timer("host only"):
        pass
    stored = {path: TimerStats.from_json(stats.to_json()) for path, stats in snapshot().items()}
    assert stored == snapshot()
    restore(stored)
    assert snapshot() == merge_timers([stored, stored])
    header, first, *_, last = format_tree(snapshot()).splitlines()
    assert header.endswith("device mean") and first.endswith("9.50 ms") and last.endswith("-")


def test_events_stay_with_their_gpu(cuda, clock):
    with device_timing():
        for cuda.gpu in (0, 1, 0):
            step(cuda, clock)
            timers = snapshot()
    assert timers["step/env"].device.total_ms == approx(21)


@pytest.mark.parametrize("devices", [("cuda:1", "cuda:0"), ("cpu", "cuda:1"), (None, "cuda:1")], ids=str)
def test_the_runs_gpu_is_timed_though_another_is_current(cuda, clock, devices):
    with device_timing():
        device.watch_gpu(*devices)
        with Timer("env"):
            cuda.streams[1].queued_ms += 7
            cuda.launch(100)
    assert snapshot()["env"].device.total_ms == approx(7)


def test_nothing_is_recorded_before_cuda_starts_or_into_a_graph(cuda, clock):
    with device_timing():
        for cuda.initialized, cuda.capturing in [(False, False), (True, True), (True, False)]:
            step(cuda, clock)
    assert (snapshot()["step"].count, snapshot()["step"].device.count) == (3, 1)


def test_nvtx_ranges_nest_like_the_timers_through_an_exception(cuda):
    with pytest.raises(KeyError), device_timing(nvtx=True), Timer("a"), Timer("b"):
        raise KeyError
    assert cuda.ranges == ["a", "b", "pop", "pop"]


def test_blocks_before_an_interrupt_keep_their_device_time(cuda, clock):
    with pytest.raises(KeyboardInterrupt), device_timing():
        step(cuda, clock)
        raise KeyboardInterrupt
    assert snapshot()["step/env"].device.total_ms == approx(7)


def test_without_cuda_there_is_a_warning_and_no_zero_and_torch_is_not_imported(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    with pytest.warns(UserWarning, match="no device time"), device_timing(), Timer("a"):
        pass
    assert snapshot()["a"].device is None
    assert "torch" not in sys.modules


def test_a_failed_device_hides_neither_the_error_nor_the_host_times(cuda, clock, monkeypatch):
    def fail(event):
        raise RuntimeError("device-side assert")

    monkeypatch.setattr(Event, "synchronize", fail)
    with pytest.warns(UserWarning, match="device-side assert"), pytest.raises(KeyError), device_timing():
        step(cuda, clock)
        raise KeyError
    assert (snapshot()["step"].count, snapshot()["step"].device) == (1, None)

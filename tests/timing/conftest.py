import pytest

from rollwright.timing import reset, timer, trace


class Clock:
    now = 100.0

    def __call__(self):
        return self.now

    def pass_ms(self, ms):
        self.now += ms / 1e3


@pytest.fixture(autouse=True)
def clean_timers():
    reset()
    yield
    reset()


@pytest.fixture
def clock(monkeypatch):
    fake = Clock()
    monkeypatch.setattr(timer, "perf_counter", fake)
    monkeypatch.setattr(trace, "perf_counter", fake)
    return fake

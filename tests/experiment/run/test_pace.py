import itertools
import json
import time
from types import SimpleNamespace

import pytest

from rollwright.compare.folders import read_folder
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run import pace
from rollwright.experiment.run.perform import Tally, perform
from rollwright.results.folder import RunFolder
from tests.compare.folders import episodes, noisy, write_folder


class Machine:
    """Fake clocks, and a fixed work that takes `work_s`."""

    def __init__(self, monkeypatch):
        self.wall = self.processor = self.tries = 0
        monkeypatch.setattr(pace, "perf_counter", lambda: self.wall)
        monkeypatch.setattr(pace, "thread_time", lambda: self.processor)
        self.pace = pace.Pace(self.work)

    def work(self):
        self.tries += 1
        return self.work_s

    def runs(self, seconds, work_s, computing=1.0):
        self.work_s = work_s
        for _ in range(round(seconds * 40)):
            self.wall, self.processor = self.wall + 1 / 40, self.processor + computing / 40
            self.pace.sample()
        return self.pace.mean_us()


def test_the_pace_is_the_mean_over_time_though_later_samples_are_fewer(monkeypatch):
    machine = Machine(monkeypatch)
    machine.runs(100, 50e-6)
    early = machine.tries
    assert machine.runs(100, 100e-6) == pytest.approx(75, rel=0.01)
    assert machine.tries - early < early


@pytest.mark.parametrize(("seconds", "computing"), [(0, 1), (0.1, 1), (10, 0.9)])
def test_a_run_that_is_short_or_waits_has_no_pace(monkeypatch, seconds, computing):
    assert Machine(monkeypatch).runs(seconds, 50e-6, computing) is None


def test_a_wait_before_the_first_step_counts(monkeypatch):
    machine = Machine(monkeypatch)
    machine.wall += 1
    assert machine.runs(10, 50e-6) is None


def test_a_run_has_a_pace_unless_its_timers_cover_an_earlier_attempt(monkeypatch, tmp_path):
    # A machine that never waits, on which each look at the clock takes a second.
    seconds = itertools.count()
    monkeypatch.setattr(pace, "perf_counter", lambda: next(seconds))
    monkeypatch.setattr(pace, "thread_time", lambda: next(seconds))
    monkeypatch.setattr(
        "rollwright.rollout.loop.time", SimpleNamespace(monotonic=lambda: next(seconds), time=time.time)
    )
    spec = {"env": {"id": "CartPole-v1"}, "train": {"steps": 64}, "evaluate": {"episodes": 2}}
    config, folder = (
        RunConfig(experiment="e", name="a", seed=0, spec=spec, source_dir="."),
        RunFolder(tmp_path),
    )
    first, resumed = Tally(), Tally()
    perform(config, folder, first, lambda _: None, resume=False)
    folder.episodes.unlink()
    perform(config, folder, resumed, lambda _: None, resume=True)
    assert first.pace_us > 0
    assert (resumed.episodes, resumed.pace_us) == (2, None)


@pytest.mark.parametrize(("stored", "read"), [(61.5, 61.5), (None, 0), (-1, 0), ("fast", 0)])
def test_compare_reads_the_stored_pace(tmp_path, stored, read):
    out = write_folder(tmp_path / "out", {"a": [{"played": episodes(noisy(1, 5))}]})
    result = out / "runs/a/seed-0/result.json"
    result.write_text(json.dumps(json.loads(result.read_text()) | {"pace_us": stored}))
    assert read_folder(out).runs["a"].seeds[0].pace_us == read

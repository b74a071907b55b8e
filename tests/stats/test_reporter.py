import math
import subprocess
import sys
import threading

import numpy as np
import pytest

from rollwright.errors import RollwrightError
from rollwright.stats import Aggregation, StatsReporter
from rollwright.stats.plugins import plugin_writers


class Recorder:
    def __init__(self):
        self.reports = []

    def write_stats(self, category, stats, step):
        self.reports.append((category, dict(stats), step))


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture
def stats(recorder):
    return StatsReporter("walker", [recorder])


@pytest.mark.parametrize(("aggregation", "value"), list(zip(Aggregation, [3, 2, 9, 3], strict=True)))
def test_values_are_aggregated_between_reports(stats, recorder, aggregation, value):
    stats.add_stat("a", np.float32(1), aggregation)
    stats.add_stat("a", np.array([[6], [2]]), aggregation)
    stats.write_stats(np.int64(10))
    [(category, written, step)] = recorder.reports
    summary = written["a"]
    assert (category, step, summary.value, summary.count, summary.min, summary.max) == (
        "walker",
        10,
        value,
        3,
        1,
        6,
    )
    assert summary.values == ((1, 6, 2) if aggregation is Aggregation.HISTOGRAM else ())


def test_a_report_starts_afresh_and_a_key_without_values_is_absent_not_zero(stats, recorder):
    stats.add_stat("a", 1)
    stats.write_stats(1)
    stats.add_stat("a", [])
    stats.add_stat("Step", 5)
    stats.set_stat("Step", 2)
    stats.write_stats(2)
    stats.write_stats(3)
    assert [{key: s.value for key, s in report[1].items()} for report in recorder.reports] == [
        {"a": 1},
        {"Step": 2},
    ]


@pytest.mark.parametrize("values", [[math.nan, 1, 1], [1, math.nan, 1], [1, 1, math.nan]])
def test_a_nan_is_never_averaged_away(stats, recorder, values):
    stats.add_stat("a", values)
    stats.write_stats(1)
    summary = recorder.reports[0][1]["a"]
    assert np.isnan([summary.value, summary.min, summary.max]).all()


def test_a_wrong_call_names_the_stat_and_loses_nothing(stats, recorder):
    stats.add_stat("loss", 1)
    for value in ("3", None, [5, "x"]):
        with pytest.raises(TypeError, match="'loss': expected a number"):
            stats.add_stat("loss", value)
    with pytest.raises(ValueError, match=r"'loss' is being gathered as Aggregation\.AVERAGE"):
        stats.add_stat("loss", 5, Aggregation.SUM)
    with pytest.raises(ValueError, match="expected one number"):
        stats.set_stat("loss", [1, 2])
    with pytest.raises(TypeError):
        stats.write_stats(1.5)
    stats.write_stats(1)
    assert recorder.reports[0][1]["loss"].value == 1
    stats.close()
    with pytest.raises(ValueError, match="closed"):
        stats.add_stat("loss", 1)


def test_a_failing_writer_costs_the_others_nothing(recorder):
    class Broken:
        def write_stats(self, category, stats, step):
            raise OSError("offline")

    stats = StatsReporter("a", [Broken(), recorder])
    stats.add_stat("x", 1)
    with pytest.raises(OSError, match="offline"):
        stats.write_stats(1)
    assert len(recorder.reports) == 1


def test_no_value_is_lost_between_threads_and_reports(stats, recorder):
    def work():
        for step in range(2000):
            stats.add_stat("n", 1, Aggregation.SUM)
            if step % 100 == 99:
                stats.write_stats(step)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sum(report[1]["n"].value for report in recorder.reports) == 8000


def test_importing_stats_loads_neither_torch_nor_numpy():
    code = "import sys, rollwright.stats; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def install_plugin(folder, monkeypatch, target):
    (folder / "mine-1.dist-info").mkdir()
    (folder / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (folder / "mine-1.dist-info/entry_points.txt").write_text(
        f"[rollwright.stats_writers]\nmine = {target}\n"
    )
    monkeypatch.syspath_prepend(folder)


def test_an_installed_writer_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "my_stats_plugin.py").write_text(
        "from rollwright.stats import JsonLinesWriter\n"
        "make = lambda folder: JsonLinesWriter(folder / 'mine.jsonl')"
    )
    install_plugin(tmp_path, monkeypatch, "my_stats_plugin:make")
    with StatsReporter("a", plugin_writers(tmp_path)) as stats:
        stats.set_stat("Step", 7)
        stats.write_stats(7)
    assert '"stats": {"Step": 7.0}' in (tmp_path / "mine.jsonl").read_text()


@pytest.mark.parametrize(
    ("target", "cause"), [("absent_module:x", "No module"), ("builtins:str", "no write_stats")]
)
def test_a_broken_plugin_is_named(tmp_path, monkeypatch, target, cause):
    install_plugin(tmp_path, monkeypatch, target)
    with pytest.raises(RollwrightError, match=f"plugin 'mine'.*{cause}"):
        plugin_writers(tmp_path)

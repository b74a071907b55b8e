import json
import time
from pathlib import Path

import pytest

from rollwright.compare.comparison import compare_paths
from rollwright.errors import UsageError
from rollwright.report.page import write_report
from rollwright.timing import Timer, reset, save_timers
from rollwright.timing.paths import restore
from tests.compare.folders import noisy, timers, write_log
from tests.gate.calls import gate_fixture  # noqa: F401

P99 = "timing/collect/render.p99_ms"


def own_loop(folder, render_ms=1.0, steps=1000, logs=True):
    if logs:
        write_log(folder, {"rollout/ep_rew_mean": noisy(100, 20), "time/fps": [500] * 20})
    reset()
    restore(timers({"collect": 0.2, "collect/render": render_ms, "collect/physics": 2, "update": 1}, steps))
    save_timers(folder, steps=steps)
    reset()
    return folder


@pytest.mark.parametrize("logs", [True, False])
def test_saved_timers_are_gated_compared_and_reported(gate, logs):
    before = own_loop(Path("before"), logs=logs)
    assert gate(before, "--max", f"{P99}=1.1").code == 0
    assert gate(before, "--max", f"{P99}=0.9").code == 1
    assert "did you mean 'collect/render'" in gate(before, "--max", "timing/collect/rendr.p99_ms=9").out
    assert compare_paths(before, own_loop(Path("longer"), steps=3000, logs=logs)).passed(strict=False)
    assert compare_paths(before, own_loop(Path("slower"), render_ms=2, logs=logs)).slower == [
        "collect/render"
    ]
    assert '<span class="leaf">render</span>' in write_report(before).read_text()


def test_real_timers_go_beside_a_csv_log(gate):
    Path("run").mkdir()
    Path("run/log.csv").write_text("step,reward\n1,5\n2,6\n")
    reset()
    with Timer("step"):
        pass
    save_timers("run", steps=1)
    assert gate("run", "--min", "timing/step.count=1", "--min", "reward=5").code == 0


def test_timers_alone_pass_no_other_bound(gate):
    own_loop(Path("run"), logs=False)
    for bound in ("reward=0", "steps=0", "duration=0"):
        assert gate("run", "--min", bound).code == 1
    assert gate("run", "--max", f"{P99}=9", "--max-age", "1h").code == 0
    assert "too old" in gate("run", "--max", f"{P99}=9", "--since", int(time.time()) + 100).out


@pytest.mark.parametrize(
    ("change", "says"), [({"saved_at": 1e9}, "an earlier run"), ({"timers": 1}, "damaged")]
)
def test_timers_that_are_stale_or_damaged_fail_only_their_own_bounds(gate, change, says):
    path = own_loop(Path("run")) / "timings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    call = gate("run", "--max", f"{P99}=9")
    assert call.code == 1 and says in call.out
    assert gate("run", "--min", "reward=0").code == 0


def test_timers_on_one_side_are_not_set_against_the_other_sides_speed(tmp_path):
    write_log(tmp_path / "before", {"rollout/ep_rew_mean": noisy(100, 20), "time/fps": [500] * 20})
    assert compare_paths(tmp_path / "before", own_loop(tmp_path / "after", render_ms=50)).slower == []


def test_saving_nothing_is_refused(tmp_path):
    reset()
    with pytest.raises(UsageError, match="no timer"):
        save_timers(tmp_path, steps=1)
    with pytest.raises(UsageError, match="1 or more"):
        save_timers(tmp_path, steps=0)

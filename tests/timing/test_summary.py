import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from rollwright.timing import snapshot
from rollwright.timing.summary import TimerStats, merge_timers
from rollwright.timing.timer import record
from rollwright.timing.tree import format_duration, format_tree

durations = st.lists(st.just(0.0) | st.floats(1e-8, 1e6), min_size=1, max_size=60)


@given(st.lists(durations, min_size=1, max_size=4))
def test_merged_statistics_are_those_of_all_the_samples(runs):
    stored = [json.dumps(TimerStats.from_seconds(run).to_json(), allow_nan=False) for run in runs]
    merged = merge_timers({"a": TimerStats.from_json(json.loads(text))} for text in stored)["a"]
    ms = np.concatenate(runs) * 1e3
    assert (merged.count, merged.min_ms, merged.max_ms) == (len(ms), ms.min(), ms.max())
    assert (merged.total_ms, merged.mean_ms) == approx((ms.sum(), ms.mean()))
    percentiles = [merged.p10_ms, merged.p50_ms, merged.p90_ms, merged.p99_ms]
    assert percentiles == approx(np.percentile(ms, [10, 50, 90, 99]), rel=0.01, abs=1e-6)


def test_percentiles_of_a_long_heavy_tailed_run_are_within_one_percent():
    seconds = np.random.default_rng(0).lognormal(-7, 2, 10_000)
    for duration in seconds:
        record("a", duration)
    stats = snapshot()["a"]
    for percent in (0, 10, 50, 90, 99, 99.9, 100):
        assert stats.percentile_ms(percent) == approx(np.percentile(seconds, percent) * 1e3, rel=0.01)


def test_a_merge_keeps_the_paths_of_only_one_run_and_changes_no_input():
    first = {"a": TimerStats.from_seconds([1]), "b": TimerStats.from_seconds([2])}
    merged = merge_timers([first, {"a": TimerStats.from_seconds([1, 3])}])
    assert {path: stats.count for path, stats in merged.items()} == {"a": 3, "b": 1}
    assert first["a"] == TimerStats.from_seconds([1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"count": 3}, "count"),
        ({"count": True}, "count"),
        ({"total_ms": None}, "total_ms"),
        ({"max_ms": float("nan")}, "max_ms"),
        ({"histogram": []}, "form"),
        ({"histogram": {}}, "lacks"),
        ({"histogram": {"growth": 2, "buckets": {"1": 1}}}, "damaged"),
        ({"histogram": {"growth": 1.02, "buckets": {"99999999": 1}}}, "damaged"),
        ({"device": 3}, "form"),
    ],
)
def test_a_damaged_record_is_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        TimerStats.from_json(TimerStats.from_seconds([1]).to_json() | change)


def test_the_tree_puts_the_largest_first_and_children_under_their_parent():
    seconds = {"learn": 1, "step": 3, "step/act": 0.5, "step/env": 2, "step/open/\x1b[2J": 0.001}
    lines = format_tree({path: TimerStats.from_seconds([s]) for path, s in seconds.items()}).splitlines()
    labels = [line[:14].rstrip() for line in lines]
    assert labels == ["timer", "step", "  env", "  act", "  open/\\x1b[2J", "learn"]
    assert lines[2].split()[:5] == ["env", "1", "2.00", "s", "50.0%"]
    assert len({len(line) for line in lines}) == 1
    assert format_tree({}) == "no timers ran"


def test_durations_are_shown_in_the_unit_that_suits():
    shown = [format_duration(ms) for ms in (0.0005, 0.9996, 12.34, 999.9, 7_200_000)]
    assert shown == ["0.50 us", "1.00 ms", "12.3 ms", "1.00 s", "7200 s"]

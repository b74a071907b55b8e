import json

import pytest

from rollwright.errors import UsageError
from rollwright.files import WriteError
from rollwright.results.experiment import read_experiment, write_plan
from rollwright.results.folder import RunFolder
from rollwright.results.merge import merge_timings
from rollwright.timing.summary import TimerStats
from tests.full_disk import room_for


def finish(path, name, seed, status="completed", seconds=(0.001,), **more):
    folder = RunFolder.of(path, name, seed)
    folder.write_result({"name": name, "seed": seed, "status": status, "metrics": {}, **more})
    folder.write_timings({"step": TimerStats.from_seconds(seconds)})
    return folder


def test_a_line_cut_at_any_byte_is_dropped_and_repaired(tmp_path):
    first, second = b'{"index": 0}\n', b'{"index": 1, "notes": {"a": 12}}\n'
    for length in range(len(second) + 1):
        folder = RunFolder(tmp_path)
        folder.episodes.write_bytes(first + second[:length])
        kept = [0, 1] if length >= len(second) - 1 else [0]
        assert [episode["index"] for episode in folder.read_episodes()] == kept
        folder.append_episode({"index": 2})
        assert [json.loads(line)["index"] for line in folder.episodes.read_text().splitlines()] == [*kept, 2]


@pytest.mark.parametrize("line", ["{oops", '{"reward": NaN}', "[1]"])
def test_a_damaged_line_before_the_last_is_named(tmp_path, line):
    (tmp_path / "episodes.jsonl").write_text(f'{{"index": 0}}\n{line}\n{{"index": 2}}\n')
    with pytest.raises(UsageError, match=r"episodes\.jsonl:2 is damaged"):
        RunFolder(tmp_path).read_episodes()


def test_an_append_that_fills_the_disk_leaves_the_file_as_it_was(tmp_path):
    folder = RunFolder(tmp_path)
    folder.append_episode({"index": 0})
    with pytest.raises(WriteError, match="File too large"), room_for(folder.episodes.stat().st_size + 3):
        folder.append_episode({"index": 1})
    assert folder.episodes.read_text() == '{"index": 0}\n'


def test_missing_damaged_and_foreign_runs_are_listed_without_a_result(tmp_path):
    write_plan(tmp_path, "night", {"a": ([10, 2, 3, 4], {"retries": 0})})
    finish(tmp_path, "a", 2, spec={"retries": 0})
    finish(tmp_path, "a", 3).result.write_text("{")
    finish(tmp_path, "a", 4, spec={"retries": 9})
    good, damaged, foreign, missing = read_experiment(tmp_path).runs
    assert (good.key, good.completed) == ("a:seed-2", True)
    assert (missing.seed, missing.result, missing.damage) == (10, None, None)
    assert damaged.result is None and "damaged" in damaged.damage
    assert foreign.result is None and "another run" in foreign.damage


def test_a_plan_that_points_outside_its_folder_is_refused(tmp_path):
    write_plan(tmp_path, "night", {"../a": ([0], {})})
    with pytest.raises(UsageError, match="damaged"):
        read_experiment(tmp_path)


def test_merged_percentiles_are_those_of_all_completed_runs_samples(tmp_path):
    finish(tmp_path, "fast", 10, seconds=[0.001] * 995)
    finish(tmp_path, "fast", 2, seconds=[1.0] * 5)
    finish(tmp_path, "broken", 0, "failed", seconds=[9.0] * 500)
    merge_timings(read_experiment(tmp_path))
    merged = json.loads((tmp_path / "timings.json").read_text())
    assert [(run["name"], run["seed"]) for run in merged["runs"]] == [("fast", 2), ("fast", 10)]
    assert merged["totals"]["step"]["count"] == 1000
    assert merged["totals"]["step"]["p99_ms"] == pytest.approx(1.0, rel=0.02)

import os

import pytest

from rollwright.events import read_scalars
from rollwright.events.reader import read_log
from tests.events.logs import T0, write_log

LATER = T0 + 1000


def curves(folder, **options):
    return {tag: series.values.tolist() for tag, series in read_scalars(folder, **options).items()}


def test_a_file_that_starts_over_replaces_the_earlier_ones_whole(tmp_path):
    old = write_log(tmp_path, {"a": [1] * 9, "only_before": {8: 1}})
    write_log(tmp_path, {"a": [2, 2]}, opened=LATER)
    os.utime(old, (2e9, 2e9))
    assert curves(tmp_path) == {"a": [2, 2]}
    assert curves(tmp_path, tags=["only_before"]) == {}


def test_a_restart_is_known_though_its_first_episode_ends_a_little_later(tmp_path):
    write_log(tmp_path, {"a": [9] * 200}, first=87, stride=100)
    write_log(tmp_path, {"a": [2, 2]}, first=93, stride=100, opened=LATER)
    assert curves(tmp_path) == {"a": [2, 2]}


def test_a_resume_replaces_the_points_from_its_step_on(tmp_path):
    write_log(tmp_path, {"a": [1] * 9})
    write_log(tmp_path, {"a": [2] * 2}, first=5, opened=LATER)
    write_log(tmp_path, {"a": [3]}, first=7, opened=LATER + 100)
    assert curves(tmp_path) == {"a": [1] * 5 + [2, 2, 3]}
    log = read_log(tmp_path)
    assert (log.ended - log.started, log.active_s) == (1101, 9 + 2 + 1)


@pytest.mark.parametrize("tags", [None, ["reward", "eval"]])
def test_a_resume_also_cuts_tags_that_it_logs_late_or_not_at_all(tmp_path, tags):
    write_log(tmp_path, {"loss": [1] * 10, "reward": [1] * 10, "eval": {4: 1, 8: 1}})
    write_log(tmp_path, {"loss": [2] * 4, "reward": {8: 2}}, first=5, opened=LATER)
    found = curves(tmp_path, tags=tags)
    assert (found["reward"], found["eval"]) == ([1] * 5 + [2], [1])


def test_a_resume_keeps_each_step_axis_apart(tmp_path):
    def rl_games(value, epochs):
        return {
            "rewards/iter": dict.fromkeys(epochs, value),
            "rewards/step": {epoch * 8192: value for epoch in epochs},
            "rewards/time": dict.fromkeys(range(1, len(epochs) + 1), value),
            "seed": {0: 42},
        }

    write_log(tmp_path, rl_games(1, range(1, 11)))
    write_log(tmp_path, rl_games(2, range(8, 13)), opened=LATER)
    found = curves(tmp_path)
    assert found["rewards/iter"] == found["rewards/step"] == [1] * 7 + [2] * 5


def test_a_start_cuts_earlier_files_at_its_own_step(tmp_path):
    write_log(tmp_path, {"a": [1] * 9, "b": [1] * 9})
    write_log(tmp_path, {"a": {7: 2}}, start=3, opened=LATER)
    assert curves(tmp_path) == {"a": [1, 1, 1, 2], "b": [1, 1, 1]}


def test_files_written_side_by_side_are_merged_also_across_a_restart(tmp_path):
    for value, opened in ((1, T0), (2, LATER)):
        write_log(tmp_path, {"train": [value] * 5}, opened=opened)
        write_log(tmp_path, {"eval": [value]}, opened=opened + 1, pace=10)
        assert curves(tmp_path) == {"train": [value] * 5, "eval": [value]}


def test_parallel_writers_of_one_tag_are_merged_in_time(tmp_path):
    write_log(tmp_path, {"a": [1, 3, 5]})
    write_log(tmp_path, {"a": [2, 4]}, opened=T0 + 0.5, suffix="rank1")
    assert curves(tmp_path) == {"a": [1, 2, 3, 4, 5]}
    assert read_log(tmp_path).contested == ["a"]


def test_a_restart_that_opens_while_the_old_attempt_dies_is_a_restart(tmp_path):
    write_log(tmp_path, {"a": [9] * 10})
    write_log(tmp_path, {"a": [2]}, opened=T0 + 8, pace=30)
    assert curves(tmp_path) == {"a": [2]}


def test_files_opened_in_one_second_are_ordered_by_their_events(tmp_path):
    write_log(tmp_path, {"a": [1, 1]}, pace=0.01, suffix="z")
    write_log(tmp_path, {"a": [2]}, opened=T0 + 0.5, suffix="a")
    assert curves(tmp_path) == {"a": [2]}


def test_only_a_file_opened_after_the_last_scalar_is_a_silent_attempt(tmp_path):
    write_log(tmp_path, {"a": [1] * 9})
    write_log(tmp_path, {}, opened=T0 + 3)
    assert read_log(tmp_path).silent is None
    empty = tmp_path / f"events.out.tfevents.{LATER}.host"
    empty.touch()
    assert read_log(tmp_path).silent == empty
    assert curves(tmp_path) == {"a": [1] * 9}

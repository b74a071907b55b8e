"""Steps that go back inside one file, and clocks that are wrong."""

import time

import pytest

from rollwright.events import read_scalars
from rollwright.events.reader import read_log
from tests.events.logs import T0, scalar, write_log
from tests.gate.calls import REWARD, rsl_rl

ANY = ("--min", "reward=1")
FUTURE = 4_000_000_000


def one_file(folder, points, times=None):
    folder.mkdir(exist_ok=True)
    records = [scalar(*point, time=times[k] if times else T0 + k) for k, point in enumerate(points)]
    (folder / f"events.out.tfevents.{T0}.host").write_bytes(b"".join(records))
    return folder


def training(steps, value):
    return [(tag, step, value) for step in steps for tag in (REWARD, "Loss/value", "fps")]


def values(folder, tag=REWARD):
    return read_log(folder, {tag}.__contains__).scalars[tag].values.tolist()


@pytest.mark.parametrize("length", [1, 3, 40, 90])
def test_steps_that_start_over_replace_the_attempt_whole(gate, tmp_path, length):
    folder = one_file(
        tmp_path / "run", [*training(range(1, 41), 9), ("eval", 40, 9), *training(range(1, length + 1), 2)]
    )
    assert values(folder) == [2] * length
    assert "eval" not in read_log(folder, "eval".__eq__).scalars
    call = gate("run", *ANY, "--strict")
    assert (call.code, call.job["duration"]) == (0, 3 * length - 1) and "the steps go back" in call.out
    assert len(read_scalars(folder)[REWARD]) == 40 + length


def test_steps_that_go_back_to_a_checkpoint_replace_the_points_from_there(tmp_path):
    assert (
        values(one_file(tmp_path, training(range(40), 9) + training(range(20, 25), 2))) == [9] * 20 + [2] * 5
    )


def test_a_table_that_was_appended_to_starts_over_too(tmp_path):
    (tmp_path / "log.csv").write_text("step,reward\n1,9\n2,9\n3,9\nstep,reward\n1,2\n2,2\n")
    assert values(tmp_path, "reward") == [2, 2]


def test_a_tag_that_counts_within_each_evaluation_is_no_restart(tmp_path):
    evaluation = [("eval", episode, 1) for episode in range(5)]
    points = [point for k in range(4) for point in training(range(10 * k, 10 * k + 10), 9) + evaluation]
    assert values(one_file(tmp_path, points)) == [9] * 40
    assert values(one_file(tmp_path, training(range(40), 9) + evaluation * 2)) == [9] * 40


def test_workers_that_arrive_out_of_order_are_no_restart(tmp_path):
    steps = [step + 15 * (step % 30 == 20) for step in range(0, 2000, 10)]
    assert len(values(one_file(tmp_path, training(steps, 9)))) == 200


def test_steps_in_no_order_are_sorted_with_a_warning(gate, tmp_path):
    one_file(tmp_path / "run", [(REWARD, step, step) for step in (5, 1, 9, 2, 8, 3, 7, 4)])
    job = gate("run", "--min", "reward:last=9").job
    assert job["success"] and "sorted by step" in job["warnings"][0]


@pytest.mark.parametrize("option", [("--max-age", "1h"), ("--since", T0)])
def test_a_log_from_the_future_is_not_fresh(gate, tmp_path, option):
    rsl_rl(tmp_path / "run", opened=time.time() + 7200)
    assert gate("run", *ANY, "--strict").code == 0
    assert "a clock is wrong" in gate("run", *ANY, *option).job["msg"]


@pytest.mark.parametrize("glitch", [FUTURE, time.time() - 60], ids=["future", "now"])
def test_one_wrong_time_gives_no_freshness_and_no_duration(gate, tmp_path, glitch):
    one_file(tmp_path / "run", [(REWARD, step, 5) for step in range(3)], [T0, glitch, T0 + 2])
    assert "too old" in gate("run", *ANY, "--max-age", "1h").job["msg"]
    assert "the clock was set" in gate("run", "--min", "duration=60").job["msg"]


@pytest.mark.parametrize("wrong", [FUTURE, 5000])
@pytest.mark.parametrize("folder", ["task/b", "task/a"])
def test_a_wrong_clock_makes_neither_a_run_nor_a_file_the_newest(gate, tmp_path, folder, wrong):
    rsl_rl(tmp_path / "task/a", [0] * 10)
    rsl_rl(tmp_path / folder, [9] * 10, opened=wrong)
    assert gate("task", *ANY).job["reward"] == 0
    rsl_rl(tmp_path / "task/a", [9] * 10)
    rsl_rl(tmp_path / folder, [0] * 10, opened=wrong)
    call = gate("task", *ANY, "--strict")
    assert call.code == 1 and "wrong clock" in call.job["msg"]


def test_a_name_from_the_future_is_overruled_by_the_events(gate, tmp_path):
    old = rsl_rl(tmp_path / "task/old", [9])
    old.rename(old.with_name(f"events.out.tfevents.{FUTURE}.host"))
    write_log(tmp_path / "task/new", {REWARD: [2]}, opened=T0 + 99)
    (tmp_path / "task/2099-01-01_00-00-00").mkdir()
    assert gate("task", *ANY, "--strict").job["reward"] == 2

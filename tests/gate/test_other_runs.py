"""Runs and folders beside the one that is judged."""

import math

import pytest

from tests.events.logs import T0, write_log
from tests.gate.calls import rsl_rl

ANY = ("--min", "reward=1")
BROKEN = [5] * 9 + [math.nan]


def test_the_runs_that_were_not_judged_are_named(gate, tmp_path):
    for number in range(1, 9):
        rsl_rl(tmp_path / f"tb/PPO_{number}", BROKEN if number < 8 else [5], opened=T0 + 100 * number)
    call = gate("tb", *ANY, "--strict")
    words = "not PPO_7, PPO_6, PPO_5, PPO_4, PPO_3 and 2 more"
    assert call.code == 0 and words in call.out


@pytest.mark.parametrize("rewards", [BROKEN, [0] * 10])
@pytest.mark.parametrize(
    ("names", "pause"),
    [
        (("a", "b", "c"), 6),
        (("seed1", "seed2", "seed10"), 100),
        (("PPO_Pong_1a2b3_00000_0_lr=1", "PPO_Pong_1a2b3_00001_1_lr=2", "PPO_Pong_1a2b3_00002_2_lr=3"), 100),
    ],
)
def test_a_seed_or_trial_beside_the_newest_that_would_fail_is_a_warning(
    gate, tmp_path, names, pause, rewards
):
    for place, name in enumerate(names):
        rsl_rl(tmp_path / "task" / name, opened=T0 + pause * place)
    assert gate("task", *ANY, "--strict").code == 0
    rsl_rl(tmp_path / "task" / names[0], rewards)
    call = gate("task", *ANY)
    assert call.code == 0 and f"{names[0]} is of the same batch, and would fail" in call.job["warnings"][0]
    assert gate("task", *ANY, "--strict").code == 1


@pytest.mark.parametrize("curves", [{}, {"score": [0]}])
def test_a_stray_event_file_hides_no_later_run_of_an_unknown_trainer(gate, tmp_path, curves):
    write_log(tmp_path / "runs", {"score": [5] * 9})
    write_log(tmp_path / "runs/eval", {"score": [0]}, opened=T0 + 1)
    assert gate("runs", "--min", "score=1").code == 0
    write_log(tmp_path / "runs/new", curves, opened=T0 + 99)
    assert gate("runs", "--min", "score=1").code == 1


def test_a_loss_that_ends_nan_in_a_side_folder_fails_its_own_attempt(gate, tmp_path):
    rsl_rl(tmp_path / "run")
    write_log(tmp_path / "run/loss_actor", {"loss": [1, math.nan]}, opened=T0 + 1)
    call = gate("run", *ANY)
    assert call.code == 1 and "in loss_actor: loss ends NaN" in call.job["msg"]
    rsl_rl(tmp_path / "run", opened=T0 + 99)
    assert gate("run", *ANY).code == 0


def test_dated_ml_agents_runs_are_no_behaviours(gate, tmp_path):
    for day in (1, 2):
        curves = {"Environment/Cumulative Reward": [day]}
        write_log(tmp_path / f"ball/2026-01-0{day}_00-00-00", curves, opened=T0 + 99 * day)
    assert gate("ball", *ANY).job["reward"] == 2
    (tmp_path / "ball/2026-01-03_00-00-00").mkdir()
    assert gate("ball", *ANY).code == 1


def test_runs_whose_file_names_tell_nothing_are_ordered_by_their_events(gate, tmp_path):
    for name, opened in (("b", T0), ("a", T0 + 99)):
        path = rsl_rl(tmp_path / "task" / name, [opened - T0], opened=opened)
        path.rename(path.with_name("events.out.tfevents.1800000000.host"))
    assert gate("task", *ANY).job["reward"] == 99

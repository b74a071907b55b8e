"""The eight faults of Isaac Lab's gate, none of which this one has."""

import math
import os

import pytest
from tensorboard.util.tensor_util import make_tensor_proto

from tests.events.logs import T0, write_log
from tests.events.test_reader import tensor_event
from tests.gate.calls import LENGTH, REWARD, rsl_rl


def test_1_a_missing_tag_fails(gate, tmp_path):
    write_log(tmp_path / "run", {LENGTH: [100]})
    call = gate("run", "--min", "reward=0")
    assert (call.code, call.job["reward"]) == (1, None)
    assert f"the tag '{REWARD}' is missing" in call.job["msg"]


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_1_a_nan_or_an_infinity_neither_skips_the_check_nor_passes_it(gate, tmp_path, bad):
    rsl_rl(tmp_path / "middle", [1, 1, bad, 1])
    call = gate("middle", "--min", "reward=5")
    assert (call.code, call.job["reward"]) == (1, 1)
    assert "mid-run" in call.job["warnings"][0]
    rsl_rl(tmp_path / "end", [9, 9, 9, bad])
    call = gate("end", "--min", "reward=5")
    assert call.code == 1 and "not finite from step 3" in call.job["msg"]


def test_2_a_metric_with_both_bounds_gets_each_its_own(gate, tmp_path):
    rsl_rl(tmp_path / "run")
    call = gate("run", "--min", "reward=5", "--max", "reward=20")
    assert (call.code, call.job["reward_threshold"], call.job["reward_upper_threshold"]) == (0, 5, 20)
    assert gate("run", "--min", "reward=5", "--max", "reward=9").code == 1
    assert gate("run", "--min", "reward=11", "--max", "reward=20").code == 1


def test_2_values_are_compared_before_rounding(gate, tmp_path):
    rsl_rl(tmp_path / "run", [0.99999])
    call = gate("run", "--min", "reward=1")
    assert (call.code, call.job["reward"], call.job["reward_normalized"]) == (1, 1.0, 0.9999)
    assert call.job["msg"] == "reward below threshold: 0.99999 < 1"


def test_3_a_plain_key_is_no_prefix(gate, tmp_path):
    rsl_rl(tmp_path / "Isaac-Ant-Direct")
    call = gate("Isaac-Ant-Direct", config="m: {Isaac-Ant: {lower_thresholds: {reward: 1}}}")
    assert call.code == 1 and "no threshold applied" in call.job["msg"]


@pytest.mark.parametrize(
    ("reward", "option", "bound", "normalized"),
    [
        (30, "--min", 20, 1.5),
        (-50, "--min", -100, 1.5),
        (-150, "--min", -100, 0.5),
        (0, "--min", 0, 1),
        (-0.25, "--min", 0, 0.75),
        (30, "--max", 20, 0.5),
        (1e38, "--min", 1e-300, 1e300),
    ],
)
def test_4_the_normalized_reward_is_1_or_more_exactly_when_met(
    gate, tmp_path, reward, option, bound, normalized
):
    rsl_rl(tmp_path / "run", [reward])
    call = gate("run", option, f"reward={bound}")
    assert (call.job["reward_normalized"], call.job["success"]) == (normalized, normalized >= 1)


def test_5_the_newest_run_is_chosen_by_content_and_keeps_its_history(gate, tmp_path):
    rsl_rl(tmp_path / "task/a", [8] * 8, opened=T0 + 100)
    rsl_rl(tmp_path / "task/a", [7], opened=T0 + 200, first=8)
    os.utime(rsl_rl(tmp_path / "task/z-copied-last", [99] * 8), (2e9, 2e9))
    assert gate("task", "--min", "reward=0").job["reward"] == 8


def test_6_every_point_counts_and_tensor_scalars_of_sb3_are_seen(gate, tmp_path):
    peak = [tensor_event("rollout/ep_rew_mean", k, make_tensor_proto(50.0)) for k in range(8)]
    flat = tensor_event("rollout/ep_rew_mean", 9, make_tensor_proto(1.0))
    (tmp_path / "events.out.tfevents.1").write_bytes(b"".join(peak) + flat * 30_000)
    assert gate(".", "--min", "reward=50").kpi[f"sb3:{tmp_path.name}"]["reward"] == 50


def test_7_a_misspelt_key_is_refused_with_its_line(gate, tmp_path):
    rsl_rl(tmp_path / "run")
    call = gate("run", config="fast:\n  run:\n    lower_threshold:\n      reward: 99\n")
    assert call.code == 2
    assert "thresholds.yaml:3" in call.err and "did you mean 'lower_thresholds'" in call.err


def test_7_a_failure_says_why(gate, tmp_path):
    rsl_rl(tmp_path / "run")
    call = gate("run", "--min", "reward=11", "--max", "duration=5")
    assert call.job["msg"] == "reward below threshold: 10 < 11; duration above threshold: 10 > 5"


@pytest.mark.parametrize(
    ("rewards", "words"),
    [(range(20), "20 of 40 iterations"), ([*range(30), *[2] * 10], "peaked at 27.5 and collapsed to 2")],
)
def test_8_a_run_that_died_or_collapsed_warns_and_fails_under_strict(gate, tmp_path, rewards, words):
    rsl_rl(tmp_path / "run", rewards)
    config = "m: {run: {max_iterations: 40, lower_thresholds: {reward: 10}}}"
    call = gate("run", config=config)
    assert call.code == 0 and words in call.out and words in call.job["warnings"][0]
    call = gate("run", "--strict", config=config)
    assert call.code == 1 and words in call.job["msg"]

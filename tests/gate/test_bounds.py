import math

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rollwright.gate.reducers import NotFinite, held
from tests.events.logs import T0, write_log
from tests.gate.calls import LENGTH, rsl_rl


@pytest.mark.parametrize(
    ("trainer", "reward", "length"),
    [
        ("rsl_rl", "Train/mean_reward", "Train/mean_episode_length"),
        ("rsl_rl", "Training/mean_reward", "Training/mean_episode_length"),
        ("rl_games", "rewards/iter", "episode_lengths/iter"),
        ("rl_games", "rewards/step", "episode_lengths/step"),
        ("skrl", "Reward / Total reward (mean)", "Episode / Total timesteps (mean)"),
        ("sb3", "rollout/ep_rew_mean", "rollout/ep_len_mean"),
        ("cleanrl", "charts/episodic_return", "charts/episodic_length"),
        ("rllib", "ray/tune/episode_reward_mean", "ray/tune/episode_len_mean"),
        ("rllib", "ray/tune/env_runners/episode_return_mean", "ray/tune/env_runners/episode_len_mean"),
        ("mlagents", "Environment/Cumulative Reward", "Environment/Episode Length"),
        ("rollwright", "Rollout/Reward", "Rollout/Episode Length"),
    ],
)
def test_a_trainer_is_known_by_its_tags(gate, tmp_path, trainer, reward, length):
    write_log(tmp_path / "run", {reward: list(range(1, 11)), length: [30, 20, 50, 40]})
    job = gate("run", "--min", "reward=0", "--min", "episode_length=0", "--max", "episode_length=99").kpi
    job = job[f"{trainer}:run"]
    assert (job["reward"], job["episode_length"], job["episode_length_upper"]) == (6.5, 50, 20)


@pytest.mark.parametrize(
    ("option", "name", "value"),
    [
        ("--min", "a=b: c", 4),
        ("--min", "a=b: c:last3", 7),
        ("--min", "a=b: c:last99", 5),
        ("--min", "a=b: c:best8", 5.5),
        ("--max", "a=b: c:best8", 4.5),
        ("--max", "a=b: c:min", 1),
        ("--max", "a=b: c:max", 9),
    ],
)
def test_any_tag_is_bounded_by_name_with_a_reducer(gate, tmp_path, option, name, value):
    write_log(tmp_path / "run", {"a=b: c": [1, 2, 3, 5, 6, 7, 8, 9, 4]})
    call = gate("run", option, f"{name}={value}")
    assert (call.code, call.kpi["unknown:run"][name]) == (0, value)


def test_a_tag_whose_name_is_near_a_metrics_is_still_a_tag(gate, tmp_path):
    write_log(tmp_path / "run", {"Reward": [3]})
    assert gate("run", "--min", "Reward=3").code == 0


@pytest.mark.parametrize("bound", [("--max", "kl:max=5"), ("--min", "kl:min=0"), ("--max", "kl:last3=5")])
def test_a_reducer_that_vouches_for_all_its_points_does_not_skip_a_nan(gate, tmp_path, bound):
    write_log(tmp_path / "run", {"kl": [1, 1, math.nan, 1]})
    call = gate("run", *bound)
    assert call.code == 1 and "NaN or infinite" in call.job["msg"]


def test_an_unknown_trainer_or_tag_gets_the_nearest_tags(gate, tmp_path):
    write_log(tmp_path / "run", {"lr": [1], "agent/mean_return": [1], "agent/entropy": [1]})
    assert "nearest are 'agent/mean_return'" in gate("run", "--min", "reward=1").job["msg"]
    assert "nearest are 'agent/entropy'" in gate("run", "--min", "agent/entorpy=1").job["msg"]


def test_keys_are_looked_up_in_four_steps_and_patterns_in_the_files_order(gate, tmp_path):
    rsl_rl(tmp_path / "Ant-v0")
    keys = ["An.*", "Ant-*", "rsl_rl:A.*", "Ant-v0", "rsl_rl:Ant-v0"]
    for count, winner in ((5, 4), (4, 3), (3, 2), (2, 0)):
        entries = {key: {"lower_thresholds": {"reward": n}} for n, key in enumerate(keys[:count])}
        assert (
            gate("Ant-v0", config=yaml.safe_dump({"m": entries}, sort_keys=False)).job["reward_threshold"]
            == winner
        )


def test_a_file_that_adds_nothing_to_the_command_lines_bounds_is_pointed_out(gate, tmp_path):
    rsl_rl(tmp_path / "run")
    call = gate("run", "--min", "reward=2", config="m: {rnu: {lower_thresholds: {reward: 99}}}")
    assert "no key of the thresholds file matches" in call.out


@pytest.mark.parametrize("written", ["1e1", "1_0", '"10"', "{value: 10}"])
def test_a_bound_may_be_written_in_any_usual_way(gate, tmp_path, written):
    rsl_rl(tmp_path / "run")
    config = f"m:\n  run:\n    lower_thresholds:\n      reward: {written}"
    assert gate("run", config=config).job["reward_threshold"] == 10


def test_a_bound_on_the_command_line_replaces_the_files(gate, tmp_path):
    rsl_rl(tmp_path / "run")
    job = gate(
        "run", "--min", "reward=2", config="m: {run: {lower_thresholds: {reward: 99, episode_length: 7}}}"
    ).job
    assert (job["success"], job["reward_threshold"], job["episode_length_threshold"]) == (True, 2, 7)


@pytest.mark.parametrize("tag", ["Metrics/success_rate", "Episode/Metrics/success_rate"])
def test_a_success_rate_must_be_held_for_its_consecutive_samples(gate, tmp_path, tag):
    rsl_rl(tmp_path / "run", more={tag: [0.9, 1, 0.1, 0.9, 0.9, 0.9, 0.2]})
    config = "m: {run: {lower_thresholds: {success_rate: {value: 0.9, consecutive_samples: %d}}}}"
    assert [gate("run", config=config % count).code for count in (3, 4, 99)] == [0, 1, 1]


@given(
    st.lists(st.sampled_from([0, 1, 2, 3, math.nan]), max_size=20),
    st.integers(1, 8),
    st.sampled_from([1, -1]),
)
def test_the_held_level_is_that_of_the_best_window(values, count, sign):
    windows = [values[k : k + count] for k in range(len(values) - count + 1)]
    levels = [min(window) for window in windows if not any(map(math.isnan, window))]
    arguments = (sign * np.array(values, float), count, "lower" if sign > 0 else "upper")
    if levels:
        assert held(*arguments)[0] == sign * max(levels)
    else:
        with pytest.raises(NotFinite):
            held(*arguments)


def test_duration_is_given_or_taken_from_the_log_and_the_table_says_which(gate, tmp_path):
    rsl_rl(tmp_path / "run", pace=2)
    rsl_rl(tmp_path / "run", pace=2, first=10, opened=T0 + 100)
    bounds = ("--max", "duration=200", "--max", "training_time=200")
    call = gate("run", *bounds)
    assert (call.job["duration"], call.job["training_time"]) == (
        120,
        40,
    ) and "first event to last" in call.out
    call = gate("run", *bounds, "--duration", 201)
    assert (call.code, call.job["duration"]) == (1, 201) and "given with --duration" in call.out


def test_rl_games_training_time_is_its_own_clock(gate, tmp_path):
    write_log(tmp_path / "run", {"rewards/iter": [1, 2], "rewards/time": {3: 1, 27: 2}})
    assert gate("run", "--max", "training_time=30").job["training_time"] == 27


@pytest.mark.parametrize(
    "curves",
    [
        {"Train/mean_reward": {11: 1}},
        {"rewards/iter": {12: 1}, "info/epochs": {9000: 12}},
        {"rollout/ep_rew_mean": [1] * 12},
        {"charts/episodic_return": [1] * 99, "charts/SPS": [1] * 12},
        {"Reward / Total reward (mean)": {96: 1, 192: 1, 194: 1}},
    ],
)
def test_iterations_are_counted_on_each_trainers_own_axis(gate, tmp_path, curves):
    write_log(tmp_path / "run", curves)
    (tmp_path / "run/params").mkdir()
    (tmp_path / "run/params/agent.yaml").write_text("agent:\n  rollouts: 16\n")
    config = "m: {run: {max_iterations: %d, lower_thresholds: {reward: 0}}}"
    assert gate("run", "--strict", config=config % 12).code == 0
    assert "12 of 13 iterations" in gate("run", config=config % 13).out


def test_iterations_that_a_log_does_not_count_are_said_to_be_unchecked(gate, tmp_path):
    write_log(tmp_path / "run", {"Environment/Cumulative Reward": [1]})
    call = gate("run", config="m: {run: {max_iterations: 5, lower_thresholds: {reward: 0}}}")
    assert "max_iterations was not checked" in call.out


def test_suggested_thresholds_pass_the_good_runs_and_fail_a_worse_one(gate, tmp_path):
    task = tmp_path / "logs/rsl_rl/walk (v1.0)"
    rsl_rl(task / "broken", [math.nan], opened=T0 - 99)
    rsl_rl(task / "a", [-100] * 10)
    rsl_rl(task / "b", [-98] * 20, more={LENGTH: [200]}, opened=T0 + 99)
    call = gate("logs", "--suggest", "--mode", "nightly")
    assert "left out" in call.err and not (tmp_path / "kpi.json").exists()
    (entry,) = yaml.safe_load(call.out)["nightly"].values()
    lower = {"reward": -110, "episode_length": 0}
    assert entry == {"max_iterations": 10, "lower_thresholds": lower, "upper_thresholds": {"duration": 30}}
    assert gate("logs", "--strict", config=call.out).code == gate(task / "a", config=call.out).code == 0
    rsl_rl(task / "c", [-120] * 10, opened=T0 + 999)
    assert gate("logs", config=call.out).job["msg"] == "reward below threshold: -120 < -110"
    assert gate(task / "broken", "--suggest").code == 1

import math
import time
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.events.logs import T0, write_log
from tests.gate.calls import REWARD, rsl_rl

NO_DATA = "error: training did not finish!"
ANY = ("--min", "reward=-1e9")


@pytest.mark.parametrize("logs", ["absent", "."])
def test_no_logs_fail(gate, logs):
    call = gate(logs, *ANY)
    assert (call.code, call.job["msg"]) == (1, NO_DATA) and "no logs" in call.out
    assert call.kpi["overall"]["failures_did_not_finish"] == {"unknown": 1}


def test_damage_fails_with_the_file_and_the_offset(gate, tmp_path):
    path = rsl_rl(tmp_path / "run")
    path.write_bytes(path.read_bytes()[:60] + b"?" + path.read_bytes()[61:])
    call = gate("run", *ANY)
    assert call.code == 1 and f"{path} is damaged at offset 40" in call.job["msg"]


def test_a_dangling_link_to_a_newer_file_fails(gate, tmp_path):
    rsl_rl(tmp_path / "run")
    (tmp_path / f"run/events.out.tfevents.{T0 + 99}").symlink_to("gone")
    call = gate("run", *ANY)
    assert call.code == 1 and "cannot read" in call.out


@pytest.mark.parametrize("bad", [math.nan, -math.inf])
@pytest.mark.parametrize("tag", ["Loss/value", "Train/mean_reward"])
def test_a_loss_or_reward_that_ends_broken_fails_under_any_bound(gate, tmp_path, tag, bad):
    rsl_rl(tmp_path / "run", more={tag: [1, bad, bad]})
    call = gate("run", "--max", "duration=99")
    assert call.code == 1 and f"{tag} ends" in call.job["msg"]


def test_nan_before_the_first_episode_and_in_explained_variance_is_ordinary(gate, tmp_path):
    rsl_rl(tmp_path / "run", [math.nan, math.nan, 4, 6], more={"losses/explained_variance": [math.nan]})
    call = gate("run", *ANY, "--min", "reward:min=4", "--strict")
    assert (call.code, call.job["reward"]) == (0, 5)


def test_a_loss_that_rllib_stopped_logging_went_nan(gate, tmp_path):
    curves = {"episode_reward_mean": 9, "time_this_iter_s": 9, "learner/cur_lr": 9, "learner/total_loss": 5}
    write_log(tmp_path / "run", {f"ray/tune/{tag}": [1] * count for tag, count in curves.items()})
    call = gate("run", *ANY)
    assert call.code == 1 and "total_loss stops at step 4" in call.out


@pytest.mark.parametrize("where", ["same folder", "new folder", "new folder without a file"])
def test_a_newer_attempt_that_logged_nothing_fails(gate, tmp_path, where):
    old, new = tmp_path / "ant/2026-01-01_10-00-00", tmp_path / "ant/2026-01-02_09-00-00"
    rsl_rl(old)
    (tmp_path / "ant/2025-12-31_00-00-00").mkdir()
    assert gate("ant", *ANY).code == 0
    if where == "new folder without a file":
        (new / "params").mkdir(parents=True)
    else:
        write_log(old if where == "same folder" else new, {}, opened=T0 + 500)
    call = gate("ant", *ANY)
    assert (call.code, call.kpi["rsl_rl:ant"]["msg"]) == (1, NO_DATA)


def test_a_task_whose_only_run_has_no_event_file_fails(gate, tmp_path):
    rsl_rl(tmp_path / "logs/rsl_rl/ant/2026-01-01_10-00-00")
    (tmp_path / "logs/skrl/cart/2026-01-01_10-00-00_ppo").mkdir(parents=True)
    assert gate("logs", *ANY).kpi["skrl:cart"]["msg"] == NO_DATA


def test_a_resume_that_logged_no_reward_warns(gate, tmp_path):
    rsl_rl(tmp_path / "run")
    write_log(tmp_path / "run", {"Loss/surrogate": [1]}, first=10, opened=T0 + 99)
    assert "the last resume logged no reward" in gate("run", *ANY).out


def test_stale_logs_fail_by_their_content(gate, tmp_path):
    rsl_rl(tmp_path / "old")
    rsl_rl(tmp_path / "new", opened=time.time() - 3600)
    assert gate("old", *ANY, "--since", T0 + 10).code == 0
    assert gate("new", *ANY, "--max-age", "1d12h").code == 0
    assert "too old" in gate("new", *ANY, "--max-age", "30m").job["msg"]
    call = gate("old", *ANY, "--since", datetime.fromtimestamp(T0 + 11, UTC).isoformat())
    assert call.code == 1 and "they end at 2023-11-14T22:13:30" in call.out


def test_an_expected_task_that_is_absent_fails(gate, tmp_path):
    rsl_rl(tmp_path / "logs/rsl_rl/ant/1")
    assert gate("logs", *ANY, "--expect", "ant", "--expect", "rsl_rl:ant").code == 0
    call = gate("logs", *ANY, "--expect", "skrl:ant", "--expect", "ant")
    assert (call.code, call.kpi["skrl:ant"]["msg"]) == (1, NO_DATA)


@pytest.mark.parametrize("config", [None, "m: {run: {max_iterations: 5}}", "m: {}"])
def test_no_threshold_on_any_job_fails(gate, tmp_path, config):
    rsl_rl(tmp_path / "run")
    call = gate("run", config=config)
    assert call.code == 1 and "no threshold applied" in call.job["msg"]


def test_a_job_without_a_threshold_is_skipped_unless_it_is_broken(gate, tmp_path):
    config = "m: {ant: {lower_thresholds: {reward: 1}}}"
    rsl_rl(tmp_path / "logs/rsl_rl/ant/1")
    rsl_rl(tmp_path / "logs/rsl_rl/other/1")
    call = gate("logs", config=config)
    assert call.code == 0 and "SKIP  rsl_rl:other" in call.out
    assert call.kpi["overall"]["successes"] == {"rsl_rl": 1}
    assert call.kpi["overall"]["skipped"] == ["rsl_rl:other"]
    assert gate("logs", "--expect", "other", "--strict", config=config).code == 1
    rsl_rl(tmp_path / "logs/rsl_rl/other/2", [math.nan], opened=T0 + 99)
    assert gate("logs", config=config).code == 1


@pytest.mark.parametrize("seed", range(5))
def test_noise_on_a_sound_curve_is_no_collapse(gate, tmp_path, seed):
    noise = np.random.default_rng(seed).normal(size=500)
    write_log(tmp_path / "t/flat/1", {"charts/episodic_return": noise.tolist()})
    write_log(tmp_path / "t/rising/1", {"charts/episodic_return": (np.arange(500) + 80 * noise).tolist()})
    assert gate("t", *ANY, "--strict").code == 0


@pytest.mark.parametrize(
    ("arguments", "config", "words"),
    [
        (["--mode", "fsat"], "fast: {}\nfull: {}", "did you mean 'fast'"),
        ([], "fast: {}\nfull: {}", "choose a mode"),
        (["--mode", "fast"], "fast: {}\nfull:\n  a: {max_iteration: 1}", "thresholds.yaml:3"),
        ([], "m:\n  run:\n    lower_thresholds:\n      rewrd: 1", "thresholds.yaml:4"),
        ([], "m: {run: {lower_thresholds: {reward: .nan}}}", "finite"),
        ([], "m: {run: {lower_thresholds: {reward: true}}}", "finite number"),
        ([], "run: {lower_thresholds: {reward: 1}}", "expected a mode"),
        ([], "m: {'*': {}}", "'.*' matches every task"),
        ([], "m: {run: {upper_thresholds: {duration: {value: 1, consecutive_samples: 2}}}}", "needs a curve"),
        (["--mode", "fast"], None, "needs --config"),
        (["--min", "rewrd=1"], None, "did you mean 'reward'"),
        (["--min", "reward"], None, "NAME=NUMBER"),
        (["--min", "reward>=1"], None, "NAME=NUMBER"),
        (["--min", "reward=nan"], None, "finite"),
        (["--min", "reward=1,5"], None, "not a number"),
        (["--min", "reward=9", "--min", "reward=1"], None, "twice"),
        (["--min", "reward:mean=1"], None, "unknown reducer"),
        (["--since", ""], None, "--since expects"),
        (["--max-age", "2 weeks"], None, "--max-age expects"),
        (["--duration", "nan"], None, "--duration expects"),
        (["--suggest", "--min", "reward=1"], None, "judges nothing"),
        (["--suggest", "--out", "new.yaml"], None, "only prints"),
        (["--out", "thresholds.yaml"], "m: {}", "a different file"),
    ],
)
def test_a_wrong_call_or_file_is_exit_2(gate, tmp_path, arguments, config, words):
    rsl_rl(tmp_path / "run")
    call = gate("run", *arguments, config=config)
    assert call.code == 2 and words in call.err
    assert not (tmp_path / "kpi.json").exists()


def test_any_reward_that_ends_nan_fails_though_no_episode_has_shown_it(gate, tmp_path):
    step_reward = "Reward / Instantaneous reward (mean)"
    write_log(tmp_path / "run", {"Reward / Total reward (mean)": [5], step_reward: [1, math.nan]})
    call = gate("run", *ANY)
    assert call.code == 1 and f"{step_reward} ends NaN" in call.job["msg"]


@pytest.mark.parametrize(("tag", "bound"), [("score", "score:best8=9"), ("return", "return=-1")])
def test_the_collapse_of_an_unknown_trainer_warns(gate, tmp_path, tag, bound):
    write_log(tmp_path / "run", {tag: [*range(50), *[0] * 30], "epsilon": list(range(80, 0, -1))})
    call = gate("run", "--min", bound, "--min", "epsilon=0")
    assert (call.code, call.job["warnings"]) == (0, [f"{tag} peaked at 45.5 and collapsed to 0"])


@pytest.mark.parametrize(("fresh", "stale"), [("Loss/surrogate", "Train/mean_reward"), (REWARD, "eval")])
def test_a_fresh_file_with_other_tags_does_not_freshen_the_judged_ones(gate, tmp_path, fresh, stale):
    rsl_rl(tmp_path / "run", more={"eval": [1]})
    write_log(tmp_path / "run", {fresh: [1]}, first=10, opened=T0 + 500)
    assert gate("run", *ANY, "--min", "eval=0", "--since", T0).code == 0
    call = gate("run", *ANY, "--min", "eval=0", "--since", T0 + 400)
    assert call.code == 1 and f"the points of {stale} are too old" in call.out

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


def sb3(folder, reward, place):
    write_log(folder, {"rollout/ep_rew_mean": [reward]}, opened=T0 + 100 * place)


def outcomes(call):
    return {name: job["success"] for name, job in call.kpi.items() if name != "overall"}


def test_each_algorithm_is_a_job_and_all_judges_each_run(gate, tmp_path):
    for place, (name, reward) in enumerate([("PPO_1", 0), ("PPO_2", 5), ("PPO_3", 5), ("A2C_1", 5)]):
        sb3(tmp_path / "tb" / name, reward, place)
    config = "m: {tb: {lower_thresholds: {reward: 1}}}"
    call = gate("tb", "--expect", "tb", config=config)
    assert outcomes(call) == {"sb3:A2C": True, "sb3:PPO": True}
    assert call.kpi["sb3:PPO"]["not_judged"] == call.kpi["overall"]["not_judged"] == ["tb/PPO_2", "tb/PPO_1"]
    call = gate("tb", "--all", "--expect", "tb", config=config)
    assert outcomes(call) == {
        "sb3:A2C/A2C_1": True,
        "sb3:PPO/PPO_1": False,
        "sb3:PPO/PPO_2": True,
        "sb3:PPO/PPO_3": True,
    }
    assert call.code == 1 and "not_judged" not in call.kpi["overall"]
    assert outcomes(gate("tb", *ANY, "--task", "cart")) == {"sb3:cart/A2C": True, "sb3:cart/PPO": True}
    assert outcomes(gate("tb", *ANY, "--task", "PPO")) == {"sb3:PPO": True}


def test_all_counts_a_run_that_logged_nothing_and_keeps_the_tasks_key(gate, tmp_path):
    rsl_rl(tmp_path / "logs/rsl_rl/ant/2026-01-02_00-00-00")
    (tmp_path / "logs/rsl_rl/ant/2026-01-01_00-00-00").mkdir()
    call = gate(
        "logs",
        "--all",
        config="m: {ant: {lower_thresholds: {reward: 1}}, '.*': {lower_thresholds: {reward: 99}}}",
    )
    assert outcomes(call) == {"rsl_rl:ant/2026-01-02_00-00-00": True, "rsl_rl:ant/2026-01-01_00-00-00": False}


def test_cleanrl_runs_of_different_envs_are_different_jobs(gate, tmp_path):
    for place, env in enumerate(("Ant-v5", "Hopper-v5")):
        folder = tmp_path / f"runs/{env}__ppo__1__{T0 + place}"
        write_log(folder, {"charts/episodic_return": [place]}, opened=T0 + 99 * place)
    assert outcomes(gate("runs", *ANY)) == {"cleanrl:Ant-v5__ppo": False, "cleanrl:Hopper-v5__ppo": True}


@pytest.mark.parametrize(
    "form",
    [
        "2026-01-0{day}_10-00-00_seed{seed}",
        "2026-01-0{day}_10-00-00_s{seed}",
        "S{seed}-2026010{day}",
        "2026-01-0{day}_10-00-00_rep{seed}_ant",
        "seed_{seed}_2026010{day}-1000",
        "Ant__ppo__{seed}__170000000{day}",
    ],
)
def test_dated_seed_folders_are_a_batch_in_which_a_rerun_replaces_its_seed(gate, tmp_path, form):
    for day, (seed, reward) in enumerate([(1, 0), (2, 5), (3, 5)], 1):
        sb3(tmp_path / "task" / form.format(day=day, seed=seed), reward, day)
    assert "is of the same batch, and would fail" in gate("task", *ANY, "--strict").job["msg"]
    sb3(tmp_path / "task" / form.format(day=4, seed=1), 5, 4)
    sb3(tmp_path / "task" / form.format(day=5, seed=3), 5, 5)
    assert gate("task", *ANY, "--strict").code == 0

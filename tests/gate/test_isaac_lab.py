"""Made-up logs in the layout of Isaac Lab 3."""

import json

import pytest

from tests.events.logs import T0, write_log
from tests.gate.calls import rsl_rl

OLD, NEW = "2026-01-01_10-00-00", "2026-01-02_10-00-00"


def declare(folder, task):
    (folder / "run.json").write_text(json.dumps({"version": 1, "library": "any", "task": task}))


def test_the_task_in_run_json_finds_its_key_and_meets_expect(gate, tmp_path):
    for task, folder in (("Isaac-Ant", "ant"), ("Isaac-Cartpole", "cartpole")):
        declare(rsl_rl(tmp_path / "logs/rsl_rl" / folder / OLD).parent, task)
    config = "m: {'rsl_rl:Isaac-Ant': {lower_thresholds: {reward: 7}}, '.*': {lower_thresholds: {reward: 1}}}"
    call = gate("logs", "--expect", "Isaac-Ant", "--strict", config=config)
    assert (call.code, call.kpi["rsl_rl:Isaac-Ant"]["reward_threshold"]) == (0, 7)
    assert list(gate("logs", "--task", "Isaac-Cartpole", config=config).kpi) == [
        "rsl_rl:Isaac-Cartpole",
        "overall",
    ]
    assert gate("logs", config="m: {ant: {lower_thresholds: {reward: 7}}}").kpi["rsl_rl:ant"]["success"]


def test_a_run_of_another_task_in_the_same_folder_supersedes_none(gate, tmp_path):
    declare(rsl_rl(tmp_path / "logs/rsl_rl/ant" / OLD, [0]).parent, "Isaac-Ant")
    declare(rsl_rl(tmp_path / "logs/rsl_rl/ant" / NEW, [9], opened=T0 + 99).parent, "Isaac-Ant-Direct")
    kpi = gate("logs", "--min", "reward=1").kpi
    assert (kpi["rsl_rl:Isaac-Ant"]["success"], kpi["rsl_rl:Isaac-Ant-Direct"]["success"]) == (False, True)


@pytest.mark.parametrize(("reports", "warnings"), [(128, None), (64, "101 of 200 iterations")])
def test_sb3_reports_each_100000_steps_and_its_iterations_are_still_counted(
    gate, tmp_path, reports, warnings
):
    run = tmp_path / "logs/sb3/Isaac-Ant" / OLD
    curves = {tag: [5] * reports for tag in ("rollout/ep_rew_mean", "time/fps", "train/value_loss")}
    write_log(run / "PPO_1", curves, first=102_400, stride=102_400)
    config = "m: {Isaac-Ant: {max_iterations: 200, lower_thresholds: {reward: 1}}}"
    call = gate("logs", "--strict", config=config)
    assert call.code == 0 and "max_iterations was not checked" in call.out
    (run / "params").mkdir()
    (run / "params/agent.yaml").write_text("seed: 42\nn_steps: 16\n")
    (run / "params/env.yaml").write_text("viewer:\n  num_envs: 1\nscene:\n  num_envs: 4096\n")
    job = gate("logs", config=config).job
    assert job.get("warnings") == (warnings and [f"the run stopped short of max_iterations: {warnings}"])


def test_torchrl_is_known_and_its_reward_of_a_step_is_not_taken_for_a_return(gate, tmp_path):
    tags = ("Train/mean_step_reward", "Perf/total_fps", "Loss/loss_objective")
    write_log(tmp_path / "logs/torchrl/ant" / OLD, {tag: [0.5] * 20 for tag in tags}, first=1)
    config = "m: {ant: {max_iterations: 20, lower_thresholds: {Train/mean_step_reward: 0.4}}}"
    assert gate("logs", "--strict", config=config).kpi["torchrl:ant"]["success"]
    message = gate("logs", "--min", "reward=-200").job["msg"]
    assert "torchrl does not log it; the nearest tags are 'Train/mean_step_reward'" in message

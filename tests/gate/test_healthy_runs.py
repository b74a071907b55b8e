"""`--strict` passes sound runs, and still fails those that collapsed or stopped."""

import numpy as np
import pytest

from tests.events.logs import write_log

RETURNS = {
    "lognormal": lambda rng, skill: skill * rng.lognormal(5, 1, len(skill)),
    "0/1": lambda rng, skill: 1.0 * (rng.random(len(skill)) < 0.6 * skill),
    "two-valued": lambda rng, skill: np.where(rng.random(len(skill)) < 0.85 * skill, 100.0, -20.0),
    "rare disaster": lambda rng, skill: rng.normal(100 * skill, 5) - 1000 * (rng.random(len(skill)) < 0.02),
}
RISE, FALL = list(range(80)), [*range(50), *[0] * 30]


@pytest.mark.parametrize("shape", RETURNS)
@pytest.mark.parametrize("ending", [1, 0.1])
def test_returns_of_single_episodes_collapse_only_when_the_skill_does(gate, tmp_path, shape, ending):
    skill = np.r_[np.linspace(0, 1, 200), np.ones(600), np.full(200, ending)]
    for seed in range(8):
        curve = RETURNS[shape](np.random.default_rng(seed), skill).tolist()
        write_log(tmp_path / f"t/{seed}/1", {"charts/episodic_return": curve})
    kpi = gate("t", "--min", "reward=0", "--strict").kpi
    assert kpi["overall"]["successes"] == {"cleanrl": 8 if ending == 1 else 0}


@pytest.mark.parametrize("more", [{}, {"rollout/exploration_rate": {900: 0.05}}])
def test_a_dqn_that_reports_less_often_as_it_improves_did_not_stop_short(gate, tmp_path, more):
    curve = {100: 25, 900: 200, 2900: 500, 4900: 500}
    write_log(tmp_path / "DQN_1", {"rollout/ep_rew_mean": curve, "time/fps": curve, **more})
    call = gate(
        "DQN_1", "--strict", config="m: {'.*': {max_iterations: 50, lower_thresholds: {steps: 4500}}}"
    )
    assert (call.code, call.job["steps"]) == (0, 4900) and "max_iterations was not checked" in call.out


def test_the_tag_that_the_user_bounded_is_watched_in_place_of_the_standard_one(gate, tmp_path):
    bound = ("--min", "eval/mean_reward:best8=9", "--strict")
    write_log(tmp_path / "no_monitor", {"time/fps": RISE, "eval/mean_reward": RISE})
    write_log(tmp_path / "curriculum", {"rollout/ep_rew_mean": FALL, "eval/mean_reward": RISE})
    write_log(tmp_path / "collapsed", {"rollout/ep_rew_mean": RISE, "eval/mean_reward": FALL})
    assert gate("no_monitor", *bound).code == gate("curriculum", *bound).code == 0
    assert gate("collapsed", *bound).job["msg"] == "eval/mean_reward peaked at 45.5 and collapsed to 0"
    assert "the reward peaked" in gate("curriculum", *bound, "--min", "reward=1").job["msg"]
    assert "no reward was logged" in gate("no_monitor", "--max", "duration=99", "--strict").job["msg"]


def test_a_reward_that_should_be_low_does_not_collapse(gate, tmp_path):
    write_log(tmp_path / "run", {"rollout/ep_rew_mean": FALL})
    assert gate("run", "--max", "reward:last=1", "--strict").code == 0

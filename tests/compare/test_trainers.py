"""Another trainer's logs against our output folder."""

import numpy as np
import pytest

from rollwright.compare.comparison import compare_paths
from rollwright.compare.display import as_text
from rollwright.errors import UsageError
from tests.compare.folders import episodes, noisy, write_folder, write_log
from tests.compare.learners import SPEC, learning, our_seeds, ours, sb3


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(("their_steps", "our_steps"), [(20_000, 20_000), (20_000, 60_000), (60_000, 20_000)])
def test_equal_learners_are_the_same_whatever_their_budget_smoothing_and_evaluation(
    tmp_path, swapped, their_steps, our_steps
):
    sides = [sb3(tmp_path / "logs", their_steps), ours(tmp_path / "out", steps=our_steps)]
    comparison = compare_paths(*(sides[::-1] if swapped else sides))
    (run,) = comparison.runs
    assert (comparison.verdict, comparison.slower, list(run.quality.metrics)) == ("same", [], ["reward"])
    reward = run.quality.metrics["reward"]
    assert [reward.baseline, reward.candidate] == pytest.approx([140.5] * 2, abs=0.5)
    for words in ("at 20,000 env steps", "evaluation is not compared", "success rate is not compared"):
        assert words in as_text(comparison)
    assert [setting.key for setting in comparison.differences] == ["trainer"]


def test_a_better_and_faster_trainer_is_worse_and_slower_the_other_way_round(tmp_path):
    logs, folder = sb3(tmp_path / "logs"), ours(tmp_path / "out", skill=1.5, speed=3000)
    forth, back = compare_paths(logs, folder), compare_paths(folder, logs)
    assert (forth.verdict, forth.slower, back.verdict, back.slower) == ("better", [], "worse", ["step"])
    assert "1,001 steps a second in the baseline and 3,001" in as_text(forth)


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("tag", "why"),
    [
        ("Train/mean_reward", "(rsl_rl) counts iterations, not env steps"),
        ("Reward / Total reward (mean)", "(skrl) counts steps of all envs at once"),
        ("my/score", "(an unknown trainer) has no training curve of the return"),
    ],
)
def test_curves_on_another_axis_get_no_verdict(tmp_path, swapped, tag, why):
    for seed in range(3):
        write_log(tmp_path / "logs" / str(seed), {tag: [seed + 5000] * 9})
    sides = [tmp_path / "logs", ours(tmp_path / "out")]
    (run,) = compare_paths(*(sides[::-1] if swapped else sides)).runs
    assert (run.quality.verdict, run.quality.metrics) == ("inconclusive", {})
    assert why in run.quality.reasons[0]


def test_rl_games_is_read_by_its_steps_and_cleanrl_by_its_episodes(tmp_path):
    for seed in range(3):
        ends, returns = learning(seed, 20_000)
        write_log(tmp_path / "clean" / str(seed), {"charts/episodic_return": returns, "steps": ends})
        lagging = np.array([returns[max(k - 99, 0) : k + 1].mean() for k in range(len(ends))])
        curves = {"rewards/step": lagging, "rewards/iter": lagging + 999, "steps": ends}
        write_log(tmp_path / "games" / str(seed), curves)
    folder = ours(tmp_path / "out")
    assert compare_paths(tmp_path / "clean", folder).verdict == "same"
    assert compare_paths(tmp_path / "games", folder).verdict == "same"
    assert compare_paths(tmp_path / "clean", sb3(tmp_path / "long", 60_000)).verdict == "same"


def test_an_evaluation_alone_is_not_compared_with_training(tmp_path):
    folder = write_folder(tmp_path / "out", {"a": [episodes(noisy(900))]})
    (run,) = compare_paths(sb3(tmp_path / "logs"), folder).runs
    assert (run.quality.verdict, run.quality.metrics) == ("inconclusive", {})
    assert "it did not train" in run.quality.reasons[0]


def test_a_failed_seed_is_worse_and_a_dead_log_does_not_shorten_the_comparison(tmp_path):
    logs = sb3(tmp_path / "logs")
    write_log(logs / "PPO_4", {"rollout/ep_rew_mean": [1, 2]})
    folder = ours(tmp_path / "out")
    assert "at 20,000 env steps" in as_text(compare_paths(logs, folder))
    assert compare_paths(folder, logs).verdict == "worse"
    broken = write_folder(tmp_path / "broken", {"ppo": [{"status": "failed"}]}, {"ppo": SPEC})
    assert compare_paths(logs, broken).verdict == "worse"


def test_tasks_are_matched_by_env_and_one_without_a_partner_is_told(tmp_path):
    sb3(tmp_path / "logs" / "CartPole-v1")
    sb3(tmp_path / "logs" / "Acrobot-v1", skill=-1)
    folder = write_folder(
        tmp_path / "out", {"x": our_seeds(), "y": our_seeds(skill=2)}, {"x": SPEC, "y": SPEC}
    )
    verdicts = {run.name: run.quality.verdict for run in compare_paths(tmp_path / "logs", folder).runs}
    assert verdicts == {"Acrobot-v1": "inconclusive", "x": "same", "y": "better"}
    assert compare_paths(folder, tmp_path / "logs").added == ["Acrobot-v1"]


def test_another_env_is_compared_only_when_both_are_named(tmp_path):
    logs, folder = sb3(tmp_path / "logs" / "Acrobot-v1"), ours(tmp_path / "out")
    with pytest.raises(UsageError, match=r"Acrobot-v1 against ppo \(CartPole-v1\)"):
        compare_paths(logs, folder)
    assert compare_paths(logs, folder / "runs" / "ppo").verdict == "same"


def test_of_several_algorithms_ours_is_taken(tmp_path):
    for task in (tmp_path / "plain", tmp_path / "zoo" / "CartPole-v1"):
        write_log(sb3(task) / "A2C_1", {"rollout/ep_rew_mean": [1] * 300})
    sb3(tmp_path / "zoo" / "Acrobot-v1", skill=-1)
    folder = write_folder(tmp_path / "out", {"x": our_seeds()}, {"x": SPEC})
    for logs in ("plain", "zoo"):
        (run,) = compare_paths(folder, tmp_path / logs).runs
        assert (run.quality.verdict, run.quality.counts) == ("same", (3, 3))


def test_a_monitors_episodes_are_smoothed_as_ours_are(tmp_path):
    for seed in range(3):
        rows = [f"{value},100,{k}" for k, value in enumerate(learning(seed, 20_000)[1])]
        (run := tmp_path / "logs" / str(seed)).mkdir(parents=True)
        (run / "monitor.csv").write_text("\n".join(['#{"t_start": 1.7e9}', "r,l,t", *rows, ""]))
    folder = ours(tmp_path / "out")
    assert compare_paths(tmp_path / "logs", folder).verdict == "same"
    alone = compare_paths(run / "monitor.csv", folder).runs[0].quality
    assert alone.metrics["reward"].baseline == pytest.approx(140.5, abs=0.5)


@pytest.mark.parametrize(
    ("column", "verdict"), [("Env Steps", "same"), ("step", "inconclusive"), ("epoch", "inconclusive")]
)
def test_a_table_is_judged_if_its_column_says_env_steps(tmp_path, column, verdict):
    (tmp_path / "logs").mkdir()
    for seed in range(3):
        rows = [f"{step},{value}" for step, value in zip(*learning(seed, 20_000), strict=True)]
        (tmp_path / "logs" / f"seed{seed}.csv").write_text("\n".join([f"{column},return", *rows, ""]))
    assert compare_paths(tmp_path / "logs", ours(tmp_path / "out")).verdict == verdict

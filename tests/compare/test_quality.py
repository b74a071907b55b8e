import shutil

import numpy as np
import pytest

from rollwright.compare.comparison import compare_paths
from rollwright.errors import UsageError
from tests.compare.folders import TRAINED, episodes, noisy, write_folder, write_log


@pytest.fixture
def compared(tmp_path):
    """Compare two lists of seeds, and return the one run's quality."""
    folders = (tmp_path / str(k) for k in range(100))

    def compare(before, after, spec=None, margin=0.05):
        sides = [write_folder(next(folders), {"a": seeds}, {"a": spec or {}}) for seeds in (before, after)]
        return compare_paths(*sides, margin).runs[0].quality

    return compare


def rate(successes, n):
    outcomes = [k < successes for k in range(n)]
    return episodes(outcomes, outcomes, seeded=False)


@pytest.mark.parametrize(("mean", "verdict"), [(80, "worse"), (120, "better"), (101, "same"), (98, "same")])
def test_a_return_is_judged_against_the_margin(compared, mean, verdict):
    quality = compared([episodes(noisy(100))], [episodes(noisy(mean, seed=1))])
    measure = quality.metrics["reward"]
    assert quality.verdict == verdict
    assert measure.interval[0] < measure.difference == pytest.approx(mean - 100)
    assert measure.difference < measure.interval[1]


def test_a_negative_return_has_a_positive_margin(compared):
    assert compared([episodes(noisy(-200))], [episodes(noisy(-204, seed=1))]).verdict == "same"
    assert compared([episodes(noisy(-200))], [episodes(noisy(-240, seed=1))]).verdict == "worse"


def test_a_wider_margin_accepts_a_larger_drop(compared):
    assert compared([episodes(noisy(100))], [episodes(noisy(90, seed=1))], margin=0.2).verdict == "same"


def test_a_drop_in_success_is_worse_though_the_return_holds(compared):
    before, after = (episodes([1] * 100, np.arange(100) < wins, seeded=False) for wins in (80, 50))
    assert compared([before], [after]).verdict == "worse"


@pytest.mark.parametrize("n", [1, 3, 10])
def test_a_few_perfect_episodes_are_not_the_same(compared, n):
    played = episodes([1] * n, [True] * n)
    assert compared([played], [played]).verdict == "inconclusive"


def test_the_advised_number_of_episodes_settles_it(compared):
    quality = compared([rate(8, 10)], [rate(5, 10)])
    more = quality.metrics["success_rate"].more_needed
    assert quality.verdict == "inconclusive"
    assert f"about {more} more episodes" in " ".join(quality.reasons)
    tens = 1 + -(-more // 10)
    assert compared([rate(8 * tens, 10 * tens)], [rate(5 * tens, 10 * tens)]).verdict == "worse"
    fewer = compared([rate(8 * tens - 8, 10 * tens - 10)], [rate(5 * tens - 5, 10 * tens - 10)])
    assert fewer.metrics["success_rate"].verdict == "inconclusive"


def test_pairing_finds_a_drop_that_the_episodes_spread_would_hide_but_never_on_hardware(compared):
    scenes = noisy(100, n=20, spread=50)
    before, after = episodes(scenes), episodes(scenes - 10 + noisy(0, n=20, seed=1))
    paired = compared([before], [after[::-1]])
    assert (paired.paired, paired.verdict) == (True, "worse")
    real = compared([before], [{"played": after, "on_hardware": True}])
    assert (real.paired, real.verdict) == (False, "inconclusive")


def test_episodes_with_other_seeds_are_not_paired(compared):
    moved = [episode | {"seed": episode["seed"] + 45} for episode in episodes(noisy(100))]
    quality = compared([episodes(noisy(100))], [moved])
    assert (quality.paired, quality.counts) == (False, (50, 50))


def test_an_exact_replay_is_the_same_however_much_its_seeds_vary(compared):
    seeds = [episodes(noisy(mean, n=10), [True, False] * 5) for mean in (100, 300, 500)]
    assert compared(seeds, seeds, TRAINED).verdict == "same"


def test_one_training_seed_is_inconclusive_however_many_episodes(compared):
    quality = compared([episodes(noisy(500, n=200))], [episodes(noisy(20, n=200))], TRAINED)
    assert (quality.verdict, quality.unit, quality.metrics["reward"].more_needed) == (
        "inconclusive",
        "seeds",
        2,
    )


@pytest.mark.parametrize("spec", [TRAINED, {"policy": {"type": "checkpoint", "run": "other"}}])
def test_trained_policies_are_judged_by_the_spread_of_their_seeds(compared, spec):
    def seeds(*means):
        return [episodes(noisy(mean)) for mean in means]

    assert compared(seeds(100, 300, 500), seeds(50, 200, 400), spec).verdict == "inconclusive"
    assert compared(seeds(480, 490, 500), seeds(280, 300, 310), spec).verdict == "worse"


def test_a_robot_playing_the_simulators_checkpoint_is_compared_by_episodes(tmp_path):
    sim = write_folder(tmp_path / "sim", {"reach": [rate(48, 50)]}, {"reach": TRAINED})
    for folder, verdict in [("sim", "worse"), ("another", "inconclusive")]:
        spec = {"policy": {"type": "checkpoint", "path": f"../{folder}/runs/reach/seed-0/checkpoint"}}
        robot = write_folder(tmp_path / f"from-{folder}", {"reach": [rate(5, 20)]}, {"reach": spec})
        assert compare_paths(sim, robot).verdict == verdict


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (None, "seed-1 has no result"),
        ({"status": "failed", "error": "boom"}, "seed-1 failed: boom"),
        ({"status": "timed_out"}, "seed-1 timed out"),
        ({"played": episodes([1, 2]), "episodes": 50}, "seed-1 has 2 of its 50 episodes in episodes.jsonl"),
    ],
)
def test_one_broken_seed_in_the_candidate_is_worse(compared, broken, reason):
    good = episodes(noisy(100))
    quality = compared([good, good], [good, broken])
    assert (quality.verdict, quality.reasons) == ("worse", [reason])


def test_a_failed_baseline_proves_nothing(compared):
    assert compared([{"status": "failed"}], [episodes(noisy(100))]).verdict == "inconclusive"


def test_a_vanished_run_is_worse_and_a_new_one_is_only_listed(tmp_path):
    good = [episodes(noisy(100))]
    before = write_folder(tmp_path / "a", {"kept": good, "gone": good})
    after = write_folder(tmp_path / "b", {"kept": good, "new": good, "new and broken": [None]})
    comparison = compare_paths(before, after)
    verdicts = {run.name: run.quality.verdict for run in comparison.runs}
    assert verdicts == {"gone": "worse", "kept": "same", "new and broken": "worse"}
    assert (comparison.verdict, comparison.added) == ("worse", ["new"])


@pytest.mark.parametrize("lost", [1, 50])
def test_missing_returns_are_never_the_same_or_better(compared, lost):
    for mean in (100, 200):
        quality = compared([episodes(noisy(100))], [episodes([None] * lost + list(noisy(mean))[lost:])])
        assert quality.verdict == "inconclusive"
        assert "the candidate" in quality.reasons[0]


def test_more_runs_need_stronger_evidence(tmp_path):
    def verdicts(n):
        before, after = ({str(k): [rate(wins, 100)] for k in range(n)} for wins in (80, 62))
        return compare_paths(
            write_folder(tmp_path / f"a{n}", before), write_folder(tmp_path / f"b{n}", after)
        )

    assert (verdicts(1).verdict, verdicts(10).verdict) == ("worse", "inconclusive")


def test_runs_without_evaluation_are_compared_by_the_end_of_training(compared):
    def seeds(*ends):
        return [{"curves": {"Rollout/Reward": np.linspace(0, end, 20)}} for end in ends]

    assert compared(seeds(490, 500, 510), seeds(190, 200, 210), TRAINED).verdict == "worse"


def test_changed_keys_versions_and_hardware_are_listed(tmp_path):
    def folder(name, rate, numpy, cpu):
        seed = {"versions": {"numpy": numpy, "python": "3.11"}, "hardware": {"cpu": cpu}}
        return write_folder(tmp_path / name, {"a": [seed]}, {"a": {"train": {"rate": rate, "steps": 5}}})

    found = compare_paths(folder("a", 0.1, "1.26", "x"), folder("b", 0.2, "2.0", "y")).differences
    assert [(s.key, s.baseline, s.candidate) for s in found] == [
        ("train.rate", "0.1", "0.2"),
        ("hardware.cpu", "x", "y"),
        ("versions.numpy", "1.26", "2.0"),
    ]


def sb3_logs(root, ends, points=50, fps=1000):
    for seed, end in enumerate(ends):
        curves = {"rollout/ep_rew_mean": np.linspace(0, end, points), "time/fps": [fps + seed] * points}
        write_log(root / f"PPO_{seed + 1}", curves)
    return root


def test_another_trainers_runs_count_as_seeds(tmp_path):
    before = sb3_logs(tmp_path / "before", [490, 500, 510])
    comparison = compare_paths(before, sb3_logs(tmp_path / "after", [290, 300, 310], fps=500))
    assert (comparison.verdict, comparison.slower) == ("worse", ["step"])
    assert comparison.runs[0].quality.counts == (3, 3)
    assert compare_paths(before / "PPO_1", tmp_path / "after" / "PPO_2").verdict == "inconclusive"


@pytest.mark.parametrize("broken", [{"ends": [500], "points": 10}, {"ends": [np.nan]}])
def test_a_log_that_died_or_diverged_is_worse(tmp_path, broken):
    before = sb3_logs(tmp_path / "before", [500])
    assert compare_paths(before, sb3_logs(tmp_path / "after", **broken)).verdict == "worse"


def test_a_deleted_run_folder_is_worse(tmp_path):
    before = write_folder(tmp_path / "a", {"a": [episodes(noisy(100))]})
    after = shutil.copytree(before, tmp_path / "b")
    shutil.rmtree(after / "runs")
    assert compare_paths(before, after).verdict == "worse"


def test_an_evaluation_is_not_compared_with_the_end_of_training(compared):
    trained_only = [{"curves": {"Rollout/Reward": [500, 500]}}] * 3
    quality = compared([episodes(noisy(100, seed=k)) for k in range(3)], trained_only, TRAINED)
    assert (quality.verdict, quality.reasons) == ("inconclusive", ["only the baseline was evaluated"])


def test_one_run_of_a_folder_can_be_compared_alone(tmp_path):
    good = [episodes(noisy(100))]
    before = write_folder(tmp_path / "a", {"kept": good, "gone": good})
    after = write_folder(tmp_path / "b", {"kept": good})
    assert compare_paths(before / "runs" / "kept", after / "runs" / "kept").verdict == "same"


@pytest.mark.parametrize("swapped", [False, True])
def test_a_small_sample_that_missed_the_rare_failures_is_no_change(compared, swapped):
    many, few = episodes([100] * 180 + [3] * 20, seeded=False), episodes([100] * 10, seeded=False)
    sides = ([few], [many]) if swapped else ([many], [few])
    assert compared(*sides).verdict == "inconclusive"


def test_a_few_seeds_that_missed_the_bad_luck_are_no_change(compared):
    def seeds(*means):
        return [episodes([mean] * 10) for mean in means]

    assert (
        compared(seeds(*[100, 200, 300, 400, 500] * 2), seeds(500, 500, 500), TRAINED).verdict
        == "inconclusive"
    )


@pytest.mark.parametrize(("seeds", "spec"), [(1, {}), (3, TRAINED)])
def test_a_return_of_0_or_1_is_as_unsure_as_a_success_rate(compared, seeds, spec):
    few, many = ([episodes([1] * n)] * seeds for n in (10, 500))
    assert compared(few, few, spec).verdict == "inconclusive"
    assert compared(many, many, spec).verdict == "same"


@pytest.mark.parametrize("won", [True, False])
@pytest.mark.parametrize("seeds", [2, 3])
def test_seeds_of_one_episode_each_prove_nothing(compared, won, seeds):
    before, after = ([episodes([7 * outcome], [outcome])] * seeds for outcome in (True, won))
    quality = compared(before, after, TRAINED)
    assert {measure.verdict for measure in quality.metrics.values()} == {"inconclusive"}


def test_playing_one_checkpoint_with_three_seeds_is_one_training_seed(tmp_path):
    def folder(name, mean):
        played = [episodes(noisy(mean, seed=seed)) for seed in range(3)]
        specs = {"ppo": TRAINED, "played": {"policy": {"type": "checkpoint", "run": "ppo"}}}
        return write_folder(tmp_path / name, {"ppo": played[:1], "played": played}, specs)

    before, after = folder("a", 500), folder("b", 300)
    for part in ("", "runs/played"):
        quality = compare_paths(before / part, after / part).runs[0].quality
        assert (quality.verdict, quality.counts) == ("inconclusive", (1, 1))
        assert quality.reasons[0].startswith("one training seed")


def test_a_higher_return_is_not_better_while_outcomes_are_missing(compared):
    before, after = episodes(noisy(100), [True] * 50), episodes(noisy(200), [True] + [None] * 49)
    assert compared([before], [after]).verdict == "inconclusive"


def test_a_baseline_of_zero_says_that_more_episodes_will_not_help(compared):
    quality = compared([episodes(noisy(0))], [episodes(noisy(0, seed=1))])
    assert quality.verdict == "inconclusive"
    assert "no practical number of episodes" in quality.reasons[0]


def test_two_runs_named_by_their_folders_are_compared_with_each_other(tmp_path):
    both = write_folder(tmp_path, {"old": [episodes(noisy(100))], "new": [episodes(noisy(200))]})
    assert compare_paths(both / "runs" / "old", both / "runs" / "new").verdict == "better"


def test_another_task_does_not_stand_in_for_one_that_vanished(tmp_path):
    ant = sb3_logs(tmp_path / "before" / "sb3" / "Ant", [90, 100, 110])
    humanoid = sb3_logs(tmp_path / "after" / "sb3" / "Humanoid", [490, 500, 510])
    assert compare_paths(tmp_path / "before", tmp_path / "after").verdict == "worse"
    assert compare_paths(ant, humanoid).verdict == "better"


def test_logs_of_unequal_length_say_so(tmp_path):
    before, after = (sb3_logs(tmp_path / str(n), [490, 500, 510], points=n + 1) for n in (50, 30))
    found = compare_paths(before, after).differences
    assert [(s.key, s.baseline, s.candidate) for s in found] == [("last step", "5,000", "3,000")]


def test_a_file_that_is_no_log_is_a_mistake_and_no_verdict(tmp_path):
    (tmp_path / "kpi.json").write_text("{}")
    with pytest.raises(UsageError, match="give its folder"):
        compare_paths(tmp_path / "kpi.json", tmp_path / "kpi.json")


def test_a_streak_that_stopped_an_evaluation_needs_stronger_evidence(compared):
    assert compared([rate(70, 100)], [rate(3, 10)]).verdict == "worse"
    assert (
        compared([rate(70, 100)], [{"played": rate(3, 10), "stopped_early": True}]).verdict == "inconclusive"
    )


def test_episodes_that_pairing_leaves_out_are_counted(compared):
    played = episodes(noisy(100))
    assert "left out: 30 episodes that only one side played" in compared([played], [played[:20]]).reasons


def test_a_checkpoints_connectors_are_not_called_unset(tmp_path):
    connectors = {"connectors": {"observation": [{"type": "stack"}], "action": []}}
    loaded = {"policy": {"type": "checkpoint", "path": "x"}, "connectors": {"observation": [], "action": []}}
    sides = (
        write_folder(tmp_path / str(k), {"a": [[]]}, {"a": s}) for k, s in enumerate([connectors, loaded])
    )
    found = {setting.key: setting.candidate for setting in compare_paths(*sides).differences}
    assert (found["connectors.observation"], "connectors.action" in found) == (
        "those of the checkpoint",
        False,
    )

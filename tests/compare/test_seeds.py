"""Seeds that never learned, and seeds that are copies."""

from pathlib import Path

import numpy as np
import pytest

from rollwright.compare.comparison import compare, compare_paths
from rollwright.compare.display import as_text
from rollwright.compare.runs import Folder, Run, Seed
from tests.compare.folders import TRAINED, episodes, noisy, write_folder, write_log


def trained(ends, metric="reward"):
    seeds = [Seed(f"s{k}", Path(), finals={metric: float(end)}) for k, end in enumerate(ends)]
    return Folder("", Path(), {"a": Run("a", seeds, trained=True)}, ours=True)


def ends(good, spread, dead=0, level=0.0, n=40, seed=0):
    values = noisy(good, n, spread, seed)
    values[:dead] = level
    return values


@pytest.mark.parametrize(
    ("good", "spread", "level", "metric"),
    [
        (500, 2, 20, "reward"),
        (500, 0, 9, "reward"),
        (400, 60, 20, "reward"),
        (-150, 20, -1400, "reward"),
        (-110, 4, -200, "reward"),
        (1500, 40, 1000, "reward"),
        (0, 1, -50, "reward"),
        (0.9, 0.03, 0, "success_rate"),
    ],
)
def test_ten_dead_seeds_of_forty_are_worse_and_named(good, spread, level, metric):
    healthy, sick = (
        trained(ends(good, spread), metric),
        trained(ends(good, spread, 10, level, seed=1), metric),
    )
    quality = compare(healthy, sick).runs[0].quality
    assert quality.verdict == "worse"
    assert quality.failed_seeds.candidate == [f"s{k}" for k in range(10)]
    assert quality.reasons[0].startswith("10 of 40 seeds failed")
    assert "settle" not in " ".join(quality.reasons)
    assert compare(sick, healthy).runs[0].quality.failed_seeds.verdict == "better"


def test_the_share_is_compared_where_most_seeds_fail():
    assert compare(trained(ends(500, 2, 15, 20)), trained(ends(500, 2, 30, 20, seed=1))).verdict == "worse"


def test_a_few_more_dead_seeds_are_named_and_keep_a_run_from_being_better():
    quality = compare(trained(ends(500, 2)), trained(ends(700, 2, 3, 20, seed=1))).runs[0].quality
    assert (quality.metrics["reward"].verdict, quality.verdict) == ("better", "inconclusive")
    assert "failed in the candidate: s0, s1, s2" in quality.reasons


@pytest.mark.parametrize("candidate", [ends(500, 2, seed=1), ends(200, 2, seed=1), ends(200, 2, n=3)])
def test_seeds_that_agree_with_each_other_have_not_failed(candidate):
    assert compare(trained(ends(500, 2)), trained(candidate)).runs[0].quality.failed_seeds is None


@pytest.mark.parametrize("sizes", [(5, 5), (40, 40), (40, 5)])
@pytest.mark.parametrize("share", [0.05, 0.25, 0.5])
def test_equal_methods_with_dead_seeds_seldom_get_a_verdict(sizes, share):
    rng = np.random.default_rng(0)

    def side(n):
        return trained(np.where(rng.random(n) < share, 20, 500) + rng.normal(0, 10, n))

    assert sum(compare(*map(side, sizes)).verdict in ("worse", "better") for _ in range(200)) <= 10


def test_dead_seeds_are_found_in_our_evaluations_and_stored_by_name(tmp_path):
    def folder(name, dead):
        seeds = [episodes(noisy(20 if k < dead else 500, 5, seed=k + dead)) for k in range(32)]
        return write_folder(tmp_path / name, {"a": seeds}, {"a": TRAINED})

    stored = compare_paths(folder("a", 0), folder("b", 8)).to_json()
    names = [f"seed-{k}" for k in range(8)]
    assert stored["runs"][0]["failed_seeds"] == {"verdict": "worse", "baseline": [], "candidate": names}


def test_seeds_that_crashed_are_counted(tmp_path):
    good = [episodes(noisy(100, seed=k)) for k in range(3)]
    sides = (
        write_folder(tmp_path / "a", {"a": good}),
        write_folder(tmp_path / "b", {"a": [good[0], None, None]}),
    )
    assert compare_paths(*sides).runs[0].quality.reasons[0] == "2 of 3 seeds did not complete"


def test_copies_of_an_evaluation_give_the_interval_of_one(tmp_path):
    def compared(copies):
        sides = (episodes(noisy(mean, 10, 20, seed=mean), seeded=False) for mean in (100, 80))
        return compare_paths(
            *(write_folder(tmp_path / f"{k}-{copies}", {"a": [own] * copies}) for k, own in enumerate(sides))
        )

    once, thrice = compared(1), compared(3)
    assert thrice.runs[0].quality == once.runs[0].quality
    assert (thrice.verdict, thrice.runs[0].quality.counts) == ("inconclusive", (10, 10))
    assert "seed-0, seed-1, seed-2 are copies" in as_text(thrice)
    assert "env.seed_kwarg" in thrice.to_json()["runs"][0]["warnings"][0]


def test_one_training_evaluated_under_three_seeds_is_one_seed(tmp_path):
    def folder(end):
        curves = {"Rollout/Reward": np.linspace(0, end, 20)}
        seeds = [{"played": episodes(noisy(end, seed=k)), "curves": curves} for k in range(3)]
        return write_folder(tmp_path / str(end), {"a": seeds}, {"a": TRAINED})

    quality = compare_paths(folder(500), folder(300)).runs[0].quality
    assert (quality.verdict, quality.counts) == ("inconclusive", (1, 1))


def test_copies_among_a_trainers_logs_count_once_and_a_ceiling_is_no_copy(tmp_path):
    for k in range(3):
        write_log(tmp_path / "a" / f"seed{k}", {"rollout/ep_rew_mean": [500] * 20})
        write_log(tmp_path / "b" / f"seed{k}", {"rollout/ep_rew_mean": np.linspace(0, 300, 20)})
    (run,) = compare_paths(tmp_path / "a", tmp_path / "b").runs
    assert (run.quality.verdict, run.quality.counts, len(run.warnings)) == ("inconclusive", (3, 1), 1)


def test_seeds_whose_logs_have_one_name_are_told_apart(tmp_path):
    for side in "ab":
        for k in range(4):
            level = 20 if (side, k) == ("b", 2) else 500 + k
            write_log(
                tmp_path / side / "sb3" / "Ant" / f"run{k}" / "PPO_1", {"rollout/ep_rew_mean": [level] * 9}
            )
    assert compare_paths(tmp_path / "a", tmp_path / "b").runs[0].quality.failed_seeds.candidate == [
        "run2/PPO_1"
    ]


@pytest.mark.parametrize("n", [3, 10, 40])
@pytest.mark.parametrize(("mean", "spread"), [(0, 1), (400, 100)])
def test_the_tail_of_healthy_seeds_is_seldom_called_failed(n, mean, spread):
    draws = np.random.default_rng(0).normal(mean, spread, (200, 2, n))
    assert sum(bool(compare(*map(trained, sides)).runs[0].quality.failed_seeds) for sides in draws) <= 20


def test_envs_that_are_copies_count_once(tmp_path):
    def folder(name, rewards):
        played = episodes(np.repeat(rewards, 16), seeded=False)
        seed = {"played": played, "copied_episodes": [k for k in range(len(played)) if k % 16]}
        return write_folder(tmp_path / name, {"a": [seed]})

    quality = compare_paths(folder("old", [10, 12, 14]), folder("new", [8, 10, 12])).runs[0].quality
    assert (quality.verdict, quality.counts) == ("inconclusive", (3, 3))


@pytest.mark.parametrize(("inside", "prefix"), [("", "task/"), ("task", "")])
def test_another_algorithm_beside_the_seeds_is_a_run_of_its_own(tmp_path, inside, prefix):
    seeds = ["PPO_1", "PPO_2", "PPO_3"]
    for side, names in {"one": seeds, "two": [*seeds, "A2C_1"]}.items():
        for k, name in enumerate(names):
            write_log(tmp_path / side / "task" / name, {"rollout/ep_rew_mean": [100 + k / 10] * 20})
    one, two = tmp_path / "one" / inside, tmp_path / "two" / inside
    grown = compare_paths(one, two)
    assert (grown.verdict, grown.added, grown.runs[0].quality.counts) == ("same", [f"{prefix}A2C"], (3, 3))
    shrunk = {run.name: run.quality.verdict for run in compare_paths(two, one).runs}
    assert shrunk == {f"{prefix}A2C": "worse", f"{prefix}PPO": "same"}

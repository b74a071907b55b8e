import shutil
from pathlib import Path

import numpy as np
import pytest

from rollwright.evidence.intervals import mean_interval, wilson_interval
from rollwright.experiment.collect import judge
from rollwright.gate.looks import Look, add_look, add_seed_look
from rollwright.gate.scores import Sample, estimate, score_suites
from rollwright.results.experiment import read_experiment
from rollwright.results.folder import RunFolder
from tests.compare.folders import TRAINED, episodes, noisy, timers, write_folder
from tests.gate.calls import rsl_rl
from tests.gate.suites import won, write_suite

OVERALL = "success_rate:mean_over_tasks"
TASKS = {"reach": [won(7)], "push": [won(8)], "lift": [won(9)]}
BROKEN = {
    "never started": None,
    "seed-0 failed": {"played": won(10), "status": "failed"},
    "missing in 1 of 2 episodes": episodes([1, 2], [True, None]),
    "has 10 of its 20 episodes": {"played": won(10), "episodes": 20},
    "no evaluation": [],
}


def gated(**bounds):
    return {"gate": {"lower_thresholds": bounds}}


def scores(path, metric="success_rate"):
    (suite,) = score_suites(read_experiment(path).runs)
    return suite.metrics[metric][0]


def test_the_mean_is_judged_and_no_single_task(gate):
    write_suite(Path("out"), {"ppo": TASKS}, gated(**{OVERALL: 0.8}))
    call = gate("out", "--strict")
    assert call.code == 0
    assert call.kpi["ppo:mean-over-tasks"][OVERALL] == 0.8
    call = gate("out", "--min", f"{OVERALL}=0.81")
    assert call.code == 1
    assert [name for name, job in call.kpi.items() if job.get("success") is False] == ["ppo:mean-over-tasks"]


def test_a_thresholds_file_names_a_sweep_as_the_experiment_file_does(gate):
    write_suite(Path("out/night"), {"ppo": TASKS, "sac": TASKS})
    call = gate("out", "--strict", config=f"ci: {{sac: {{upper_thresholds: {{'{OVERALL}': 0.5}}}}}}")
    assert [name for name, job in call.kpi.items() if job.get("success") is False] == [
        "night/sac:mean-over-tasks"
    ]


@pytest.mark.parametrize("cause", BROKEN)
def test_a_task_without_a_score_leaves_no_overall_score_and_passes_no_bound(gate, cause):
    path = write_suite(Path("out"), {"ppo": TASKS | {"pour": [BROKEN[cause]]}})
    found = scores(path)
    assert found.tasks["reach"].value == 0.7
    assert (found.tasks["pour"].value, found.overall.value, found.overall.interval) == (None, None, None)
    assert "1 of 4 tasks: pour" in found.overall.missing and cause in found.overall.missing
    for bound in (("--min", f"{OVERALL}=0"), ("--max", f"{OVERALL}=1")):
        job = gate("out", *bound).kpi["ppo:mean-over-tasks"]
        assert (job["success"], job[OVERALL]) == (False, None)


def test_a_part_of_the_folder_answers_for_the_whole_mean(gate):
    write_suite(Path("out"), {"ppo": TASKS}, gated(**{OVERALL: 0.85}) | {"seeds": [0]})
    assert gate("out/runs/ppo-2").kpi["ppo:mean-over-tasks"][OVERALL] == 0.8


def test_a_seed_that_was_copied_out_is_not_the_mean(gate):
    spec = gated(**{"reward:mean_over_seeds": 0}) | {"seeds": [0, 1]}
    write_folder(Path("out"), {"ppo": [{"played": won(9), "spec": spec}, None]}, {"ppo": spec})
    shutil.copytree("out/runs/ppo/seed-0", "elsewhere/ppo/seed-0")
    call = gate("elsewhere")
    assert call.code == 1 and "seed-1 is not here" in call.out


def test_only_the_command_that_completes_a_mean_judges_it(tmp_path):
    spec = gated(**{OVERALL: 0.9})
    write_suite(tmp_path / "early", {"ppo": TASKS | {"pour": [None]}}, spec)
    assert judge(tmp_path / "early", {"ppo-0:seed-0"}).passed
    assert not judge(tmp_path / "early").passed
    write_suite(tmp_path / "last", {"ppo": TASKS}, spec)
    assert list(judge(tmp_path / "last", {"ppo-2:seed-0"}).failures) == ["ppo:mean-over-tasks"]


def test_any_bounded_number_has_a_mean(gate):
    seeds = [{"played": won(5, seed=ms), "timers": timers({"step": ms})} for ms in (1, 2, 6)]
    write_folder(Path("out"), {"ppo": seeds})
    call = gate(
        "out", "--max", "timing/step.mean_ms:mean_over_seeds=3.5", "--max", "duration:mean_over_seeds=9"
    )
    assert call.code == 0
    assert call.kpi["ppo:mean-over-seeds"]["timing/step.mean_ms:mean_over_seeds"] == 3
    assert "no timer 'stop' ran" in gate("out", "--max", "timing/stop.mean_ms:mean_over_seeds=9").out


def test_a_mean_is_never_taken_of_what_has_none(gate):
    write_folder(Path("out"), {"ppo": [won(9)]})
    assert "in no sweep over tasks" in gate("out", "--min", f"{OVERALL}=0").out
    rsl_rl(Path("logs"))
    call = gate("logs", "--min", "reward:mean_over_seeds=0")
    assert call.code == 1 and "Rollwright's own runs" in call.out


def test_the_seeds_of_a_training_are_the_units_and_those_of_a_fixed_policy_more_episodes(tmp_path):
    seeds = [won(count, 100) for count in (40, 50, 60)]
    fixed = scores(write_suite(tmp_path / "a", {"p": {"x": seeds, "y": seeds}})).tasks["x"]
    assert (fixed.over, fixed.episodes) == ("episodes", 300)
    assert fixed.interval == pytest.approx(wilson_interval(150, 300))
    trained = scores(write_suite(tmp_path / "b", {"p": {"x": seeds, "y": seeds}}, TRAINED))
    assert (trained.overall.over, trained.overall.seeds) == ("seeds", 3)
    assert trained.overall.interval == pytest.approx(mean_interval([0.4, 0.5, 0.6]))


def test_seeds_that_are_copies_count_once(tmp_path):
    found = scores(write_suite(tmp_path, {"p": {"x": [won(7)] * 3, "y": [won(8)] * 3}}))
    assert (found.overall.seeds, found.overall.episodes) == (1, 20)


def test_a_return_that_a_hand_helped_with_is_no_score(tmp_path):
    helped = {"played": won(5), "metrics": {"reward": 5, "success_rate": 0.5, "assisted_episodes": 2}}
    write_suite(tmp_path, {"p": {"x": [helped], "y": [won(8)]}})
    assert "a hand helped" in scores(tmp_path, "reward").overall.missing
    assert scores(tmp_path).overall.value == 0.65


@pytest.mark.parametrize("level", [0.5, 0.85])
def test_the_interval_over_seeds_covers_the_algorithms_rate(level):
    random, hits = np.random.default_rng(0), []
    for _ in range(300):
        rates = level + random.normal(0, 0.04, (1, 3, 1)) + random.normal(0, 0.03, (4, 3, 1))  # task, seed
        wins = (random.random((4, 3, 20)) < rates).astype(float)
        samples = [Sample(dict(np.ndenumerate(task)), dict(enumerate(task.mean(1))), True) for task in wins]
        low, high = estimate(samples, "success_rate").interval
        hits.append(low <= level <= high)
    assert np.mean(hits) >= 0.93


@pytest.mark.parametrize(("played", "passes"), [(10, False), (100, True)])
def test_confidence_in_the_overall_rate_takes_enough_episodes(tmp_path, played, passes):
    tasks = {name: [won(played * 9 // 10, played)] for name in "abc"}
    outcome = judge(
        write_suite(tmp_path, {"p": tasks}, gated(**{OVERALL: {"value": 0.75, "confidence": 0.95}}))
    )
    assert outcome.passed == passes
    assert passes or "more episodes may settle it" in outcome.failures["p:mean-over-tasks"][0]


@pytest.mark.parametrize(
    ("means", "keys", "says"),
    [
        ([100, 101, 99], {}, None),
        ([130, 101, 69], {}, "more seeds may settle it"),
        ([100, 101, 99], {"range": [0, 200]}, "not shown to be at least 90"),
        ([100, 101, 99], {"range": [0, 100]}, "outside the declared range"),
    ],
)
def test_confidence_in_a_training_is_over_its_seeds(tmp_path, means, keys, says):
    spec = TRAINED | gated(**{"reward:mean_over_seeds": {"value": 90, "confidence": 0.95, **keys}})
    write_folder(tmp_path, {"ppo": [episodes(noisy(mean, seed=mean)) for mean in means]}, {"ppo": spec})
    reasons = judge(tmp_path).failures.get("ppo:mean-over-seeds")
    assert says in reasons[0] if says else reasons is None


def test_equal_returns_show_nothing_with_confidence(tmp_path):
    spec = TRAINED | gated(**{"reward:mean_over_seeds": {"value": 90, "confidence": 0.95}})
    write_folder(tmp_path, {"ppo": [episodes([500] * 20)] * 3}, {"ppo": spec})
    assert "never varied" in judge(tmp_path).failures["ppo:mean-over-seeds"][0]


@pytest.mark.parametrize("limits", [None, [0, 120]])
def test_after_episodes_were_added_only_a_range_gives_confidence(tmp_path, limits):
    spec = gated(**{"reward:mean_over_seeds": {"value": 50, "confidence": 0.95, "range": limits}})
    write_folder(tmp_path, {"p": [episodes(noisy(100))]}, {"p": spec})
    assert judge(tmp_path).passed
    add_look(RunFolder.of(tmp_path, "p", 0), Look(20, sequential=False))
    assert judge(tmp_path).passed == bool(limits)


@pytest.mark.parametrize(
    ("looks", "passes"), [([], True), ([1], True), ([2], False), ([1, 2, 6], False), ([6], True)]
)
def test_the_first_seeds_that_gave_a_verdict_must_have_passed_too(tmp_path, looks, passes):
    spec = TRAINED | gated(**{"reward:mean_over_seeds": {"value": 90, "confidence": 0.95}})
    seeds = [episodes(noisy(mean, seed=mean)) for mean in (92, 108, 100, 101, 99, 102, 98)]
    write_folder(tmp_path, {"ppo": seeds}, {"ppo": spec})
    for count in looks:
        add_seed_look(RunFolder.of(tmp_path, "ppo", 0), range(count))
    assert judge(tmp_path).passed == passes

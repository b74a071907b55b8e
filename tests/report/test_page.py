import html
import json
import re
import subprocess
import sys
from urllib.parse import unquote

import numpy as np
import pytest

from rollwright.compare.comparison import compare_paths
from rollwright.errors import UsageError
from rollwright.events.reader import Series
from rollwright.files import write_json
from rollwright.report import curves
from rollwright.report.page import write_report
from tests.compare.folders import TRAINED, episodes, noisy, timers, write_folder, write_log
from tests.compare.learners import ours, sb3
from tests.report.pages import MARKUP, full_folder


def body(page):
    return page.read_text().partition("<footer>")[0].partition("<body>")[2]


def words(page):
    return html.unescape(" ".join(re.sub(r"<script.*?</script>|<[^>]*>", " ", body(page)).split()))


def charts(page):
    return [json.loads(data) for data in re.findall(r'application/json">(.*?)</script>', body(page))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return full_folder(tmp_path_factory.mktemp("full"))


@pytest.fixture(scope="module")
def page(folder, tmp_path_factory):
    return write_report(folder, tmp_path_factory.mktemp("elsewhere") / "page.html")


def test_failures_and_their_reasons_come_first(page):
    text = words(page)
    assert "Failed 1 of 4 jobs failed" in text
    assert text.index("the run failed") < text.index("reward 100 ≥ 90") < text.index("Learning curves")
    assert text.index("seed-2 #7 1 failure") < text.index(" success ")


def test_a_confident_bounds_limit_does_not_read_as_the_rate(tmp_path):
    gate = {"lower_thresholds": {"success_rate": {"value": 0.5, "confidence": 0.95}}}
    played = episodes(np.arange(40), np.arange(40) >= 2)
    page = write_report(write_folder(tmp_path / "out", {"a": [played]}, {"a": {"gate": gate}}))
    assert "the lower limit of success_rate 0.8508 ≥ 0.5" in words(page)


def test_a_curve_has_its_seeds_as_a_band_and_its_bound(page):
    chart = charts(page)[0]
    assert [chart["lines"][0][part][-1] for part in ("low", "y", "high")] == [100, 101, 102]
    assert chart["bounds"][0]["value"] == 90


def test_only_a_runs_own_videos_are_linked_and_from_where_the_page_is(page, folder):
    (link,) = set(re.findall(r'<a href="([^#"][^"]*)"', body(page)))
    assert (page.parent / unquote(link)).resolve() == folder / "runs/ppo/seed-0/videos/fell #7.mp4"
    assert "#" not in link


def test_scores_have_gaps_where_one_is_missing_or_the_baseline_is_new(page):
    assert charts(page)[-1]["lines"][0]["y"] == [-19, -18, None, -16, None, -21, -17]


def test_a_trainers_logs_give_a_page_that_names_their_faults(tmp_path, monkeypatch):
    write_log(tmp_path / "logs" / "PPO_1", {"rollout/ep_rew_mean": [1, 2, 3, np.nan]})
    monkeypatch.chdir(tmp_path)
    page = write_report(tmp_path / "logs")
    assert page.resolve() == tmp_path / "report.html"
    assert "1 point not finite, from step 300" in words(page)
    assert "Failed" in words(page)
    assert charts(page)[0]["lines"][0]["y"] == [1, 2, 3]


def test_a_stored_comparison_gives_its_page_until_its_folders_change(tmp_path):
    sides = [write_folder(tmp_path / str(mean), {"a": [episodes(noisy(mean))]}) for mean in (100, 50)]
    write_json(tmp_path / "stored.json", compare_paths(*sides).to_json())
    assert "Worse a: return fell from 100 to 50" in words(
        write_report(tmp_path / "stored.json", tmp_path / "p")
    )
    (sides[0] / "runs/a/seed-0/result.json").unlink()
    with pytest.raises(UsageError, match="out of date"):
        write_report(tmp_path / "stored.json", tmp_path / "p")


@pytest.mark.parametrize("damaged", ["result.json", "episodes.jsonl", "timings.json"])
def test_a_damaged_file_fails_its_run_and_not_the_page(tmp_path, damaged):
    folder = write_folder(tmp_path, {"a": [episodes([1, 2])] * 2})
    (folder / "runs/a/seed-1" / damaged).write_text("{\n")
    assert "1 of 2 jobs failed" in words(write_report(folder))


def test_odd_values_in_episodes_are_shown_as_missing(tmp_path):
    odd = {"reward": "x", "length": [], "success": 7, "video": 3, "scores": [1, {"tick": 0}], "subtasks": "x"}
    folder = write_folder(tmp_path, {"a": [episodes([1, 2])]})
    with (folder / "runs/a/seed-0/episodes.jsonl").open("a") as file:
        file.write(json.dumps(odd) + "\n")
    assert "2 episodes of 3" in words(write_report(folder))


def test_a_missing_extra_is_one_line_with_the_install_command(tmp_path):
    folder = write_folder(tmp_path, {"a": [[]]})
    code = "import sys; sys.modules['jinja2'] = None; from rollwright.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "report", folder], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.strip().endswith("pip install '.[report]'")


@pytest.mark.slow
def test_a_hundred_long_runs_make_a_page_under_15_mb_with_their_spikes(tmp_path, monkeypatch):
    values = np.random.default_rng(0).normal(size=100_000)
    values[61_803] = 4321
    long = Series(np.arange(100_000) * 1000, values, np.zeros(100_000))
    tags = ["Rollout/Reward", "Rollout/Success Rate", "Rollout/Episode Length", *map(str, range(12))]
    read_run = curves.read_run

    def lengthened(path):  # writing 150 million real events would take minutes
        logged = read_run(path)
        logged.log.scalars.update(dict.fromkeys(tags, long))
        return logged

    monkeypatch.setattr(curves, "read_run", lengthened)
    scores = [{"tick": k, "score": -k / 7} for k in range(400)]
    played = episodes(noisy(5, 200), [True, False] * 100)
    played[1]["scores"] = scores
    own = timers({f"step/timer_number_{k}": 1.0 for k in range(60)} | {"step": 1.0}, calls=5)
    runs = {f"run-{k}": [{"played": played, "timers": own, "curves": {tags[0]: [0, 1]}}] for k in range(100)}
    page = write_report(write_folder(tmp_path, runs, dict.fromkeys(runs, TRAINED)))
    print(page.stat().st_size)
    assert page.stat().st_size < 15e6
    peaks = [max(chart["lines"][0]["high"]) for chart in charts(page) if "bounds" in chart]
    assert len(peaks) >= 300
    assert set(peaks) == {4321}


def test_a_few_runs_of_another_trainer_get_a_line_each(tmp_path):
    for run in ("lr-high", "lr-low"):
        write_log(tmp_path / run, {"rollout/ep_rew_mean": [1, len(run)]})
    (chart,) = charts(write_report(tmp_path, tmp_path / "page.html"))
    assert {line["name"]: line["y"] for line in chart["lines"]} == {"lr-high": [1, 7], "lr-low": [1, 6]}


def test_the_robots_pace_and_its_interruptions_are_shown(page):
    text = words(page)
    assert "The robot had 9 interruptions" in text
    assert "Control rate Longest gap Idle Clamped seed-0 30.0 Hz 0.25 s 12.5% -" in text
    assert f"fault: {MARKUP} 6 stopped 3" in text


def test_each_slot_has_its_score_over_all_seeds(page):
    assert "0 18 101 100% 10 1 18 101 83.3% 10" in words(page)


def test_of_many_slots_the_worst_are_shown_and_a_missing_score_is_no_zero(tmp_path):
    slots = [{"slot": k, "episodes": 1, "reward": 1000 - k if k else None} for k in range(1000)]
    text = words(write_report(write_folder(tmp_path, {"a": [{"played": episodes([1, 2]), "slots": slots}]})))
    assert "0 1 - - - 801 1 199 - -" in text
    assert "These are the worst 200" in text


@pytest.mark.parametrize(
    "odd", ["x", [1, None, {}], [{"slot": 0, "episodes": "x", "count": [], "cause": {}}]]
)
def test_odd_slots_and_interruptions_do_not_break_the_page(tmp_path, odd):
    seed = {"played": episodes([1, 2], slot=odd), "slots": odd, "interruptions": odd}
    folder = write_folder(tmp_path, {"a": [seed | {"metrics": {"idle_share": odd}}]})
    assert "2 episodes" in words(write_report(folder, baseline=folder))


def test_the_results_say_what_their_means_leave_out(tmp_path):
    cut = episodes([5, 7, None]) + episodes([None], [False], end_reason="fault")
    runs = {
        "dead": [episodes(noisy(20 if k == 3 else 500, seed=k)) for k in range(8)],
        "copied": [episodes(noisy(100, 10))] * 3,
        "robot": [cut],
    }
    text = words(write_report(write_folder(tmp_path, runs, {"dead": TRAINED})))
    assert "dead: 1 of 8 seeds failed, ending far below the rest: seed-3" in text
    assert "copied 10 episodes 100" in text
    assert "copied: seed-0, seed-1, seed-2 are copies" in text
    assert "robot: 1 of 4 episodes cut short from outside (1 fault)" in text


def test_the_results_say_that_a_hand_earned_part_of_the_return(tmp_path):
    helped = episodes([0, 0], [False, False]) + episodes([1], [False], assisted_success=True, human_steps=9)
    text = words(write_report(write_folder(tmp_path, {"robot": [helped]})))
    assert "robot: a hand helped in 1 of 3 episodes, which count as failures, with returns partly" in text


def test_the_mean_line_ends_with_the_first_seed_and_says_so(tmp_path):
    seeds = [
        {"curves": {"Rollout/Reward": [level] * n}} for level, n in ((500, 7), (500, 7), (20, 10), (0, 1))
    ]
    page = write_report(write_folder(tmp_path, {"a": seeds}, {"a": TRAINED}))
    assert charts(page)[0]["lines"][0]["y"] == [340] * 7 + [None] * 3
    assert "only in the band: seed-3 the mean ends at step 600" in words(page)


@pytest.mark.parametrize("swapped", [False, True])
def test_two_trainers_share_a_chart_and_are_scored_at_equal_steps(tmp_path, swapped):
    sides = [sb3(tmp_path / "logs"), ours(tmp_path / "out", steps=40_000)]
    baseline, candidate = sides[::-1] if swapped else sides
    page = write_report(candidate, tmp_path / "page.html", baseline)
    chart = charts(page)[0]
    assert chart["unit"] == "env steps"
    at_the_end = [line["y"][line["x"].index(20_000)] for line in chart["lines"]]
    assert at_the_end == pytest.approx([150.5] * 2, abs=0.5)
    assert words(page).count("3 seeds, training, at step 20,000 140.") == 2


def test_iterations_and_env_steps_get_a_chart_each(tmp_path):
    write_log(tmp_path / "logs", {"Train/mean_reward": [1, 2, 3]})
    page = write_report(ours(tmp_path / "out"), baseline=tmp_path / "logs")
    assert [(chart["unit"], len(chart["lines"])) for chart in charts(page)[:2]] == [
        ("iterations", 1),
        ("env steps", 1),
    ]


def test_a_run_that_corrects_a_frozen_policy_says_so(tmp_path):
    folder = write_folder(tmp_path, {"a": [{"correction": "a correction to the frozen flow policy"}]})
    assert "SAC learns a correction to the frozen flow policy" in words(write_report(folder))


def test_a_run_that_plays_anothers_checkpoint_has_no_learning_curve(tmp_path):
    runs = {
        "learn": [{"curves": {"Rollout/Reward": [1.0, 2.0]}}],
        "play": [{"curves": {"Evaluation/Reward": [2.0]}}],
    }
    specs = {"learn": TRAINED, "play": {"policy": {"type": "checkpoint", "run": "learn"}}}
    page = write_report(write_folder(tmp_path, runs, specs))
    assert {line["name"] for chart in charts(page) for line in chart["lines"]} == {"learn"}

import html

import pytest

from rollwright.compare.comparison import compare_paths
from rollwright.compare.display import as_text
from rollwright.report.page import write_report
from rollwright.results.experiment import read_experiment
from rollwright.results.trials import TrialFolder
from rollwright.trials import wording
from rollwright.trials.verdict import read_trials
from tests.compare.folders import episodes, write_folder
from tests.trials.stored import STOPPED, line, lines, void, write_trial

WINS, LOSSES = lines(*[3] * 7), lines(0, 2, 1, 0, 2, 2, 2)


def trial_of(path, runs, **keys):
    (trial,) = read_trials(write_trial(path, runs, **keys))
    return trial


def test_the_verdict_tells_the_lead_and_the_stages_at_which_each_fails(tmp_path):
    trial = trial_of(tmp_path, {"old": LOSSES, "new": WINS})
    assert wording.headline(trial) == "new is better in success rate after 7 blocks, at 95% confidence"
    success, score, stages = wording.findings(trial)
    assert success.startswith("success rate, new minus old: +100.0 points [+")
    assert score.startswith("score, new minus old: +57.1 points")
    assert score.endswith("it does not decide")
    assert stages == "old failed: 2 before any stage, 1 after grasped, 4 after lifted"
    assert list(wording.caveats(trial)) == []


@pytest.mark.parametrize(
    ("runs", "told"),
    [
        ({"old": LOSSES, "new": [void(0, "cable"), *WINS]}, "new had 1 void episode"),
        ({"old": [void(0, "cable"), *LOSSES], "new": WINS}, "old had 1 void episode"),
        ({"old": [line(0, 0, **STOPPED), *LOSSES[1:]], "new": WINS}, "old had 1 episode cut short"),
    ],
)
def test_a_win_that_voids_or_stops_could_have_made_is_doubted(tmp_path, runs, told):
    count, doubt = wording.caveats(trial_of(tmp_path, runs))
    assert count.startswith(told)
    assert "its lead over old would not be shown" in doubt


def test_a_tie_that_voids_could_have_made_is_doubted_and_corrections_are_counted(tmp_path):
    same = lines(*[3] * 80)
    redone = [*(void(block, "cable") for block in range(20)), *same]
    corrected = [line(0, 3, corrections=[{"success": False}]), *same[1:]]
    trial = trial_of(tmp_path, {"old": corrected, "new": redone})
    corrections, voids, *doubts = wording.caveats(trial)
    assert trial.verdict == "alike"
    assert (corrections, voids) == ("old had 1 corrected label", "new had 20 void episodes")
    assert "favoured new, that it is about as good as old would not be shown" in doubts[-1]


def test_a_drop_is_doubted_by_the_voids_of_the_run_that_won_it(tmp_path):
    early = [void(0, "cable"), *lines(*[3] * 12, *[0] * 40)]
    runs = {"weak": lines(*[0] * 12), "early": early, "late": lines(*[0] * 5, *[3] * 47)}
    trial = trial_of(tmp_path, runs)
    assert (trial.verdict, trial.leader) == ("winner", "late")
    assert any("favoured early, its lead over weak" in caveat for caveat in wording.caveats(trial))


def test_a_block_that_spans_a_night_counts_and_is_named_as_is_an_episode_that_never_ended(tmp_path):
    write_trial(tmp_path, {"old": LOSSES[:2], "new": WINS[:2]})
    folder = TrialFolder.of(tmp_path, 0)
    folder.turns.unlink()
    for block, run, hour in (
        (0, "old", 17),
        (0, "new", 17.1),
        (1, "new", 17.2),
        (1, "old", 17.3),
        (1, "old", 33),
    ):
        folder.append_turn({"block": block, "run": run, "real": True, "time": 3600.0 * hour})
    (trial,) = read_trials(tmp_path)
    assert trial.standings.blocks == 2
    assert list(wording.caveats(trial)) == [
        "a break of over an hour came within block 1",
        "old had 1 void episode",
    ]


def test_a_stop_and_a_hands_help_earn_no_score(tmp_path):
    cut = [line(0, 0, score=None, **STOPPED), line(1, 3, success=False, assisted_success=True)]
    trial = trial_of(tmp_path, {"old": cut, "new": WINS[:2]}, metric="score")
    assert trial.results("old", "score").tolist() == [0, 0]


def test_missing_labels_leave_the_difference_unknown(tmp_path):
    trial = trial_of(tmp_path, {"old": [one | {"success": None} for one in LOSSES], "new": WINS})
    assert (trial.verdict, trial.differences()[0].difference) == ("undecided", None)
    assert "old has no success rate in 7 episodes" in next(wording.caveats(trial))


def test_an_unfinished_blind_trial_is_read_by_nobody_until_it_is_unblinded(tmp_path):
    trial = trial_of(tmp_path, {"old": LOSSES[:3], "new": WINS[:3]}, status="interrupted", blind=True)
    assert [run.result for run in read_experiment(tmp_path).runs] == [None, None]
    assert [*wording.findings(trial), *wording.caveats(trial), *wording.remarks(trial)] == []
    comparison = compare_paths(tmp_path / "runs/old", tmp_path / "runs/new")
    assert (comparison.verdict, comparison.runs[0].quality.metrics) == ("inconclusive", {})
    TrialFolder.of(tmp_path, 0).unblind()
    assert read_trials(tmp_path)[0].standings.blocks == 3


def test_compare_gives_two_runs_of_a_trial_its_verdict_and_its_notes_as_text(tmp_path):
    write_trial(tmp_path, {"old": [line(0, 0, note="slipped\x1b[2J"), *LOSSES[1:]], "new": WINS})
    old, new = tmp_path / "runs/old", tmp_path / "runs/new"
    comparison = compare_paths(old, new)
    assert (comparison.verdict, compare_paths(new, old).verdict) == ("better", "worse")
    assert comparison.confidence == pytest.approx(0.95)
    assert "block 0, old: slipped" in as_text(comparison)
    assert "\x1b" not in as_text(comparison)


def test_compare_judges_the_score_of_runs_outside_a_trial(tmp_path):
    def folder(name, mean):
        played = [one | {"score": mean + one["index"] % 3 / 10} for one in episodes([1, 2] * 20, [0] * 40)]
        return write_folder(tmp_path / name, {"pick": [played]})

    comparison = compare_paths(folder("before", 0.6), folder("after", 0.3))
    score = comparison.runs[0].quality.metrics["score"]
    assert (comparison.verdict, score.margin, score.difference) == ("worse", 0.05, pytest.approx(-0.3))
    assert comparison.confidence == pytest.approx(0.99)


def test_the_report_of_two_runs_of_a_trial_has_its_blocks_and_its_notes_as_text(tmp_path):
    note = "<img src=x onerror=alert(1)>"
    write_trial(tmp_path, {"old": [line(0, 0, note=note), *LOSSES[1:]], "new": [void(3, note), *WINS]})
    page = write_report(tmp_path / "runs/new", tmp_path / "page.html", tmp_path / "runs/old").read_text()
    trial = page[page.index('<section id="trial">') :].split("</section>")[0]
    assert "new is better in success rate after 7 blocks" in trial
    assert "after lifted" in trial
    assert (trial.count('data-run="old"'), trial.count(html.escape(note)), page.count(note)) == (7, 2, 0)

import json
import shutil
from xml.etree import ElementTree

import pytest

from rollwright.cli.summary import print_summary
from rollwright.config.document import ConfigError, parse_document
from rollwright.experiment.outcome import Outcome
from rollwright.gate.experiment import gate_experiment
from rollwright.gate.spec import GateSpec
from rollwright.results.experiment import read_experiment, write_plan
from rollwright.results.folder import RunFolder
from rollwright.timing.summary import TimerStats
from tests.events.logs import T0, write_log


def experiment(path, gate=None, seeds=(1,), **changes):
    spec = {"gate": gate}
    write_plan(path, "test", {"ppo": (seeds, spec)})
    folder = RunFolder.of(path, "ppo", 1)
    metrics = {"reward": 480.0, "episode_length": 480.0, "success_rate": None, "steps_per_second": 9e3}
    result = {
        "status": "completed",
        "error": None,
        "name": "ppo",
        "seed": 1,
        "spec": spec,
        "metrics": metrics,
    }
    folder.write_result(result | {"duration_s": 12.0, "train_duration_s": 10.0, "trained": True} | changes)
    folder.write_timings({"step/policy_inference": TimerStats.from_seconds([0.002] * 3)})
    write_log(folder.path, {"Rollout/Reward": [20, 600, 700], "Policy/KL": [0.5, 0.25]})
    return folder


def reasons(path):
    return [reason for job in gate_experiment(path).jobs for reason in job.reasons]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("reward", 480),
        ("steps_per_second", 9000),
        ("duration", 12),
        ("training_time", 10),
        ("timing/step/policy_inference.max_ms", 2),
        ("timing/step/policy_inference.count", 3),
        ("Policy/KL", 0.25),
        ("reward:last2", 650),
    ],
)
def test_any_metric_timer_field_or_tag_takes_both_bounds(tmp_path, name, value):
    experiment(tmp_path, {"lower_thresholds": {name: value}, "upper_thresholds": {name: value}})
    assert reasons(tmp_path) == []
    experiment(tmp_path, {"lower_thresholds": {name: value + 1}, "upper_thresholds": {name: value - 1}})
    assert reasons(tmp_path) == [
        f"{name} below threshold: {value} < {value + 1}",
        f"{name} above threshold: {value} > {value - 1}",
    ]
    assert json.loads((tmp_path / "kpi.json").read_text())["ppo:seed-1"][name] == value
    assert name in ElementTree.parse(tmp_path / "junit.xml").find(".//failure").text


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("success_rate", "does not report success"),
        ("timing/step/policy_inferense.p99_ms", "did you mean 'step/policy_inference'"),
        ("Policy/KLD", "nearest are 'Policy/KL'"),
        ("Info/angle", "logs only env.info_keys"),
    ],
)
def test_a_bound_on_what_was_not_measured_fails(tmp_path, name, words):
    experiment(tmp_path, {"upper_thresholds": {name: 5}})
    (reason,) = reasons(tmp_path)
    assert "was not measured (its bound is <= 5)" in reason and words in reason


def test_a_missing_evaluation_reward_is_not_replaced_by_the_training_curve(tmp_path):
    experiment(tmp_path, {"lower_thresholds": {"reward": 0}}, metrics={"reward": None})
    assert "reward was not measured" in reasons(tmp_path)[0]


def test_a_damaged_timings_file_fails_its_own_run(tmp_path):
    experiment(tmp_path, {"upper_thresholds": {"timing/step.p99_ms": 5}}).timings.write_text("{")
    assert "timings.json is damaged" in reasons(tmp_path)[0]


def test_a_run_without_bounds_passes_when_it_completes_but_not_under_the_gate_command(gate, tmp_path):
    experiment(tmp_path / "out")
    assert gate_experiment(tmp_path / "out").passed
    call = gate("out")
    assert call.code == 1 and "no threshold applied" in call.job["msg"]


def test_a_failed_or_missing_run_did_not_finish(tmp_path):
    experiment(tmp_path, seeds=(1, 2), status="timed_out", error="over 5 s")
    assert not gate_experiment(tmp_path).passed
    kpi = json.loads((tmp_path / "kpi.json").read_text())
    assert kpi["ppo:seed-1"]["msg"] == "error: training did not finish! the run timed out: over 5 s"
    assert kpi["ppo:seed-2"]["msg"] == "error: training did not finish!"
    assert kpi["overall"]["failures_did_not_finish"] == {"ppo": 2}


@pytest.mark.parametrize(("successes", "lines", "passed"), [(50, 50, True), (42, 50, False), (50, 40, False)])
def test_a_bound_with_confidence_is_judged_on_all_the_episodes(tmp_path, successes, lines, passed):
    bound = {"success_rate": {"value": 0.8, "confidence": 0.95}}
    folder = experiment(tmp_path, {"lower_thresholds": bound}, episodes=50)
    for index in range(lines):
        folder.append_episode({"index": index, "success": index < successes})
    assert gate_experiment(tmp_path).passed == passed


def test_a_bound_with_confidence_leaves_the_measured_rate_in_the_kpis(tmp_path):
    lower, upper = ({"success_rate": {"value": value, "confidence": 0.95}} for value in (0.8, 0.99))
    gate = {"lower_thresholds": lower, "upper_thresholds": upper}
    folder = experiment(tmp_path, gate, episodes=40, metrics={"success_rate": 1.0})
    for index in range(40):
        folder.append_episode({"index": index, "success": True})
    gate_experiment(tmp_path)
    kpi = json.loads((tmp_path / "kpi.json").read_text())["ppo:seed-1"]
    assert (kpi["success_rate"], kpi["success_rate_upper"]) == (1, 1)
    assert (kpi["success_rate_shown"], kpi["success_rate_upper_shown"]) == (round(0.05 ** (1 / 40), 4), 1)


def test_a_return_that_a_failed_score_took_away_says_so(tmp_path, capsys):
    metrics = {"reward": None, "scores_failed": 2}
    experiment(tmp_path, {"lower_thresholds": {"reward": 0}}, episodes=3, metrics=metrics)
    assert "2 of the scores failed" in reasons(tmp_path)[0]
    print_summary(Outcome("night", tmp_path, read_experiment(tmp_path).runs))
    assert "ppo:seed-1: 2 of the scores failed" in capsys.readouterr().out


def test_the_best_eight_of_a_short_curve_are_said_to_be_all_of_it(tmp_path):
    experiment(tmp_path, {"lower_thresholds": {"reward:best8": 475}})
    check = gate_experiment(tmp_path).jobs[0].checks[0]
    assert (check.value, check.how[:20]) == (440, "mean of all 3 points")


@pytest.mark.parametrize("part", ["out", "out/runs", "out/runs/ppo", "out/runs/ppo/seed-1", "copy"])
def test_the_command_judges_any_part_of_an_output_folder_by_its_evaluation(gate, tmp_path, part):
    folder = experiment(tmp_path / "out", {"lower_thresholds": {"reward": 475}})
    shutil.copytree(folder.path, tmp_path / "copy")
    call = gate(part)
    assert (call.code, call.kpi["ppo:seed-1"]["reward"]) == (0, 480)
    assert gate(part, "--min", "reward=500").job["msg"] == "reward below threshold: 480 < 500"
    assert gate(part, "--since", T0 + 99).code == 1
    assert not (tmp_path / "out/kpi.json").exists()


def test_the_command_misses_no_planned_run_in_a_folder_of_experiments(gate, tmp_path):
    experiment(tmp_path / "results/a", seeds=(1, 2))
    experiment(tmp_path / "results/b")
    kpi = gate("results", "--min", "reward=1").kpi
    outcomes = {name: job["success"] for name, job in kpi.items() if name != "overall"}
    assert outcomes == {"a/ppo:seed-1": True, "a/ppo:seed-2": False, "b/ppo:seed-1": True}


def test_the_command_fails_our_run_on_a_damaged_event_file(gate, tmp_path):
    (events,) = experiment(tmp_path / "out").path.glob("*tfevents*")
    events.write_bytes(b"?" + events.read_bytes())
    assert "is damaged at offset 0" in gate("out", "--min", "reward=1").job["msg"]


def test_thresholds_suggested_from_our_runs_apply_to_them(gate, tmp_path):
    experiment(tmp_path / "out")
    job = gate("out", config=gate("out", "--suggest").out).job
    assert (job["success"], job["reward_threshold"], job["duration_threshold"]) == (True, 432, 18)


@pytest.mark.parametrize(
    ("bound", "words"),
    [
        ("rewrd: 1", "did you mean 'reward'"),
        ("timing/step.p98_ms: 1", "did you mean 'p99_ms'"),
        ("reward: high", "finite number"),
        ("reward: {value: 1, confidence: 95}", "confidence"),
    ],
)
def test_a_wrong_bound_is_refused_with_its_line_before_anything_runs(bound, words):
    with pytest.raises(ConfigError, match=f"file:3.*{words}"):
        parse_document(f"lower_thresholds:\n  duration: 1\n  {bound}", "file").validate(GateSpec)


def test_the_command_fails_our_run_on_a_loss_that_ends_nan(gate, tmp_path):
    folder = experiment(tmp_path / "out")
    write_log(folder.path, {"Losses/Value": [1, float("nan")]}, suffix="learner")
    assert "Losses/Value ends NaN" in gate("out", "--min", "reward=1").job["msg"]


def with_episodes(path, gate, lines, **changes):
    folder = experiment(path, gate, episodes=len(lines), **changes)
    for index, line in enumerate(lines):
        folder.append_episode({"index": index, **line})


@pytest.mark.parametrize("own_gate", [None, {"lower_thresholds": {"reward": 1}}])
@pytest.mark.parametrize("key", ["pop2", "PPO", "ppo:sed-1", "ppo_"])
def test_a_misspelt_key_does_not_pass_our_run_under_strict(gate, tmp_path, own_gate, key):
    experiment(tmp_path / "out", own_gate)
    config = f"m: {{'{key}': {{lower_thresholds: {{reward: 9999}}}}}}"
    options = ("--max", "duration=99", "--strict", *(("--expect", "ppo") if key == "pop2" else ()))
    call = gate("out", *options, config=config)
    assert call.code == 1 and "thresholds file matches" in call.job["msg"]
    assert gate("out", *options, config="m: {ppo: {}, 'ppo:seed-2': {}, walk: {}}").code == 0


def test_our_run_without_a_threshold_says_so_and_warns_if_it_is_expected(gate, tmp_path):
    experiment(tmp_path / "all/a")
    experiment(tmp_path / "all/b")
    config = "m: {a/ppo: {lower_thresholds: {reward: 1}}}"
    call = gate("all", "--strict", config=config)
    assert call.code == 0 and "no threshold applies to this run" in call.out
    assert gate("all", "--expect", "b/ppo", "--strict", config=config).code == 1
    assert (
        gate("all", config="m: {ppo: {lower_thresholds: {reward: 9999}}}").kpi["b/ppo:seed-1"][
            "reward_threshold"
        ]
        == 9999
    )


def test_a_range_works_in_the_runs_gate_and_in_a_thresholds_file(gate, tmp_path):
    bound = {"value": 400, "confidence": 0.95}
    lines = [{"reward": 500}] * 57 + [{"reward": 100}] * 3
    with_episodes(tmp_path / "out", {"lower_thresholds": {"reward": bound}}, lines)
    assert "lumpy" in gate_experiment(tmp_path / "out").jobs[0].warnings[0]
    assert gate("out", "--strict").code == 1
    ranged = {"lower_thresholds": {"reward": bound | {"range": [0, 500]}}}
    job = gate("out", "--strict", config=json.dumps({"m": {"ppo": ranged}})).job
    assert job["success"] and 400 < job["reward_shown"] < 480
    with_episodes(tmp_path / "ranged", ranged, lines)
    assert gate("ranged", "--strict").job["reward_shown"] == job["reward_shown"]


def test_the_slots_of_the_result_decide_when_a_stopped_run_is_looked_at(tmp_path):
    gate = {"lower_thresholds": {"success_rate": {"value": 0.7, "confidence": 0.95}}, "stop_early": True}
    lines = [{"success": slot < 20, "slot": slot} for slot in range(40)]
    with_episodes(tmp_path, gate, lines, slots=[{"slot": slot} for slot in range(40)])
    assert "20 successes in 40 episodes" in reasons(tmp_path)[0]


@pytest.mark.parametrize("status", ["completed", "failed"])
def test_a_robots_interruptions_are_kept_and_are_a_warning(gate, tmp_path, status):
    stops = [{"cause": "fault", "text": "servo 3 overheated", "count": 2}]
    metrics = {"control_rate_hz": 29.5, "longest_gap_s": 0.2, "idle_share": 0.1}
    experiment(tmp_path / "out", status=status, interruptions=stops, metrics=metrics)
    job = gate("out", "--min", "control_rate_hz=29", "--max", "longest_gap_s=0.5").job
    assert (job["interruptions"], job["success"]) == (stops, status == "completed")
    assert job["warnings"] == ["interrupted 2 times by fault: servo 3 overheated"]
    assert status == "failed" or metrics.items() <= job.items()
    assert (
        gate("out", "--max", "idle_share=0.05").code
        == gate("out", "--max", "idle_share=1", "--strict").code
        == 1
    )


@pytest.mark.parametrize("bound", [0, {"value": 0, "confidence": 0.95}])
def test_a_bound_on_reward_names_what_cut_an_episode_short(tmp_path, bound):
    lines = [{"reward": 1, "end_reason": "terminated"}, {"reward": None, "end_reason": "fault"}]
    with_episodes(tmp_path, {"lower_thresholds": {"reward": bound}}, lines, metrics={"reward": None})
    assert "1 ended by fault" in reasons(tmp_path)[0]


@pytest.mark.parametrize("bound", [0, {"value": 0, "confidence": 0.95}])
def test_a_robot_that_gives_no_reward_is_not_said_to_be_cut_short(tmp_path, bound):
    lines = [{"reward": None, "end_reason": "time_limit"}, {"reward": None, "end_reason": "success"}]
    with_episodes(tmp_path, {"lower_thresholds": {"reward": bound}}, lines, metrics={"reward": None})
    assert "missing" in reasons(tmp_path)[0] and "ended by" not in reasons(tmp_path)[0]


def test_every_element_of_the_junit_file_has_a_time(tmp_path):
    experiment(tmp_path, seeds=(1, 2))
    gate_experiment(tmp_path)
    elements = [e for e in ElementTree.parse(tmp_path / "junit.xml").iter() if e.tag.startswith("test")]
    assert [float(element.get("time")) for element in elements] == [12, 12, 12, 0]


def in_copies(path, outcomes, envs, stop_early=False, lost=(), **changes):
    """Each of the envs played `outcomes`."""
    bounds = {"lower_thresholds": {"success_rate": {"value": 0.9, "confidence": 0.95}}}
    indices = [k for k in range(len(outcomes) * envs) if k not in lost]
    stored = {"episodes": len(indices), "copied_episodes": [k for k in indices if k % envs]}
    folder = experiment(path, bounds | {"stop_early": stop_early}, **stored | changes)
    for k in indices:
        folder.append_episode({"index": k, "reward": 1.0, "success": outcomes[k // envs]})
    return gate_experiment(path).jobs[0].checks[0]


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("slots", [False, True])
@pytest.mark.parametrize(("wins", "passed"), [(4, False), (61, True)])
def test_envs_that_are_copies_show_what_one_of_them_does(tmp_path, stop_early, slots, wins, passed):
    named = [{"slot": k} for k in range(16)] if slots else []
    alone = in_copies(tmp_path / "a", [True] * wins, 1, stop_early)
    copies = in_copies(tmp_path / "b", [True] * wins, 16, stop_early, slots=named)
    assert (copies.passed, copies.value) == (passed, alone.value)
    if not stop_early:
        assert copies.value == pytest.approx(0.05 ** (1 / wins))


def test_among_copies_a_gap_still_ends_the_sample_and_a_lost_line_still_fails(tmp_path):
    check = in_copies(tmp_path / "a", [True] * 61, 2, stop_early=True, lost=[10])
    assert "5 successes in the first 5 episodes (without 61 that are copies)" in check.failure
    assert "holds 122 of 123" in in_copies(tmp_path / "b", [True] * 61, 2, episodes=123).failure


@pytest.mark.parametrize(
    ("rate", "intended", "slow"), [(26.9, 30, True), (27, 30, False), (5, None, False), (None, 30, False)]
)
def test_a_slow_rig_is_a_warning_that_fails_strict(gate, tmp_path, rate, intended, slow):
    experiment(tmp_path / "out", metrics={"reward": 1.0, "control_rate_hz": rate}, control_hz=intended)
    job = gate("out", "--min", "reward=1").job
    assert (job["success"], "26.9 Hz in place of 30" in str(job.get("warnings"))) == (True, slow)
    assert gate("out", "--min", "reward=1", "--strict").code == slow


def test_what_the_run_warned_of_is_in_the_kpis_and_fails_nothing(gate, tmp_path):
    experiment(tmp_path / "out", warnings=["the camera never changed"])
    job = gate("out", "--min", "reward=1", "--strict").job
    assert (job["success"], job["run_warnings"]) == (True, ["the camera never changed"])


def test_a_stop_is_told_in_plain_words(gate, tmp_path):
    stops = [{"cause": "stopped", "text": "", "count": 1}]
    experiment(tmp_path / "out", interruptions=stops, metrics={"control_rate_hz": 29.5})
    assert gate("out", "--min", "control_rate_hz=29").job["warnings"] == ["interrupted 1 time by a stop"]

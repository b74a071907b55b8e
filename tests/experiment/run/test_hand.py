"""What a hand does to a run: its lines, metrics, training, summary, gate and comparison."""

import numpy as np
import pytest

from tests.experiment.workspace import Workspace
from tests.hands import Scripted, teleop, track
from tests.policies.playing import ROOT
from tests.tasks import by_index, run, spied

PLAN = {"type": "callable", "target": "tests.hands:plan"}
TRAIN = {"steps": 40, "rollout_steps": 20, "batch_size": 4, "epochs": 1}


def test_a_policy_that_needed_a_hand_has_not_succeeded(tmp_path):
    spec = {"env": track(teleop=teleop(ticks=[2, 3], only=2)), "policy": PLAN, "evaluate": {"episodes": 4}}
    tally, folder = run(tmp_path, spec)
    lines = [(e["human_steps"], e["success"], e.get("assisted_success", "-")) for e in by_index(folder)]
    assert lines == [(0, True, "-"), (2, False, True), (0, True, "-"), (0, True, "-")]
    names = ("success_rate", "assisted_success_rate", "assisted_episodes", "human_steps")
    assert [tally.metrics[name] for name in names] == [0.75, 1, 1, 2]


@pytest.mark.parametrize(("least", "done"), [(0, True), (1000, False)])
def test_the_runs_own_rule_says_how_an_assisted_episode_ended(tmp_path, least, done):
    spec = {"env": track(teleop=teleop(ticks=[2])), "policy": PLAN, "evaluate": {"episodes": 1}}
    (line,) = by_index(run(tmp_path, spec | {"success": {"min_reward": least}})[1])
    assert (line["success"], line["assisted_success"]) == (False, done)


def test_an_operators_success_is_the_tasks(tmp_path):
    spec = {
        "env": track(teleop=teleop(), chunk=4),
        "policy": {"type": "operator"},
        "evaluate": {"episodes": 2},
    }
    tally, folder = run(tmp_path, spec)
    assert [(e["human_steps"], e["success"], e["reward"]) for e in by_index(folder)] == [(10, True, -10)] * 2
    assert tally.metrics["human_steps"] == 20 and "assisted_episodes" not in tally.metrics


def training(**keys):
    seen = {"observation": [{"type": "select", "keys": ["state"]}]}
    return {"env": track(**keys), "train": TRAIN, "connectors": seen}


def test_a_training_counts_the_hands_steps_and_is_evaluated_without_it(tmp_path):
    spec = training(teleop=teleop(ticks=[2, 3, 7])) | {"evaluate": {"episodes": 2}}
    tally, folder = run(tmp_path, spec)
    assert len(Scripted.made[-1].reads) == 40
    assert (tally.metrics["human_steps"], tally.metrics["success_rate"]) == (12, 1)
    assert [episode["human_steps"] for episode in by_index(folder)] == [0, 0]
    resumed, _ = run(tmp_path, spec, resume=True)
    assert resumed.metrics["human_steps"] == 12


@pytest.mark.parametrize(("chunk", "valid"), [(None, [1, 1, 1, 1, 1, 0, 1, 1, 1, 0]), (2, [1, 1, 0, 1, 0])])
def test_ppo_learns_nothing_from_a_hands_step_and_none_of_its_reward(tmp_path, chunk, valid):
    """The hand's action is its reward, and is not observed. So only credit could tell the runs apart."""

    def learned(target):
        spec = training(chunk=chunk, teleop=teleop(ticks=[5, 9], target=[target]))
        spec["env"]["target"] = "tests.hands:Blind"
        return spied(tmp_path / str(target), spec)

    for poor, rich in zip(learned(-50), learned(50), strict=True):
        mask = np.asarray(poor["valid"])
        assert mask[: len(valid), 0].tolist() == valid
        for name in ("advantage", "return"):
            assert np.isfinite(poor[name][mask]).all()
            np.testing.assert_array_equal(poor[name][mask], rich[name][mask])


@pytest.mark.slow
def test_a_gate_takes_a_trainings_evaluation_but_not_the_curve_that_a_hand_raised(tmp_path):
    here = Workspace(tmp_path)
    here.environment["PYTHONPATH"] = str(ROOT)
    bounds = dict.fromkeys(["reward", "Evaluation/Reward", "reward:max", "Rollout/Reward"], -1000)
    spec = training(teleop=teleop(ticks=[2])) | {"evaluate": {"episodes": 1}}
    said = here.write(spec, a={"gate": {"lower_thresholds": bounds}}).run().stdout.splitlines()
    refused = [line for line in said if "a hand acted in 4 steps of training, so" in line]
    assert [name for name in bounds if any(f"{name} " in line for line in refused)] == list(bounds)[2:]


@pytest.mark.slow
def test_the_summary_the_gate_and_a_comparison_tell_of_the_hand(tmp_path):
    here = Workspace(tmp_path)
    here.environment["PYTHONPATH"] = str(ROOT)
    gate = {
        "lower_thresholds": {"reward": 0, "assisted_success_rate": 1},
        "upper_thresholds": {"assisted_episodes": 1, "human_steps": 2},
    }
    shared = {"env": track(), "policy": PLAN, "evaluate": {"episodes": 4}, "gate": gate}
    assert here.write(shared, a={}).run("--out", "alone").returncode == 0
    done = here.write(shared, a={"env": {"teleop": teleop(ticks=[2, 3], only=2)}}).run("--out", "helped")
    assert done.returncode == 1
    assert (
        "a hand acted in 2 of 40 steps; it helped in 1 of 4 episodes, which count as failures "
        "(success with its help: 100.0%)"
    ) in done.stdout
    assert "a hand helped in 1 of the episodes" in (tmp_path / "helped/kpi.json").read_text()
    assert [line for line in done.stdout.splitlines() if "assisted_" in line or "human_steps" in line] == []
    compared = here.call("compare", "alone", "helped").stdout
    assert "in the candidate it helped in 1 of 4 episodes" in " ".join(compared.split())

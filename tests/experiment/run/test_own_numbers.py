"""`env.info_keys`, and the step count for a curriculum."""

import math

import pytest

from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.experiment.executors.interface import Stop
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.listener import Listener
from rollwright.experiment.run.checks import check_run
from rollwright.experiment.runner import Options, run_experiment
from rollwright.policies.saved import Checkpoint
from rollwright.rollout.info_means import info_metrics
from tests.experiment.run.shaped import PPO, SHAPED, Shaped
from tests.experiment.run.test_periodic import curve, fresh_envs, plan_of  # noqa: F401
from tests.experiment.test_check import Heard
from tests.simulator import Ticker
from tests.tasks import run

KEYS = ["tick", "second", "parts/bonus", "level"]
VECTOR = "tests.experiment.run.shaped:vector"
ENVS = {
    "local": {**SHAPED, "num_envs": 2},
    "chunks": {**SHAPED, "num_envs": 2, "chunk": 2},
    "workers": {**SHAPED, "num_envs": 2, "chunk": 2, "workers": 1},
    "same step": {"target": VECTOR, "kwargs": {"mode": "SameStep"}},
    "async": {"target": VECTOR, "kwargs": {"mode": "Disabled", "asynchronous": True}},
}


class Levelled(Ticker):
    def set_training_steps(self, steps):
        self.level = steps

    def step(self, action):
        *result, extras = super().step(action)
        return *result, {**extras, "level": result[1] * 0 + self.level}


@pytest.mark.parametrize("kind", ENVS)
def test_each_key_is_a_mean_over_the_ticks_that_have_it_and_a_curriculum_knows_the_step(kind, tmp_path):
    env = {**ENVS[kind], "info_keys": KEYS}
    train = PPO | {"steps": 120, "rollout_steps": 20 // env.get("chunk", 1)}
    tally, folder = run(tmp_path, {"env": env, "train": train, "evaluate": {"episodes": 3}})
    assert curve(folder, "Info/level") == {40: 0, 80: 40, 120: 80}
    for key, mean in zip(KEYS, (2.5, 1, 0, 120), strict=True):
        assert tally.metrics[f"Info/{key}"] == mean
        assert curve(folder, f"Evaluation/Info/{key}") == {120: mean}
        assert key == "level" or set(curve(folder, f"Info/{key}").values()) == {mean}


def test_a_simulator_on_a_device_has_both(tmp_path):
    env = {"target": f"{__name__}:Levelled", "info_keys": ["level"]}
    tally, folder = run(
        tmp_path, {"env": env, "train": PPO | {"rollout_steps": 10}, "evaluate": {"episodes": 5}}
    )
    levels = curve(folder, "Info/level")
    assert list(levels.values()) == [0, *list(levels)[:-1]] and len(levels) > 1
    assert tally.metrics["Info/level"] == 200


def test_a_resume_tells_the_step_before_the_first_reset_and_keeps_the_evaluations_sums(tmp_path):
    def interrupt(env):
        if env.total in (50, 170):  # in training, and then in the evaluation's third episode
            interrupt.calls += 1
            if (interrupt.calls, env.total) in ((1, 50), (3, 170)):
                raise KeyboardInterrupt

    spec = {"env": {**SHAPED, "info_keys": KEYS}, "train": PPO, "evaluate": {"episodes": 4}}
    interrupt.calls, Shaped.on_step = 0, interrupt
    for resume in (False, True):
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, spec, resume=resume)
    tally, folder = run(tmp_path, spec, resume=True)
    assert curve(folder, "Info/level") == {step + 20: step for step in range(0, 200, 20)}
    assert (Shaped.made[-1].total, tally.metrics["Info/level"], tally.metrics["Info/tick"]) == (8, 200, 2.5)


def test_a_gate_bounds_a_key_and_fails_on_one_that_no_step_had(tmp_path):
    shared = {
        "env": {**SHAPED, "info_keys": ["tick", "secnod"]},
        "policy": {"type": "random"},
        "evaluate": {},
    }
    bounds = {"met": {"Info/tick": 2.5}, "missed": {"Info/tick": 2.6}, "absent": {"Info/secnod": 0}}
    runs = {name: {"gate": {"lower_thresholds": bound}} for name, bound in bounds.items()}
    options = Options(tmp_path / "out", in_process=True, report=False)
    outcome = run_experiment(plan_of(tmp_path, shared=shared, runs=runs), options, Listener(), Stop())
    assert set(outcome.failures) == {"missed:seed-0", "absent:seed-0"}
    assert "no step's info had 'secnod'; did you mean 'second'?" in outcome.runs[0].result["warnings"][0]
    assert read_scalars(outcome.runs[0].folder.path)["Info/tick"].values.tolist() == [2.5]


@pytest.mark.parametrize("name", ["Info/tick", "Info/tick:last5", "Evaluation/Info/tick:mean_over_seeds"])
def test_check_refuses_a_bound_on_a_key_that_is_not_listed(name):
    def check(**keys):
        spec = {"env": SHAPED, "train": PPO, "gate": {"upper_thresholds": {name: 9}}, **keys}
        return check_run(RunConfig(experiment="e", name="a", seed=0, spec=spec, source_dir="."))

    assert check(env={**SHAPED, "info_keys": ["tick"]})
    assert check(evaluate={"env": {"info_keys": ["tick"]}})
    with pytest.raises(UsageError, match=r"only if env\.info_keys lists 'tick'; did you mean 'ticks'"):
        check(env={**SHAPED, "info_keys": ["ticks"]})


def test_run_warns_of_such_a_bound_before_it_starts(tmp_path):
    gate = {"lower_thresholds": {"Info/tick": 0}}
    plan = plan_of(tmp_path, runs={"a": {"env": SHAPED, "train": PPO, "gate": gate}})
    run_experiment(plan, Options(tmp_path / "out", in_process=True, report=False), heard := Heard(), Stop())
    assert heard.messages[0].startswith("warning: the gate will fail: Info/tick is logged only if")


@pytest.mark.parametrize(("steps", "warns"), [(3, False), (4, True)])
def test_a_key_is_missed_only_once_an_episode_has_ended(steps, warns, tmp_path, caplog):
    train = {"steps": steps, "rollout_steps": steps}
    run(tmp_path, {"env": {**SHAPED, "info_keys": ["final_distance"]}, "train": train})
    assert ("no step's info had 'final_distance'" in caplog.text) == warns


@pytest.mark.parametrize("key", ["name", "parts"])
def test_what_is_no_number_is_refused_by_name(key, tmp_path):
    with pytest.raises(UsageError, match=f"info\\['{key}'\\] is .*only one number"):
        run(tmp_path, {"env": {**SHAPED, "info_keys": [key]}, "train": PPO})


def test_episodes_count_by_their_steps_and_a_nan_leaves_the_mean_unknown():
    lines = [{"info": {"a": {"mean": mean, "steps": steps}}} for mean, steps in ((1, 1), (5, 3), (None, 1))]
    assert info_metrics([*lines[:2], {"info": {}}], ["a"]) == {"Info/a": 4}
    assert info_metrics(lines, ["a"]) == {"Info/a": None}


def test_ppo_reports_its_deviation_and_how_much_its_critic_explains(tmp_path):
    train = PPO | {"steps": 600, "rollout_steps": 100, "gamma": 0, "epochs": 10}
    env = {"target": "tests.tasks:Counter", "num_envs": 1}  # the reward follows from the observation
    _, folder = run(tmp_path, {"env": env, "policy": {"initial_std": 0.5}, "train": train})
    explained = list(curve(folder, "Policy/Explained Variance").values())
    assert explained[0] < 0.7 and 0.9 < explained[-1] <= 1
    deviation = math.exp(Checkpoint.read(folder.checkpoint).state["network.log_std"].item())
    assert curve(folder, "Policy/Deviation")[600] == pytest.approx(deviation)

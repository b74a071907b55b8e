import json

import pytest

from rollwright.errors import UsageError
from rollwright.experiment.file.plan import read_experiment_file
from rollwright.experiment.output.folder import record_plan
from rollwright.results.experiment import read_experiment
from rollwright.results.suites import find_suites

SHARED = {"env": {"id": "A"}, "train": {"steps": 10}}


@pytest.fixture
def planned(tmp_path):
    def plan(shared=None, **runs):
        (tmp_path / "e.yaml").write_text(json.dumps({"shared": SHARED | (shared or {}), "runs": runs}))
        record_plan(tmp_path, read_experiment_file(tmp_path / "e.yaml"))
        return read_experiment(tmp_path).runs

    return plan


def layout(runs):
    suites = find_suites({run.name: run.point for run in runs if run.point})
    return [(suite.tasks, [setting.name for setting in suite.settings]) for suite in suites]


def test_a_grid_has_a_row_for_each_env_and_a_column_for_each_other_value_in_the_files_order(planned):
    runs = planned(ppo={"sweep": {"env.id": ["B", "A"], "train.gamma": [0.99, 0.9]}})
    assert layout(runs) == [(["B", "A"], ["ppo-gamma=0.99", "ppo-gamma=0.9"])]
    assert runs[0].swept == {"env.id": "A", "train.gamma": 0.9}


def test_a_key_that_goes_with_its_task_is_no_setting(planned):
    points = [{"task": name, "env.kwargs.name": name, "train.steps": n} for name, n in (("a", 5), ("b", 7))]
    assert layout(planned({"sweep": points}, old={}, new={})) == [(["a", "b"], ["old", "new"])]


def test_tasks_that_differ_in_a_number_or_as_whole_envs_are_named_by_that(planned):
    envs = [{"id": "A", "kwargs": {"g": 5}}, {"id": "A", "kwargs": {"g": "5"}}]
    runs = planned(a={"sweep": {"env.kwargs.g": [5, 10]}}, b={"sweep": {"env": envs}})
    assert layout(runs) == [(["g=5", "g=10"], ["a"]), (["env.kwargs.g=5", 'env.kwargs.g="5"'], ["b"])]


def test_a_sweep_over_settings_alone_is_no_suite_and_has_no_mean_over_tasks(planned):
    sweep = {"train.gamma": [0.9, 0.99]}
    assert layout(planned(ppo={"sweep": sweep})) == []
    with pytest.raises(UsageError, match=r"e.yaml:1: .*ppo needs a sweep over tasks"):
        planned(ppo={"sweep": sweep, "gate": {"lower_thresholds": {"reward:mean_over_tasks": 1}}})


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("reward:mean", "mean_over_seeds or mean_over_tasks"),
        ("rewrad:mean_over_seeds", "did you mean 'reward'"),
        ("reward:mean_over_seeds:mean_over_tasks", "give one mean"),
        ("timing/step:mean_over_seeds", "must end in a field"),
    ],
)
def test_a_mean_that_is_misspelt_is_refused_with_the_file(planned, name, hint):
    with pytest.raises(UsageError, match=hint):
        planned(ppo={"gate": {"lower_thresholds": {name: 1}}})

import json

import pytest

from rollwright.errors import UsageError
from rollwright.experiment.executors.interface import Stop
from rollwright.experiment.file.plan import read_experiment_file
from rollwright.experiment.listener import Listener
from rollwright.experiment.runner import Options, run_experiment

SHARED = {"env": {"remote": "127.0.0.1:1"}, "policy": {"type": "random"}, "evaluate": {}, "task": "lift"}
CONFIDENT = {"lower_thresholds": {"success_rate": {"value": 0.8, "confidence": 0.95}}}


def plan_of(folder, second=(), **trials):
    keys = {"shared": SHARED, "runs": {"a": {}, "b": dict(second)}, "trials": {"runs": ["a", "b"], **trials}}
    (folder / "duel.yaml").write_text(json.dumps(keys, indent=1))
    return read_experiment_file(folder / "duel.yaml")


@pytest.mark.parametrize(
    ("second", "trials", "said"),
    [
        ({}, {"runs": ["a", "bb"]}, "there is no run 'bb'"),
        ({}, {"runs": ["a"]}, "a trial takes 2 to 16 runs"),
        ({}, {"runs": ["a", "a"]}, "listed twice"),
        ({"seeds": [1]}, {}, "its seeds must be the same as that of a"),
        ({"env": {"kwargs": {"episode_duration_s": 9}}}, {}, "its env.kwargs must be the same"),
        ({"success": {"min_reward": 0}}, {}, "its success must be the same"),
        ({"policy": {"type": "operator"}}, {}, "can't take turns"),
        ({"gate": CONFIDENT}, {}, "set gate.stop_early: true"),
        ({"env": {"chunk": 8}}, {"blind": True}, "the robot's console would show its chunk"),
        ({"task": "raise"}, {"blind": True}, "the robot's console would show its task"),
    ],
)
def test_runs_that_cannot_be_compared_fairly_are_refused(tmp_path, second, trials, said):
    with pytest.raises(UsageError, match=said):
        plan_of(tmp_path, second, **trials)


def test_an_open_trial_may_vary_the_chunk_and_the_task_and_a_sweep_stands_for_its_runs(tmp_path):
    second = {"sweep": {"env.chunk": [4, 8]}, "env": {"kwargs": {"prefetch": True}}, "task": "raise"}
    plan = plan_of(tmp_path, second)
    assert plan.trials.runs == list(plan.runs)
    assert len(plan.runs) == 3


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"jobs": 2}, "leave out --jobs"),
        ({"ray": "auto"}, "leave out --ray"),
        ({"only": ["a"]}, "add --only b:0"),
    ],
)
def test_flags_that_would_take_a_trial_apart_are_refused_before_anything_is_written(tmp_path, flags, said):
    with pytest.raises(UsageError, match=said):
        run_experiment(plan_of(tmp_path), Options(tmp_path / "out", **flags), Listener(), Stop())
    assert not (tmp_path / "out").exists()

"""Mistakes that a newcomer makes are found by `check`, by name."""

import numpy as np
import pytest

from rollwright.errors import UsageError
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.checks import check_run
from tests.policies.adapters.openpi_server import serving
from tests.tasks import Counter, run

COUNTER = {"target": "tests.tasks:Counter"}
ARM = {"target": f"{__name__}:Arm"}
WRONG = {"long": np.zeros(3), "scalar": 0.0, "nothing": None, "with a state": (np.zeros(1), None)}


class Arm(Counter):
    hardware = True

    def reset(self, *, seed=None, options=None):
        raise AssertionError("moved")


class OldGym(Counter):
    def reset(self):
        return np.zeros(2)


class Sparse(Counter):
    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        return observation, float(terminated or truncated), terminated, truncated, info


def act(observation, kind=None):
    return WRONG.get(kind, [0.5])


def check(env, policy):
    spec = {"env": env, "policy": policy, "evaluate": {}}
    return check_run(RunConfig(experiment="test", name="run", seed=0, spec=spec, source_dir="."))


@pytest.mark.parametrize("env", [COUNTER, ARM], ids=["simulator", "hardware"])
@pytest.mark.parametrize("kind", WRONG)
def test_a_callable_is_tried_once_and_nothing_moves(env, kind):
    policy = {"type": "callable", "target": f"{__name__}:act"}
    assert check(env, policy)[-1] == "the callable policy fits"
    with pytest.raises(UsageError, match=r"the policy's action .*expected (shape )?\(1,\)") as raised:
        check(env, {**policy, "kwargs": {"kind": kind}})
    assert raised.value.keys == ("policy",)


def test_the_old_gym_reset_is_named():
    with pytest.raises(UsageError, match="as in Gymnasium 1"):
        check({"target": f"{__name__}:OldGym"}, {"type": "random"})


def test_a_misspelt_success_key_is_named_once(tmp_path, caplog):
    spec = {"env": COUNTER, "policy": {"type": "random"}, "success": {"info": "is_sucess"}, "evaluate": {}}
    assert run(tmp_path, spec)[0].metrics["success_rate"] is None
    assert caplog.text.count("did you mean 'is_success'") == 1


def test_a_streak_of_wins_is_not_certainty(tmp_path):
    spec = {"env": {"target": f"{__name__}:Sparse"}, "policy": {"type": "random"}, "evaluate": {}}
    assert run(tmp_path, spec)[0].intervals["reward"] == pytest.approx([0.7225, 1], abs=1e-4)


def test_openpi_drives_hardware_only_in_whole_chunks():
    with serving(lambda request: {"actions": np.zeros((4, 1))}) as (url, _):
        policy = {"type": "openpi", "url": url, "inputs": {"state": ""}}
        spec = {"env": ARM, "policy": policy, "task": "wave", "evaluate": {}}
        with pytest.raises(UsageError, match=r"needs env\.chunk"):
            check_run(RunConfig(experiment="test", name="run", seed=0, spec=spec, source_dir="."))

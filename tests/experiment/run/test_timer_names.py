import pytest

from rollwright import timing
from rollwright.errors import UsageError
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.checks import check_run
from rollwright.experiment.run.timer_names import BUILT_IN
from tests.experiment.workspace import WALK, Workspace
from tests.learn.demonstrations import Arm, demonstrate, imitate, reach
from tests.learn.sac.goals import sac
from tests.simulator import EVERYTHING
from tests.tasks import Counter, run


class Timed(Counter):
    def step(self, action):
        with timing.Timer("sim_steps"):
            return super().step(action)


def check(path):
    spec = {
        "env": {"target": f"{__name__}:Timed"},
        "policy": {"type": "random"},
        "connectors": {"action": [{"type": "smooth"}]},
        "evaluate": {},
        "gate": {"upper_thresholds": {f"timing/{path}.p99_ms": 5}},
    }
    timing.reset()
    return check_run(RunConfig(experiment="e", name="a", seed=0, spec=spec, source_dir="."))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("step/policy_inferense", "did you mean 'step/policy_inference'"),
        ("policy_inference", "did you mean 'step/policy_inference'"),
        ("step/sim_step", "did you mean 'step/env_step/sim_step'"),
        ("Step/env_step", "did you mean 'step/env_step'"),
        ("step/env-step/physics", "did you mean 'step/env_step/physics'"),
        ("step/action_connectors/smoth", "did you mean 'step/action_connectors/smooth'"),
        ("learn/update", "only with `train`"),
        ("step/env_step/finalize_video", "only with `video`"),
    ],
)
def test_a_bound_on_a_built_in_timer_that_will_not_run_is_refused(path, message):
    with pytest.raises(UsageError, match=message) as raised:
        check(path)
    assert raised.value.keys == ("gate",)


@pytest.mark.parametrize(
    "path",
    [
        "step/policy_inference",
        "step/action_connectors/smooth",
        "step/env_step/sim_step/sim_steps",
        "reset/scene",
        "step/env_step/sim_step/reward",
        "step/policy_inference/step",
    ],
)
def test_built_in_timers_and_the_users_own_are_accepted(path):
    assert check(path)


def test_the_built_in_timers_are_those_that_runs_have(tmp_path):
    train = {"steps": 40, "rollout_steps": 5, "normalize_observations": True}
    run(
        tmp_path / "a",
        {
            "env": {"target": "tests.simulator:Ticker", "kwargs": {"rich": True}},
            "connectors": EVERYTHING,
            "train": train,
        },
    )
    paths = set(timing.snapshot())
    env = {"target": "tests.recording.test_video:Short"}
    one_camera = {"observation": [{"type": "select", "keys": ["images/top"]}]}
    run(
        tmp_path / "b",
        {
            "env": env,
            "connectors": one_camera,
            "train": train,
            "evaluate": {"episodes": 1, "every": 40},
            "video": {},
            "record": {},
        },
    )
    paths |= set(timing.snapshot())
    data = demonstrate(tmp_path / "data", Arm(), reach, episodes=2)
    shown = sac(
        {"target": "tests.learn.demonstrations:Arm"}, steps=2, data=[{"path": data}], pretrain_updates=1
    )
    for name, keys in (("c", imitate(data, updates=1, validation=0.5)), ("d", sac(steps=2)), ("e", shown)):
        run(tmp_path / name, keys)
        paths |= set(timing.snapshot())
    assert set(BUILT_IN) == {path for path in paths if "_connectors/" not in path and "evaluate/" not in path}


def test_check_finds_it_in_any_run_and_run_warns_before_it_starts(tmp_path):
    gate = {"upper_thresholds": {"timing/step/policy_inferense.p99_ms": 500}}
    here = Workspace(tmp_path).write(WALK, sound={}, misspelt={"gate": gate})
    done = here.call("check", "night.yaml")
    assert (done.returncode, "did you mean 'step/policy_inference'" in done.stderr) == (2, True)
    assert here.run().stderr.startswith("warning: the gate will fail")

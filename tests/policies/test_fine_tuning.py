"""Training starts from the policy as it was loaded, and on hardware with little noise."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rollwright.connectors import Connector
from rollwright.envs import BatchedEnv
from rollwright.experiment.file.spec import RunConfig, RunSpec
from rollwright.experiment.run.checks import check_run
from rollwright.policies.saved import Checkpoint
from tests.policies.playing import REACH
from tests.tasks import run

FROZEN = {"steps": 240, "rollout_steps": 40, "epochs": 1, "learning_rate": 1e-12}
NORMALIZE = {"observation": [{"type": "normalize"}]}
RESCALE, DELTA = {"type": "rescale"}, {"type": "delta_to_absolute", "position": "", "scale": [2, 40]}


class Linear(torch.nn.Linear):
    def __init__(self, observation_space, outputs):
        super().__init__(observation_space.shape[0], outputs)


def loaded(folder, weight, bias, **more):
    torch.save({"weight": weight, "bias": bias}, folder / "actor.pt")
    return {"type": "torch", "target": f"{__name__}:Linear", "weights": str(folder / "actor.pt"), **more}


@pytest.mark.parametrize(
    "asked",
    [{"train": {**FROZEN, "normalize_observations": True}}, {"train": FROZEN, "connectors": NORMALIZE}],
    ids=["key", "connector"],
)
def test_no_new_normaliser_comes_before_loaded_weights(tmp_path, caplog, asked):
    homeward = loaded(tmp_path, -torch.eye(2) / 10, torch.full((2,), 10.0))
    spec = {"env": REACH, "policy": homeward, "evaluate": {"episodes": 6}}
    expected = run(tmp_path / "as loaded", spec)[0].metrics["reward"]
    tuned, folder = run(tmp_path / "tuned", {**spec, **asked})
    assert "is left out: new statistics would change" in caplog.text
    further = {"type": "checkpoint", "path": str(folder.path)}
    again, _ = run(tmp_path / "again", {**spec, **asked, "policy": further})
    assert expected > -3
    assert [tuned.metrics["reward"], again.metrics["reward"]] == pytest.approx([expected] * 2, rel=1e-5)


def test_a_checkpoint_keeps_its_own_normaliser_and_gains_no_second(tmp_path):
    _, first = run(tmp_path / "first", {"env": REACH, "connectors": NORMALIZE, "train": FROZEN})
    policy, twice = (
        {"type": "checkpoint", "path": str(first.path)},
        {"observation": NORMALIZE["observation"] * 2},
    )
    _, second = run(
        tmp_path / "second", {"env": REACH, "policy": policy, "connectors": twice, "train": FROZEN}
    )
    stored = Checkpoint.read(second.path)
    assert len(stored.config.connectors.observation) == 1
    assert [array for name, array in stored.state.items() if name.endswith("count")] == [480]


def test_a_normaliser_with_no_statistics_is_said_to_only_clip(tmp_path, caplog):
    run(tmp_path, {"env": REACH, "policy": {"type": "random"}, "connectors": NORMALIZE, "evaluate": {}})
    assert "so it only clips" in caplog.text


class Arm(gymnasium.Env):
    """Goes where it is told."""

    hardware, joint_names, units = True, ("shoulder", "gripper"), ("deg", "percent")
    observation_space = action_space = spaces.Box(np.float32([-90, 0]), np.float32([90, 100]))
    targets: list

    def __init__(self, hardware=True):
        self.hardware, Arm.targets = hardware, []

    def reset(self, *, seed=None, options=None):
        return np.float32([0, 50]), {}

    def step(self, action):
        Arm.targets.append(np.float32(action))
        return Arm.targets[-1], 0.0, False, len(Arm.targets) % 40 == 0, {}


class Radians(Connector):
    def connect(self, space, env):
        return spaces.Box(-np.inf, np.inf, space.shape)

    def __call__(self, data, context):
        return np.degrees(data) + np.float32([0, 50])


class Picky(Connector):
    def __call__(self, data, context):
        if len(data) > 1:
            raise ValueError("one robot only")
        return data


def on_arm(policy, *action, hardware=True, **env):
    env = {"target": f"{__name__}:Arm", "kwargs": {"hardware": hardware}, **env}
    return {"env": env, "policy": policy, "connectors": {"action": list(action)}, "train": FROZEN}


def still(folder, outputs=2, **more):
    return loaded(folder, torch.zeros(outputs, 2), torch.zeros(outputs), **more)


def deviation(folder):
    return np.exp(Checkpoint.read(folder.path).state["network.log_std"])


@pytest.mark.parametrize("connector", [RESCALE, {"target": f"{__name__}:Radians"}], ids=["rescale", "own"])
def test_a_network_that_stays_still_does_so_in_training_on_hardware(tmp_path, caplog, connector):
    run(tmp_path / "run", on_arm(still(tmp_path), connector))
    assert "one deviation is shoulder 0.45 deg, gripper 0.25 percent" in caplog.text
    assert np.std(Arm.targets, axis=0) == pytest.approx([0.45, 0.25], rel=0.15)


def test_the_noise_of_moves_is_shown_for_one_tick(tmp_path, caplog):
    run(tmp_path / "run", on_arm(still(tmp_path), DELTA))
    assert "shoulder 0.1 deg, gripper 0.25 percent; these are moves, so they add up" in caplog.text
    assert np.diff(Arm.targets[:40], axis=0).std(axis=0) == pytest.approx([0.1, 0.25], rel=0.3)


def test_the_moves_of_a_chunk_stay_small_when_added_up(tmp_path, caplog):
    _, folder = run(tmp_path / "run", on_arm(still(tmp_path, outputs=8), DELTA, chunk=4))
    assert "shoulder 0.2 deg, gripper 0.25 percent" in caplog.text
    assert deviation(folder) == pytest.approx([0.05, 0.25 / 40 / 2] * 4, rel=1e-3)


def test_a_noise_that_the_file_sets_is_kept_and_shown_even_if_it_is_the_default(tmp_path, caplog):
    _, folder = run(tmp_path / "run", on_arm(still(tmp_path, initial_std=1.0), RESCALE))
    assert "shoulder 90 deg, gripper 50 percent" in caplog.text
    assert deviation(folder) == pytest.approx([1, 1])


def test_a_checkpoint_from_a_simulator_is_calmed_on_hardware_and_only_there(tmp_path, caplog):
    _, simulated = run(tmp_path / "sim", on_arm(still(tmp_path), RESCALE, hardware=False))
    assert deviation(simulated) == pytest.approx([1, 1]) and "noise" not in caplog.text
    policy = {"type": "checkpoint", "path": str(simulated.path)}
    assert deviation(run(tmp_path / "real", on_arm(policy))[1]) == pytest.approx([0.005, 0.005], rel=1e-3)
    _, bold = run(tmp_path / "bold", on_arm({**policy, "initial_std": 0.1}))
    assert deviation(bold) == pytest.approx([0.1, 0.1])
    assert "shoulder 9 deg, gripper 5 percent" in caplog.text


def test_a_resume_keeps_and_shows_the_noise_that_it_had(tmp_path, caplog):
    run(tmp_path / "run", on_arm(still(tmp_path, initial_std=0.2), RESCALE))
    caplog.clear()
    run(
        tmp_path / "run", {**on_arm(still(tmp_path), RESCALE), "train": {**FROZEN, "steps": 280}}, resume=True
    )
    assert "shoulder 18 deg" in caplog.text and "0.45" not in caplog.text


def test_noise_that_cant_be_followed_is_still_small_and_called_unknown(tmp_path, caplog):
    run(tmp_path / "run", on_arm(still(tmp_path), {"target": f"{__name__}:Picky"}))
    assert "one robot only" in caplog.text
    assert "up to 0.05 at the network's output, and unknown at the joints" in caplog.text


def test_the_console_is_told_once_and_before_the_first_reset(tmp_path, monkeypatch):
    events = []
    monkeypatch.setattr(BatchedEnv, "push_status", lambda env, values, text="": text and events.append(text))
    monkeypatch.setattr(Arm, "reset", lambda arm, **_: events.append("reset") or (np.float32([0, 50]), {}))
    run(tmp_path / "run", on_arm(still(tmp_path), RESCALE))
    assert "shoulder 0.45 deg" in events[0] and set(events[1:]) == {"reset"}


def test_check_shows_the_noise_and_moves_nothing(tmp_path, caplog):
    spec = on_arm(still(tmp_path), RESCALE)
    check_run(RunConfig(experiment="test", name="run", seed=0, spec=spec, source_dir="."))
    assert "shoulder 0.45 deg" in caplog.text and not Arm.targets


def test_whether_the_file_set_the_noise_reaches_another_process_and_changes_no_digest(tmp_path):
    specs = [RunSpec(**on_arm(still(tmp_path, **more))) for more in ({}, {"initial_std": 1.0})]
    sent = [
        RunConfig(experiment="a", name="b", seed=0, spec=s, source_dir=".").model_dump_json() for s in specs
    ]
    arrived = [RunConfig.model_validate_json(text).spec for text in sent]
    assert ["initial_std" in spec.policy.model_fields_set for spec in arrived] == [False, True]
    assert len({spec.digest() for spec in specs + arrived}) == 1

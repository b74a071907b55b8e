import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from torch import nn

from rollwright import load_policy
from rollwright.connectors import EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.errors import RollwrightError, UsageError
from rollwright.experiment.run.perform import Tally
from rollwright.learn.sac.learner import SacLearner
from rollwright.learn.sac.optimization import Optimization
from rollwright.learn.sac.segments import Ending, Segment
from rollwright.learn.sac.spec import SacSpec
from rollwright.policies.config import PolicyConfig
from rollwright.policies.export.exporter import export_policy
from rollwright.policies.spec import MlpSpec
from rollwright.policies.trainable import untrained
from tests.learn.demonstrations import Spot, demonstrate, imitate
from tests.learn.sac.goals import HAND, POINT, Point, askew, home, last, replay_of, sac, state_of
from tests.tasks import run

SPARSE = {**POINT, "kwargs": {"sparse": True}}
ASKEW = {"type": "callable", "target": "tests.learn.sac.goals:askew"}
AT = np.float32([0.1, -0.6])


class Own(nn.Sequential):
    def __init__(self, outputs):
        super().__init__(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, outputs))


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    keys = {"env": {**SPARSE, "teleop": HAND}, "policy": {"type": "operator"}, "evaluate": {"episodes": 8}}
    _, folder = run(tmp_path_factory.mktemp("shown"), {**keys, "record": {}}, seed=99)
    return [{"path": str(folder.path)}]


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    keys = sac(
        {**POINT, "num_envs": 2}, evaluate=20, steps=1500, updates_per_step=0.4, learning_rate=5e-3, gamma=0.8
    )
    return run(tmp_path_factory.mktemp("learned"), keys)


def test_it_learns_from_rewards_alone(learned):
    tally, folder = learned
    assert tally.metrics["reward"] > -3  # standing still gives -10, and the shortest way -1.3
    assert last(folder, "Steps/Learned") == last(folder, "Steps/Executed") == 1500
    assert sum(map(len, replay_of(folder))) == 1500


def test_its_result_loads_exports_and_goes_on_under_ppo(learned, tmp_path):
    _, folder = learned
    export_policy(folder.checkpoint, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    exported = session.run(None, {session.get_inputs()[0].name: AT[None]})[0][0]
    np.testing.assert_allclose(exported, load_policy(folder.checkpoint)(AT), atol=1e-5)
    policy = {"type": "checkpoint", "path": str(folder.checkpoint)}
    tally, _ = run(tmp_path / "ppo", {"env": POINT, "policy": policy, "train": {"steps": 64, "epochs": 1}})
    assert tally.steps == 64


@pytest.mark.parametrize("chunk", [None, 3])
def test_demonstrations_are_learned_before_the_first_move(tmp_path, shown, chunk):
    keys = sac({**SPARSE, "chunk": chunk}, data=shown, steps=48, pretrain_updates=250, learning_rate=0.01)
    _, folder = run(tmp_path, keys)
    endings = [segment.success for segment in replay_of(folder) if segment.ending]
    assert endings[0] and np.mean(endings) > 0.7


def test_a_hand_alone_teaches_a_sparse_task_and_its_share_is_told(tmp_path):
    keys = sac({**SPARSE, "teleop": HAND}, evaluate=20, steps=400, learning_rate=0.01, exploration=0.1)
    tally, folder = run(tmp_path, keys)
    assert tally.metrics["success_rate"] >= 0.8
    segments = replay_of(folder)
    assert sum(segment.human.sum() for segment in segments) == tally.metrics["human_steps"] > 0
    for segment in segments:
        by_hand = segment.observations[0][: len(segment)][segment.human]
        np.testing.assert_allclose(segment.actions[segment.human], home(by_hand))
    assert tally.metrics["robot_minutes"] == pytest.approx(400 / 10 / 60)
    assert tally.metrics["human_minutes"] == pytest.approx(tally.metrics["human_steps"] / 10 / 60)
    assert last(folder, "Effort/Unaided Success") >= 0.7
    assert last(folder, "Effort/Human Share") < 0.2


def test_a_correction_mends_a_frozen_policy_within_its_bound_and_plays_as_one(tmp_path):
    keys = sac(
        {**SPARSE, "teleop": HAND}, ASKEW, evaluate=20, steps=300, max_correction=0.15, learning_rate=3e-3
    )
    before, _ = run(tmp_path / "before", {"env": SPARSE, "policy": ASKEW, "evaluate": {"episodes": 20}})
    tally, folder = run(tmp_path / "after", keys)
    assert before.metrics["success_rate"] < 0.4
    assert tally.metrics["success_rate"] >= 0.8
    policy = load_policy(folder.checkpoint)
    for at in np.random.default_rng(0).uniform(-5, 5, (200, 2)).astype(np.float32):
        assert np.abs(policy(at) - askew(at)).max() <= 0.15 + 1e-6
    again = {
        "env": SPARSE,
        "policy": {"type": "checkpoint", "path": str(folder.path)},
        "evaluate": {"episodes": 20},
    }
    assert run(tmp_path / "again", again)[0].metrics["reward"] == tally.metrics["reward"]
    with pytest.raises(UsageError, match="only SAC can go on"):
        run(tmp_path / "ppo", {**again, "train": {"steps": 10}})


def degrees(observation):
    return np.degrees(home(observation))


def test_a_frozen_action_in_the_wrong_units_is_not_hidden_by_a_clip(tmp_path, caplog):
    _, folder = run(tmp_path, sac(policy={"type": "callable", "target": f"{__name__}:degrees"}, steps=5))
    assert "outside the env's Box" in caplog.text
    np.testing.assert_allclose(load_policy(folder.checkpoint)(AT), degrees(AT))


def test_a_correction_to_a_flow_starts_at_zero_and_leaves_the_flow_as_it_was(tmp_path, shown):
    env = {**SPARSE, "chunk": 2}
    _, flow = run(
        tmp_path / "flow", imitate(shown[0], env, "flow", connectors={"action": [{"type": "rescale"}]})
    )
    policy = {"type": "checkpoint", "path": str(flow.path)}
    _, idle = run(tmp_path / "idle", sac(env, policy, steps=20, updates_per_step=0.001))
    _, moved = run(tmp_path / "moved", sac(env, policy, data=shown, steps=20, pretrain_updates=20))
    chunks = []
    for folder in (flow, idle, moved):
        playing = load_policy(folder.checkpoint)
        playing.reset(seed=3)
        chunks.append(playing(AT))
    np.testing.assert_array_equal(chunks[0], chunks[1])
    assert 0 < np.abs(chunks[2] - chunks[0]).max() <= 0.2 + 1e-6
    for name, weight in state_of(flow).items():
        if name.startswith("network."):
            np.testing.assert_array_equal(state_of(moved)[f"base.{name}"], weight)
    with pytest.raises(UsageError, match=r"train\.exploration"):
        run(tmp_path / "noisy", sac(env, {**policy, "initial_std": 0.001}))


def test_a_policy_that_gives_poses_is_not_made_to_give_moves(learned, tmp_path):
    policy = {"type": "checkpoint", "path": str(learned[1].path)}
    moves = {"action": [{"type": "delta_to_absolute", "position": "", "scale": 0.2}]}
    with pytest.raises(UsageError, match="misread as moves"):
        run(tmp_path, sac(policy=policy, connectors=moves))


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"policy": ASKEW, "max_correction": 0.4}, None),
        ({"policy": ASKEW, "max_correction": 0.001, "own_process": True}, "raise train.max_correction"),
        ({"connectors": {"action": [{"type": "delta_to_absolute", "position": "", "scale": 0.01}]}}, "scale"),
    ],
)
def test_demonstrations_that_are_out_of_the_policys_reach_are_told(tmp_path, shown, caplog, keys, advice):
    run(tmp_path, sac(SPARSE, data=shown, steps=1, pretrain_updates=1, **keys))
    told = [message for message in caplog.messages if "can't imitate them" in message]
    assert [advice in message for message in told] == [True] * bool(advice)


def test_a_correction_refuses_a_frozen_file_that_has_changed(learned, tmp_path):
    export_policy(learned[1].checkpoint, file := tmp_path / "policy.onnx")
    _, folder = run(tmp_path / "run", sac(policy={"type": "onnx", "path": str(file)}, steps=12))
    assert load_policy(folder.checkpoint)(AT).shape == (2,)
    file.write_bytes(file.read_bytes() + b" ")
    with pytest.raises(UsageError, match=r"policy\.onnx, which has changed"):
        load_policy(folder.checkpoint)


@pytest.mark.parametrize(
    "keys",
    [
        {"env": {"target": "tests.learn.demonstrations:Spot"}, "steps": 12},
        {"env": {**POINT, "workers": 1, "chunk": 2}},
        {"policy": {"type": "torch", "target": f"{__name__}:Own"}},
    ],
)
def test_it_updates_on_cameras_in_workers_and_a_users_network(tmp_path, keys):
    _, folder = run(tmp_path, sac(evaluate=1, **{"steps": 40, **keys}))
    assert last(folder, "Policy/Updates") > 5
    assert np.isfinite(last(folder, "Losses/Policy"))


def test_a_dataset_with_no_rewards_is_imitated(tmp_path):
    data = demonstrate(tmp_path / "data", Spot(), lambda seen: np.float32([40]), episodes=4)
    env = {"target": "tests.learn.demonstrations:Spot"}
    keys = sac(env, data=[{"path": data}], steps=1, pretrain_updates=60, batch_size=4, learning_rate=0.01)
    _, folder = run(tmp_path / "run", keys)
    assert load_policy(folder.checkpoint)(Spot().reset(seed=0)[0]) == pytest.approx(40, abs=4)


def test_a_resume_keeps_the_policy_and_every_tick_and_spends_only_the_rest(tmp_path, monkeypatch):
    update, calls = SacLearner.update, iter(range(5))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return update(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SacLearner, "update", interrupted)
        run(tmp_path, sac(steps=160))
    tally, folder = run(tmp_path, sac(steps=160), resume=True)
    assert tally.steps == sum(map(len, replay_of(folder))) == last(folder, "Steps/Learned") == 160
    starts = [tuple(segment.observations[0][0]) for segment in replay_of(folder) if segment.starts]
    assert len(set(starts)) == len(starts)
    assert state_of(folder)["optimizer.critics.adam.steps"] == last(folder, "Policy/Updates") == 160 - 16 - 1


def test_a_learner_that_is_built_anew_from_its_state_plays_the_same_before_any_update(tmp_path):
    random, spec = np.random.default_rng(0), SacSpec(algorithm="sac", steps=60, batch_size=16)
    env = EnvSpaces(spaces.Box(-1, 1, (6,), np.float32), spaces.Box(-1, 1, (3,), np.float32), None)
    start = untrained(PolicyConfig.for_env(env, {}, MlpSpec(), ConnectorsSpec(), True), 0)
    seen, hand = np.float32(random.uniform(-1, 1, (61, 6))), np.ones(60, bool)
    columns = seen[:60, :3] - seen[:60, 3:], seen[:60, :0], np.ones(60), hand, hand
    states = []
    for updates in (30, 0):
        optimization = Optimization(spec, start, 0, tmp_path, "cpu")
        optimization.add(Segment(0, True, Ending.TRUNCATED, False, [seen], *columns), False)
        if updates:
            optimization.learn(updates)
        states.append(optimization.get_state())
        start = replace(start, state=start.state | states[-1], trained=True)
    assert len(states[0]["optimizer.actor.selection.offsets.scale"]) == 3
    np.testing.assert_equal(states[1], states[0])


def test_it_needs_no_torch_on_a_vector(tmp_path):
    code = """
import sys, rollwright
from tests.learn.sac.goals import sac
assert rollwright.run({"runs": {"a": sac()}}, out=sys.argv[1], in_process=True, report=False).passed
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "out"], check=True, cwd=Path(__file__).parents[3])


def test_on_hardware_the_exploration_is_small_bounded_and_told_first(tmp_path, caplog):
    env = {**POINT, "kwargs": {"hardware": True}}
    _, folder = run(tmp_path, sac(env, ASKEW, steps=120, own_process=False))
    assert "one deviation is x 0.001 m, y 0.001 m" in caplog.text
    assert "the correction (train.max_correction) can reach x 0.04 m, y 0.04 m" in caplog.text
    noise = np.concatenate([segment.actions - segment.base for segment in replay_of(folder)])
    assert 0 < np.abs(noise).max() <= 0.003 + 1e-6
    with pytest.raises(UsageError, match="allow_untrained"):
        run(tmp_path / "new", sac(env))


def test_a_new_network_on_hardware_has_small_noise_and_needs_something_to_imitate(tmp_path, caplog):
    env = {**POINT, "kwargs": {"hardware": True}}
    run(tmp_path / "new", sac(env, {"allow_untrained": True}, steps=2, own_process=False))
    assert "one deviation is x 0.001 m, y 0.001 m" in caplog.text
    failures = demonstrate(tmp_path / "data", Point(), askew, episodes=2, next_success=lambda *_: False)
    with pytest.raises(UsageError, match="nothing to imitate"):
        run(tmp_path / "failures", sac(env, data=[{"path": failures}]))


@pytest.mark.parametrize("train", [{"algorithm": "sac", "own_process": False}, {"rollout_steps": 500}])
def test_a_robot_that_gets_no_reward_stops_early(tmp_path, train):
    env = {**POINT, "kwargs": {"hardware": True, "silent": True}}
    keys = {"env": env, "policy": {"allow_untrained": True}, "train": {"steps": 5000, **train}}
    with pytest.raises(RollwrightError, match="in 10 episodes every reward was 0"):
        run(tmp_path, keys, tally=(tally := Tally()))
    assert tally.steps == 120


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"env": {"id": "CartPole-v1"}}, "SAC needs continuous actions"),
        ({"max_correction": 0.1}, "there is no correction"),
        ({"policy": ASKEW, "max_correction": [0.1] * 3}, "one for each of the 2 entries"),
        ({"policy": {"type": "flow"}}, "train the flow first"),
        ({"connectors": {"observation": [{"type": "normalize"}]}}, "can't learn statistics"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, keys, message):
    with pytest.raises(UsageError, match=message):
        run(tmp_path, sac(**keys))


def test_a_learner_that_the_env_outran_says_so(tmp_path, caplog):
    tally, folder = run(
        tmp_path, sac(steps=48, updates_per_step=100, critic_width=1024, batch_size=4096, own_process=True)
    )
    assert "the env outran the learner" in caplog.text
    assert tally.steps == sum(map(len, replay_of(folder))) == 48

import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from pydantic import ValidationError

from rollwright.classifier.held_out import HeldOut
from rollwright.classifier.reward import ClassifierReward
from rollwright.classifier.saved import Classifier
from rollwright.classifier.spec import ClassifierSpec
from rollwright.datasets import Dataset
from rollwright.envs.gym.local import LocalEnvs
from rollwright.errors import UsageError
from rollwright.learn.sac.segments import Ending
from tests.classifier.lamp import LAMP, Lamp, red_detector
from tests.learn.sac.goals import replay_of, sac
from tests.robot.servers import wait_until
from tests.tasks import by_index, run, spied


@pytest.fixture
def reward(tmp_path):
    return red_detector(tmp_path / "success.safetensors")


def evaluate(folder, reward, act="push", env=None, episodes=2, keys=None, **lamp):
    policy = {"type": "callable", "target": f"tests.classifier.lamp:{act}"}
    spec = {"env": {**LAMP, "kwargs": lamp, **(env or {})}, "policy": policy, "reward": reward}
    tally, folder = run(folder / "run", {**spec, "evaluate": {"episodes": episodes}, **(keys or {})})
    fields = ("length", "reward", "success", "classifier_success", "end_reason")
    return tally.metrics, {tuple(line[field] for field in fields) for line in by_index(folder)}


@pytest.mark.parametrize(
    ("keys", "ending"),
    [
        ({}, (5, 1, True, True, "terminated")),
        ({"act": "wait"}, (16, 0, False, False, "truncated")),
        ({"judges": None}, (8, 1, True, True, "judged")),
        ({"judges": None, "act": "wait"}, (16, 0, False, False, "truncated")),
        ({"judges": None, "ticks": 4}, (4, 1, True, True, "terminated")),
        ({"judges": None, "env": {"num_envs": 3}, "episodes": 4}, (8, 1, True, True, "judged")),
    ],
)
def test_it_pays_one_and_ends_the_episode_once_success_has_held(tmp_path, reward, keys, ending):
    assert evaluate(tmp_path, reward, **keys)[1] == {ending}


def test_a_fooled_classifier_earns_a_reward_but_no_success_and_is_told_of(tmp_path, reward, caplog):
    metrics, lines = evaluate(tmp_path, reward, decoy=True)
    assert lines == {(8, 1, False, True, "judged")}
    assert (metrics["success_rate"], metrics["reward"], metrics["false_successes"]) == (0, 1, 2)
    assert "the classifier saw a success where the env or the operator saw none" in caplog.text


def test_its_verdict_stands_in_only_with_a_warning_and_claims_no_count_of_errors(tmp_path, reward, caplog):
    metrics, _ = evaluate(tmp_path, reward, judges=None)
    assert (metrics["success_rate"], metrics["false_successes"]) == (1, None)
    assert metrics["false_success_bound"] == pytest.approx(1 - 0.025 ** (1 / 20))
    assert "success_rate is its verdict" in caplog.text
    assert "0 of 20 (95% interval: 0% to 16.8%)" in caplog.text


def lamp_env(reward, **lamp):
    env = ClassifierReward(LocalEnvs(lambda: Lamp(**lamp), 1), ClassifierSpec(**reward), Path())
    env.reset(np.ones(1, bool), [0])
    return env


def step(env, action):
    env.send(np.float32([[action]]))
    return env.receive()


def test_an_env_that_judges_other_episodes_leaves_one_that_the_classifier_ended_unknown(reward):
    env = lamp_env(reward, judges="at the end", decoy=True)
    assert [step(env, -1) for _ in range(16)][-1].infos[0]["is_success"] is False
    env.reset(np.ones(1, bool))
    last = [step(env, 1) for _ in range(8)][-1]
    assert last.terminated[0] and "is_success" not in last.infos[0]
    idle = step(env, 1)
    assert (idle.ticks[0], idle.reward[0], idle.ended) == (0, 0, None)


def test_on_hardware_no_step_waits_for_a_verdict(reward, monkeypatch):
    env, answer = lamp_env(reward, judges=None, hardware=True, ticks=None), threading.Event()
    monkeypatch.setattr(Classifier, "sees_success", lambda *_: answer.wait(60))
    assert all(step(env, 1).ended is None for _ in range(20))
    answer.set()
    assert wait_until(lambda: step(env, 1).reward[0]) == 1
    env.close()


@pytest.mark.parametrize("chunk", [None, 2])
def test_sacs_replay_and_the_dataset_get_its_reward_on_the_last_tick(tmp_path, reward, chunk):
    keys = sac({**LAMP, "kwargs": {"judges": None}, "chunk": chunk}, steps=40, updates_per_step=0.01)
    _, folder = run(tmp_path / "run", {**keys, "reward": reward, "record": {"training": True}})
    segments = replay_of(folder)
    rewards = np.concatenate([segment.rewards for segment in segments])
    successes = [segment for segment in segments if segment.success]
    assert {(segment.ending, segment.rewards[-1]) for segment in successes} == {(Ending.TERMINATED, 1)}
    assert np.abs(rewards).sum() == len(successes)
    assert Dataset(folder.dataset).column("next.reward").tolist() == rewards.tolist()


def test_ppo_gets_its_reward(tmp_path, reward):
    train = {"steps": 64, "rollout_steps": 64, "epochs": 1}
    (batch,) = spied(
        tmp_path / "run", {"env": {**LAMP, "kwargs": {"judges": None}}, "reward": reward, "train": train}
    )
    assert batch["terminated"].any()
    np.testing.assert_array_equal(batch["reward"], batch["terminated"])


def test_a_classifier_that_was_never_tested_says_so_and_has_no_bound(tmp_path, caplog):
    metrics, _ = evaluate(tmp_path, red_detector(tmp_path / "new.safetensors", held_out=HeldOut.of([])))
    assert metrics["false_success_bound"] is None
    assert "its false-positive rate is not known" in caplog.text


def test_what_does_not_fit_is_refused(tmp_path, reward):
    (torn := tmp_path / "torn").write_bytes(Path(reward["path"]).read_bytes()[:-9])
    safetensors.numpy.save_file({}, other := tmp_path / "other")
    refusals = {
        "`rollwright classifier` did not write it": {**reward, "path": str(other)},
        "there is no classifier at": {**reward, "path": "nowhere"},
        "is damaged, or is not a success classifier": {**reward, "path": str(torn)},
        r"frames of \(32, 16, 3\), and the camera's are \(16, 16, 3\)": red_detector(
            tmp_path / "a", (32, 16, 3)
        ),
        "there is no camera 'wrist'": {**reward, "camera": "wrist"},
    }
    for message, keys in refusals.items():
        with pytest.raises(UsageError, match=message):
            evaluate(tmp_path, keys)
    with pytest.raises(ValidationError, match="add `type: classifier`"):
        evaluate(tmp_path, {"path": reward["path"]})

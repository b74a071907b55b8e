"""Every way to step envs must give the same, right, steps."""

import functools
import os
from contextlib import closing

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from rollwright.envs import check_conformance
from rollwright.envs.interface import EnvWrapper
from rollwright.envs.local import LocalEnvs
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.envs.workers import WorkerEnvs, WorkerError
from rollwright.errors import RollwrightError, UsageError
from rollwright.events import read_scalars
from rollwright.policies.saved import Checkpoint
from tests.spaces import assert_trees_equal
from tests.tasks import Counter, Echo, by_index, run

COUNTER = "tests.tasks:Counter"
ALL = np.ones(3, bool)


class Copying(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation.copy()


def vector(kind, mode):
    if kind == "async":  # whose SAME_STEP workers overwrite a reused buffer where nobody can prevent it
        return AsyncVectorEnv([lambda: Copying(Counter())] * 3, autoreset_mode=mode)
    env = SyncVectorEnv([Counter] * 3, autoreset_mode=mode)
    return VectorWrapper(env) if kind == "wrapped" else env


VECTORS = [
    {"target": f"{__name__}:vector", "kwargs": {"kind": kind, "mode": mode.value}}
    for kind in ("sync", "wrapped", "async")
    for mode in AutoresetMode
]
each_vector = pytest.mark.parametrize("env", VECTORS, ids=lambda env: "-".join(env["kwargs"].values()))


@each_vector
def test_a_vector_env_conforms(env):
    with closing(make_envs(EnvSpec(**env))) as envs:
        assert check_conformance(envs) == []


def test_a_native_vector_env_conforms():
    with closing(
        make_envs(EnvSpec(target="gymnasium:make_vec", kwargs={"id": "CartPole-v1", "num_envs": 3}))
    ) as envs:
        assert envs.late_starts
        assert check_conformance(envs) == []


@each_vector
def test_a_vector_env_shows_final_observations_and_no_fake_transition(env):
    with closing(make_envs(EnvSpec(**env))) as envs:
        envs.reset(ALL, [1, 2, 3])
        ticks = np.zeros(3)
        for _ in range(30):
            envs.send(np.zeros((3, 1), np.float32))
            step = envs.receive()
            ticks += step.ticks
            assert_trees_equal(step.observation[:, 1], ticks)
            assert_trees_equal(step.reward, ticks * step.ticks)
            if step.ended is not None:
                assert_trees_equal(step.ended, ticks == step.observation[:, 0])
                for slot in np.flatnonzero(step.ended):
                    assert step.infos[slot]["is_success"] == step.terminated[slot]
                ticks[step.ended] = 0
                envs.reset(step.ended)


@each_vector
def test_training_and_evaluation_on_a_vector_env_count_only_real_steps(env, tmp_path):
    train = {"steps": 90, "rollout_steps": 10, "epochs": 1, "normalize_observations": True}
    tally, folder = run(tmp_path, {"env": env, "train": train, "evaluate": {"episodes": 8}})
    assert Checkpoint.read(folder.checkpoint).state["observation.0.0.count"] == tally.steps
    assert read_scalars(tmp_path)["Rollout/Episode Length"].values.min() >= 1
    episodes = by_index(folder)
    assert [episode["index"] for episode in episodes] == list(range(8))
    for episode in episodes:
        assert episode["reward"] == sum(range(episode["length"] + 1))
        assert episode["success"] == (episode["length"] % 2 == 1)
        if episode["seed"] is not None:
            assert Counter().reset(seed=episode["seed"])[0][0] == episode["length"]


def test_workers_give_the_same_episodes_as_one_process(tmp_path):
    spec = {"policy": {"type": "random"}, "evaluate": {"episodes": 7}}
    env = {"target": "tests.tasks:Echo", "num_envs": 3, "chunk": 2}
    here = run(tmp_path / "a", {**spec, "env": env})[1]
    there = run(tmp_path / "b", {**spec, "env": {**env, "workers": 2}})[1]
    assert by_index(here) == by_index(there)
    assert [episode["length"] for episode in by_index(here)] == [5] * 7


def test_workers_conform_and_leave_no_process():
    before = psutil.Process().children()
    with closing(WorkerEnvs(EnvSpec(target=COUNTER, num_envs=3, workers=2))) as envs:
        assert check_conformance(envs) == []
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize(
    ("fault", "timeout_s", "message"),
    [
        ("die", 300, "died: Killed"),
        ("hang", 0.2, "hangs"),
        ("raise", 300, "raised RuntimeError: the gripper"),
    ],
)
def test_a_broken_worker_is_named(fault, timeout_s, message):
    spec = EnvSpec(target=COUNTER, kwargs={"fault": fault, "at": 1}, num_envs=3, workers=1)
    with closing(WorkerEnvs(spec)) as envs:
        envs.reset(ALL)
        envs._workers[0].set_timeout(timeout_s)
        envs.send(np.zeros((3, 1), np.float32))
        with pytest.raises(WorkerError, match=rf"env worker 0 \(pid \d+, envs 0 to 2\) {message}"):
            envs.receive()


def broken_async(fault):
    return AsyncVectorEnv([Counter, functools.partial(Counter, fault=fault, at=1), Counter])


@pytest.mark.parametrize(
    ("fault", "message"), [("die", r"envs \[1\] died"), ("hang", r"1.*\] gave no answer")]
)
def test_a_broken_worker_of_an_async_vector_env_is_named(fault, message):
    with closing(make_envs(EnvSpec(target=f"{__name__}:broken_async", kwargs={"fault": fault}))) as envs:
        envs.reset(ALL)
        envs._timeout_s = 0.3 if fault == "hang" else 300
        envs.send(np.zeros((3, 1), np.float32))
        with pytest.raises(RollwrightError, match=message):
            envs.receive()


def test_a_chunk_sums_its_rewards_and_stops_with_the_episode():
    envs = LocalEnvs(Counter, 1, chunk=4)
    envs.request_frames("", 3)
    seed = next(seed for seed in range(99) if Counter().reset(seed=seed)[0][0] == 6)
    envs.reset(ALL[:1], [seed])
    steps = []
    for _ in range(2):
        envs.send(np.zeros((1, 4, 1), np.float32))
        steps.append(envs.receive())
    assert [(s.reward[0], s.ticks[0], s.observation[0, 1], s.truncated[0]) for s in steps] == [
        (10, 4, 4, 0),
        (11, 2, 6, 1),
    ]
    assert [frame[1] for frame in steps[0].infos[0]["frames"][""]] == [3, 4]


class IgnoresSeed(Counter):
    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return observation + np.float32([int.from_bytes(os.urandom(2)) / 2**17, 0]), info


class ReusesArrays(EnvWrapper):
    rewards = np.zeros(3)

    def receive(self):
        step = self.env.receive()
        self.rewards[:] = step.reward
        step.reward = self.rewards
        return step


class RestartsByItself(EnvWrapper):
    def receive(self):
        step = self.env.receive()
        if step.ended is not None:
            self.env.reset(step.ended)
        return step


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LocalEnvs(IgnoresSeed, 3), "seedable: false"),
        (lambda: ReusesArrays(LocalEnvs(Counter, 3)), "changed the arrays"),
        (lambda: RestartsByItself(LocalEnvs(Counter, 3)), "whose episode has ended"),
        (lambda: LocalEnvs(lambda: Counter(fault="nan reward", at=3), 3), "reward of env 0 is NaN"),
    ],
)
def test_the_conformance_check_catches_a_breach(make, message):
    with pytest.raises(UsageError, match=message):
        check_conformance(make())


def test_nested_envs_conform():
    assert check_conformance(LocalEnvs(Echo, 2)) == []


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        ({"id": "CartPol-v1"}, ("env", "id"), "Did you mean: `CartPole`"),
        ({"id": "CartPole-v1", "kwargs": {"g": 1}}, ("env", "id"), "kwargs don't fit"),
        ({"target": "tests.tasks:Countr"}, ("env", "target"), "did you mean 'Counter'"),
        ({"target": COUNTER, "kwargs": {"g": 1}}, ("env", "target"), "kwargs don't fit"),
        ({"target": "builtins:dict"}, ("env",), "expected a Gymnasium env"),
        ({"target": "nowhere:Env", "workers": 1}, ("env", "target"), "no module 'nowhere'"),
    ],
)
def test_a_wrong_env_is_the_files_fault(env, keys, message, tmp_path):
    with pytest.raises(UsageError, match=message) as raised:
        run(tmp_path, {"env": env, "policy": {"type": "random"}, "evaluate": {}})
    assert raised.value.keys == keys

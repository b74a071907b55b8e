"""`env.vector`. EnvPool itself is tested in tests/peers."""

import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from pydantic import ValidationError

from rollwright.envs import check_conformance
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.errors import UsageError
from tests.tasks import Counter, by_index, run

CARTPOLE = {"id": "CartPole-v1", "vector": "native", "num_envs": 3}
TRAIN = {"steps": 96, "rollout_steps": 16, "epochs": 1}


class Counters(VectorEnv):
    """As a native vector env: one seed for all, and nothing that shows the envs inside."""

    def __init__(self, num_envs, mode):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode(mode)}
        self.single_observation_space, self.single_action_space = (
            Counter.observation_space,
            Counter.action_space,
        )
        copied = [lambda: gymnasium.wrappers.TransformObservation(Counter(), np.copy, None)] * num_envs
        inner = SyncVectorEnv(copied, autoreset_mode=mode)
        self.reset, self.step = inner.reset, inner.step


@pytest.fixture
def counters(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Counters-v0", vector_entry_point=Counters)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    return {"id": spec.id, "vector": "native", "num_envs": 3}


@pytest.mark.parametrize("mode", [mode.value for mode in AutoresetMode])
def test_endings_and_final_observations_are_right_in_each_autoreset_mode(counters, mode):
    with closing(make_envs(EnvSpec(**counters, kwargs={"mode": mode}))) as envs:
        assert check_conformance(envs) == []
        envs.reset(np.ones(3, bool), [1, 2, 3])
        ticks = np.zeros(3)
        for _ in range(30):
            envs.send(np.zeros((3, 1), np.float32))
            step = envs.receive()
            ticks += step.ticks
            (length, shown), ended = step.observation.T, step.terminated | step.truncated
            assert (shown == ticks).all()
            assert (step.reward == ticks * step.ticks).all()
            assert (ended == (ticks == length)).all()
            assert (step.terminated == ended & (length % 2 == 1)).all()
            if ended.any():
                ticks[ended] = 0
                envs.reset(ended)


def test_a_seed_repeats_and_no_episode_is_shared(tmp_path, monkeypatch):
    kind, starts = (
        gymnasium.envs.registration.load_env_creator(gymnasium.spec("CartPole-v1").vector_entry_point),
        [],
    )
    reset = kind.reset

    def noted(self, **keys):
        observation, info = reset(self, **keys)
        starts.append(observation.tobytes())
        return observation, info

    monkeypatch.setattr(kind, "reset", noted)
    spec = {"env": CARTPOLE, "train": TRAIN, "evaluate": {"episodes": 4}}
    first, again, _ = (by_index(run(tmp_path / str(n), spec, seed)[1]) for n, seed in enumerate([1, 1, 2]))
    assert first == again
    assert len(first) == 4
    assert starts[:2] == starts[2:4]
    assert len(set(starts)) == 4  # the training's and the evaluation's, of two seeds


def test_the_limit_and_the_kwargs_reach_the_vector_env(tmp_path):
    env = {**CARTPOLE, "max_episode_steps": 4, "kwargs": {"sutton_barto_reward": True}}
    _, folder = run(tmp_path, {"env": env, "policy": {"type": "random"}, "evaluate": {"episodes": 5}})
    assert [(e["length"], e["reward"], e["truncated"]) for e in by_index(folder)] == [(4, 0, True)] * 5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"id": None, "target": "my_code:make"}, "vector needs an id"),
        ({"chunk": 2}, "chunk needs single envs"),
        ({"workers": 2}, "workers needs single envs"),
        ({"wrappers": [{"target": "my_code:Wrapper"}]}, "wrappers needs single envs"),
        ({"teleop": {"target": "my_code:Hand"}}, "teleop needs single envs"),
        ({"vector": "envpool", "seed_kwarg": "seed"}, "leave out seed_kwarg"),
        ({"vector": "envpool", "episode_statistics": True}, "keeps no statistics"),
    ],
)
def test_keys_that_cannot_work_with_it_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        EnvSpec(**CARTPOLE | keys)


@pytest.mark.parametrize(
    ("keys", "blamed", "message"),
    [
        ({"id": "Pendulum-v1"}, ("vector",), "has no native vector env"),
        ({"id": "Nothing-v0"}, ("id",), "can't make 'Nothing-v0'"),
        ({"kwargs": {"gravity": 3}}, ("kwargs",), "don't fit.*gravity"),
        ({"kwargs": {"num_envs": 3}}, ("kwargs", "num_envs"), "that is env.num_envs"),
        ({"id": "Counters-v0", "max_episode_steps": 3}, ("max_episode_steps",), "don't fit"),
    ],
)
def test_a_mistake_is_blamed_on_its_key(counters, keys, blamed, message):
    with pytest.raises(UsageError, match=message) as caught:
        make_envs(EnvSpec(**CARTPOLE | keys))
    assert tuple(caught.value.keys) == ("env", *blamed)


def test_without_envpool_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[envpool\]'"):
        make_envs(EnvSpec(**CARTPOLE | {"vector": "envpool"}))

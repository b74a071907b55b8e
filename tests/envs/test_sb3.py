"""Stable-Baselines3's own VecEnvs as a run's env."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest
from gymnasium.wrappers import TimeAwareObservation, TransformObservation
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

from rollwright.envs import check_conformance
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.errors import RollwrightError, UsageError
from tests.tasks import Counter, by_index, run

ALL = np.ones(2, bool)
# Python warns of any fork beside threads. Another start method would import torch in each worker.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Arm(Counter):
    hardware = True


def vec_env(kind, hardware=False, **kwargs):
    make = partial(Arm if hardware else Counter, **kwargs)
    if kind == "reusing":
        return SubprocVecEnv([make] * 2, "fork")
    if kind == "subproc":
        return SubprocVecEnv([lambda: TransformObservation(make(), np.copy, None)] * 2, "fork")
    if kind == "plain":
        return make_vec_env(make, 2)
    wrap = {"monitor": VecMonitor, "stack": partial(VecFrameStack, n_stack=2), "normalize": VecNormalize}
    return wrap[kind](DummyVecEnv([make] * 2))


def keys(kind, **kwargs):
    return {"target": f"{__name__}:vec_env", "kwargs": {"kind": kind, **kwargs}}


@pytest.mark.parametrize("kind", ["plain", "monitor", "stack", "subproc"])
def test_a_vec_env_conforms_and_keeps_endings_and_final_observations(kind):
    with closing(make_envs(EnvSpec(**keys(kind)))) as envs:
        assert check_conformance(envs) == []
        envs.reset(ALL, [3, 4])
        endings = set()
        for _ in range(40):
            envs.send(np.zeros((2, 1), np.float32))
            step = envs.receive()
            if step.ended is None:
                continue
            for slot in np.flatnonzero(step.ended):
                length, tick = step.observation[slot, -2:]
                assert length == tick == step.reward[slot]
                assert (step.terminated[slot], step.truncated[slot]) == (length % 2 == 1, length % 2 == 0)
                endings.add(bool(step.terminated[slot]))
            envs.reset(step.ended)
    assert endings == {True, False}


def test_what_make_vec_env_gives_plays_the_same_episodes_as_the_bare_env(tmp_path):
    def episodes(name, env):
        spec = {"env": env, "train": {"steps": 32, "rollout_steps": 8}, "evaluate": {"episodes": 5}}
        return [(e["seed"], e["reward"], e["success"]) for e in by_index(run(tmp_path / name, spec)[1])]

    assert episodes("sb3", keys("plain")) == episodes("bare", {"target": "tests.tasks:Counter"})


def test_a_final_observation_that_a_worker_has_overwritten_is_warned_of(tmp_path, caplog):
    run(tmp_path, {"env": keys("reusing"), "policy": {"type": "random"}, "evaluate": {"episodes": 12}})
    assert "a final observation equals the next episode's first" in caplog.text


class Curriculum(Counter):
    def set_training_steps(self, steps):
        self._longest = steps


def curriculum(kind):
    makers = [Curriculum, partial(Counter, longest=1)]
    return SubprocVecEnv(makers, "fork") if kind == "subproc" else VecMonitor(DummyVecEnv(makers))


@pytest.mark.parametrize("kind", ["monitor", "subproc"])
def test_a_curriculum_inside_hears_the_step_count(kind):
    with closing(make_envs(EnvSpec(target=f"{__name__}:curriculum", kwargs={"kind": kind}))) as envs:
        envs.set_training_steps(100)
        lengths = envs.reset(ALL, [0, 1])[:, 0]
    assert lengths[0] > 6
    assert lengths[1] == 1


def test_vec_normalize_is_refused_since_it_would_scale_the_returns():
    with pytest.raises(UsageError, match=r"train\.normalize_rewards"):
        make_envs(EnvSpec(**keys("normalize")))


@pytest.mark.parametrize(
    ("name", "advice"),
    [("VecNormalize", "normalize_rewards"), ("VecFrameStack", "frame_stack"), ("VecMonitor", "env.target")],
)
def test_a_wrapper_of_vec_envs_is_refused_around_one_env(name, advice):
    wrappers = [{"target": f"stable_baselines3.common.vec_env:{name}"}]
    with pytest.raises(UsageError, match=f"{name} wraps a VecEnv.*{advice}"):
        make_envs(EnvSpec(id="CartPole-v1", wrappers=wrappers))


def monitored(wrapper_class=None):
    return make_vec_env("CartPole-v1", 2, wrapper_class=wrapper_class)


@pytest.mark.parametrize(
    "env",
    [
        {"id": "CartPole-v1", "num_envs": 2, "wrappers": [{"target": f"{Monitor.__module__}:Monitor"}]},
        {"target": f"{__name__}:monitored"},
        {"target": f"{__name__}:monitored", "kwargs": {"wrapper_class": TimeAwareObservation}},
    ],
)
def test_a_monitor_does_not_make_equal_envs_look_like_different_tasks(env):
    with closing(make_envs(EnvSpec(**env))) as envs:
        assert envs.alike is None


def test_a_real_machine_is_stepped_only_where_nothing_resets_it_unasked():
    assert make_envs(EnvSpec(**keys("plain", hardware=True))).hardware
    for kind in ("monitor", "subproc"):
        with pytest.raises(UsageError, match="a real machine can't be stepped in a VecEnv"):
            make_envs(EnvSpec(**keys(kind, hardware=True)))


@pytest.mark.parametrize(("fault", "timeout_s"), [("die", 60), ("hang", 0.1)])
def test_a_lost_worker_ends_the_run(fault, timeout_s):
    with closing(
        make_envs(EnvSpec(**keys("subproc", fault=fault, at=1), worker_timeout_s=timeout_s))
    ) as envs:
        envs.reset(ALL, [0, 1])
        envs.send(np.zeros((2, 1), np.float32))
        with pytest.raises(RollwrightError, match="a worker of the VecEnv"):
            envs.receive()

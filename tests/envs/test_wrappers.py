import logging
from contextlib import closing

import gymnasium
import numpy as np
import pytest

from rollwright.envs import SelectEntries
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.errors import UsageError
from tests.tasks import Counter, by_index, run

COUNTER = "tests.tasks:Counter"


def affine(env, times=1, plus=0):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward * times + plus)


class Arm(Counter):
    hardware, closed = True, 0

    def close(self):
        Arm.closed += 1


def replaced(env):
    return Counter()


def forgetful(env):
    gymnasium.Wrapper(env)


def wrapper(name, **kwargs):
    return {"target": f"{__name__}:{name}", "kwargs": kwargs}


@pytest.mark.parametrize("how", [{}, {"workers": 1}, {"chunk": 4}, {"max_episode_steps": 2}], ids=str)
def test_wrappers_see_each_tick_of_each_env_with_the_first_innermost(tmp_path, how):
    wrappers = [wrapper("affine", times=10), wrapper("affine", plus=1)]
    env = {"target": COUNTER, "num_envs": 2, "wrappers": wrappers, **how}
    _, folder = run(tmp_path, {"env": env, "policy": {"type": "random"}, "evaluate": {"episodes": 8}})
    episodes = by_index(folder)
    assert len(episodes) == 8
    for episode in episodes:
        assert episode["reward"] == sum(10 * tick + 1 for tick in range(1, episode["length"] + 1))


def test_an_id_may_name_its_module_and_a_wrapper_may_change_the_space():
    select = {"target": "rollwright.envs:SelectEntries", "kwargs": {"entries": [2, 0]}}
    with closing(make_envs(EnvSpec(id="gymnasium.envs:CartPole-v1", wrappers=[select]))) as envs:
        seen = envs.reset(np.ones(1, bool), [5])
    assert envs.observation_space.contains(seen[0])
    assert (seen[0] == gymnasium.make("CartPole-v1").reset(seed=5)[0][[2, 0]]).all()


@pytest.mark.parametrize("entries", [[], [2], [-1], [0.5], [True], 1, "0"])
def test_entries_that_the_observation_lacks_are_refused(entries):
    with pytest.raises(UsageError, match="entries from 0 to 1"):
        SelectEntries(Counter(), entries)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (wrapper("afine"), "did you mean 'affine'"),
        (wrapper("affine", minus=1), "the kwargs don't fit.*minus"),
        (wrapper("forgetful"), "gave a NoneType"),
        (wrapper("replaced"), "hides that the env moves a real machine"),
    ],
)
def test_a_wrong_wrapper_is_named_and_the_env_is_closed(wrong, message):
    before = Arm.closed
    with pytest.raises(UsageError, match=message) as refusal:
        make_envs(EnvSpec(target=f"{__name__}:Arm", wrappers=[wrapper("affine"), wrong]))
    assert refusal.value.keys == ("env", "wrappers", 1)
    assert Arm.closed == before + 1


def test_wrappers_are_refused_where_they_could_not_be_applied():
    wrappers = [wrapper("affine")]
    with pytest.raises(ValueError, match="don't apply to a remote robot"):
        EnvSpec(remote="127.0.0.1:1", wrappers=wrappers)
    with pytest.raises(UsageError, match="this env is batched"):
        make_envs(EnvSpec(target="gymnasium:make_vec", kwargs={"id": "CartPole-v1"}, wrappers=wrappers))


def test_a_normaliser_that_no_checkpoint_would_keep_is_warned_of(caplog):
    with caplog.at_level(logging.WARNING):
        make_envs(EnvSpec(target=COUNTER, wrappers=[{"target": "gymnasium.wrappers:NormalizeObservation"}]))
    assert "use train.normalize_observations" in caplog.text

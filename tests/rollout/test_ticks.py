"""A row for each tick, from every kind of local env."""

import time
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rollwright.data.arrays import same_trees
from rollwright.data.layout import Layout
from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.gym.vector import VectorEnvs
from rollwright.envs.interface import EnvWrapper
from rollwright.errors import UsageError
from rollwright.rollout.observer import Observer
from tests.hands import Track, track
from tests.rollout.playing import calling, play, play_on
from tests.tasks import Counter, Echo


def check_counter(log):
    for slot, episode in enumerate(log.episodes):
        ticks = list(range(episode.length))
        assert log.column(lambda t: t.observations, slot).tolist() == [[episode.length, n] for n in ticks]
        assert log.column(lambda t: t.rewards, slot).tolist() == [n + 1 for n in ticks]
        assert log.column(lambda t: t.intervention, slot).tolist() == [False] * episode.length
        assert log.column(lambda t: t.proposed == t.executed, slot).all()
    assert len({episode.length for episode in log.episodes}) > 1  # so a slot was idle


@pytest.mark.parametrize("keys", [{}, {"chunk": 1}, {"chunk": 4}, {"chunk": 4, "workers": 2}])
def test_each_tick_has_the_observation_before_it_though_the_env_reuses_its_buffer(keys):
    began = time.time()
    log = play({"target": "tests.tasks:Counter", "num_envs": 3, **keys})
    check_counter(log)
    times = log.column(lambda ticks: ticks.times).tolist()
    assert began <= times[0] and times == sorted(times) and times[-1] <= time.time()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_gives_its_ticks_in_any_autoreset_mode(mode):
    with closing(VectorEnvs(SyncVectorEnv([Counter] * 3, autoreset_mode=mode))) as env:
        check_counter(play_on(env))


def test_an_async_vector_env_gives_its_ticks():
    with closing(VectorEnvs(AsyncVectorEnv([Counter] * 2))) as env:
        check_counter(play_on(env))


def test_an_env_on_a_device_gives_its_ticks_on_the_host():
    from rollwright.envs.gpu.host import OnHost
    from rollwright.envs.gpu.tensors import TensorEnvs
    from tests.simulator import Ticker

    log = play_on(OnHost(TensorEnvs(Ticker(3))))
    for slot in range(3):
        assert log.column(lambda t: t.observations["policy"][:, 0], slot).tolist() == list(range(slot + 2))
        assert log.column(lambda t: t.rewards, slot).tolist() == list(range(1, slot + 3))


@pytest.mark.parametrize("chunk", [None, 4])
def test_cameras_have_a_frame_for_each_tick_and_actions_are_as_the_env_got_them(chunk):
    log = play(track(chunk=chunk), calling("tests.hands:plan", rows=chunk))
    assert log.column(lambda ticks: ticks.observations["image"][:, 0, 0, 0]).tolist() == list(range(10))
    assert log.executed() == log.column(lambda ticks: ticks.rewards).round(2).tolist()
    assert log.column(lambda ticks: ticks.proposed == ticks.executed).all()


def test_nested_spaces_come_through_workers_as_they_are_in_this_process():
    keys = {"target": "tests.tasks:Echo", "chunk": 3}
    here, there = (play(keys | {"workers": workers}).steps[0] for workers in (0, 1))
    assert list(map(len, here)) == [3, 2]
    for ours, theirs in zip(here, there, strict=True):
        assert same_trees((ours.observations, ours.executed), (theirs.observations, theirs.executed))
        assert same_trees(ours.proposed, theirs.proposed)
        assert type(theirs.executed["rest"]) is type(theirs.observations["goal"]) is tuple
        rows = Layout(Echo.observation_space, "observation").split(theirs.observations)
        assert all(map(Echo.observation_space.contains, rows))


@pytest.mark.parametrize("chunk", [None, 4])
def test_a_missing_reward_is_nan_on_its_own_tick(chunk):
    kwargs = {"fault": "missing reward", "at": 2}
    log = play({"target": "tests.tasks:Counter", "kwargs": kwargs, "chunk": chunk})
    np.testing.assert_array_equal(log.column(lambda ticks: ticks.rewards)[:3], [1, np.nan, 3])


def test_a_policy_can_see_the_ticks_inside_the_last_chunk():
    seen = []

    class Looking(Observer):
        def before_step(self, inputs, context):
            seen.append([info["ticks"].observations["state"][:, 0].tolist() for info in context.infos])

    play(track(chunk=4), observers=[Looking()])
    assert seen == [[], [[0, 1, 2, 3]], [[4, 5, 6, 7]]]


class Limited(Track):
    """Says what ran, as a RemoteEnv does: no more than 2, and on tick 5 the row of its own hand."""

    def step(self, action):
        by_hand = self.tick == 5
        ran = np.minimum(np.float32([-1]) if by_hand else action, 2)
        *result, info = super().step(ran.copy())
        return *result, {**info, "executed": ran[None], "intervention": np.array([by_hand])}

    def step_chunk(self, actions):
        raise AssertionError("it would hide the ticks")


@pytest.mark.parametrize(("chunk", "rows"), [(None, [1] * 10), (4, [4, 2, 4])])
def test_an_env_with_its_own_step_chunk_tells_what_ran_and_who_acted(chunk, rows):
    log = play({"target": f"{__name__}:Limited", "chunk": chunk}, calling("tests.hands:plan", rows=chunk))
    assert log.executed()[2:] == [2, 2, 2, -1, 2, 2, 2, 2]
    assert log.column(lambda ticks: ticks.intervention).nonzero()[0].tolist() == [5]
    assert list(map(len, log.steps[0])) == rows


def test_rows_in_other_coordinates_than_a_wrappers_are_never_passed_off_as_its_own():
    with (
        closing(
            LocalEnvs(lambda: gymnasium.wrappers.RescaleAction(Limited(), np.float32(-1), np.float32(1)), 1)
        ) as env,
        pytest.raises(UsageError, match="a hand acted inside a wrapper that changes actions"),
    ):
        play_on(env)


class Wordy(Counter):
    def step(self, action):
        *result, info = super().step(action)
        return *result, {**info, "executed": True, "intervention": 1, "ticks": 7}


@pytest.mark.parametrize("chunk", [None, 2])
def test_an_envs_own_info_under_the_same_keys_means_nothing_to_the_loop(chunk):
    log = play({"target": f"{__name__}:Wordy", "num_envs": 3, "chunk": chunk})
    check_counter(log)
    assert [episode.human_steps for episode in log.episodes] == [0, 0, 0]


def test_a_batched_env_that_hides_the_ticks_of_its_chunks_is_refused():
    class Silent(EnvWrapper):
        def request_ticks(self):
            pass

    with (
        closing(Silent(LocalEnvs(Track, 1, 4))) as env,
        pytest.raises(UsageError, match="ran 4 ticks in one"),
    ):
        play_on(env, 4)

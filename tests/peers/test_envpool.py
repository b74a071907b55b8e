"""`env.vector: envpool`, on the real EnvPool."""

from contextlib import closing

import gymnasium
import numpy as np
import psutil
import pytest

from rollwright.envs import check_conformance
from rollwright.envs.envpool import EnvPoolEnvs
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from rollwright.experiment.cores import SHARE_VARIABLE
from rollwright.policies.saved import Checkpoint
from tests.spaces import assert_trees_equal
from tests.tasks import by_index, run

pytestmark = pytest.mark.peers

ALL = np.ones(3, bool)
TRAIN = {"steps": 192, "rollout_steps": 16, "epochs": 1}


def keys(task="CartPole-v1", **more):
    return {"id": task, "vector": "envpool", "num_envs": 3, **more}


def pool(task="CartPole-v1", **more):
    return closing(make_envs(EnvSpec(**keys(task, **more))))


def step(envs, actions):
    envs.send(np.asarray(actions))
    return envs.receive()


@pytest.mark.parametrize(
    "task", ["CartPole-v1", "FrozenLake-v1", "Hopper-v5", "Pong-v5", "CheetahRun-v1", "FetchReach-v4"]
)
def test_it_conforms(task):
    with pool(task, max_episode_steps=7) as envs:
        check_conformance(envs, 30)


@pytest.mark.parametrize("threads", [1, 3])
def test_every_transition_is_gymnasiums_and_a_slot_without_an_episode_waits(threads):
    twin, random = gymnasium.make("CartPole-v1").unwrapped, np.random.default_rng(0)
    with pool(max_episode_steps=15, kwargs={"num_threads": threads}) as envs:
        seen, lengths, idle, endings = envs.reset(ALL, [5, 6, 7]), np.zeros(3), ~ALL, set()
        for _ in range(300):
            result = step(envs, actions := random.integers(2, size=3))
            lengths += result.ticks
            assert_trees_equal(result.ticks, ~idle * 1)
            assert_trees_equal(result.reward, ~idle * 1.0)
            assert_trees_equal(result.observation[idle], seen[idle])
            for slot in np.flatnonzero(~idle):
                twin.state, twin.steps_beyond_terminated = seen[slot].astype(float), None
                following, _, fell, _, _ = twin.step(actions[slot])
                np.testing.assert_allclose(result.observation[slot], following, atol=1e-5)
                ending = result.terminated[slot], result.truncated[slot]
                assert ending == ((False, True) if lengths[slot] == 15 else (fell, False))
                endings.add(ending)
            idle = idle | result.terminated | result.truncated
            starts = idle & (random.random(3) < 0.3)
            seen, idle, lengths[starts] = envs.reset(starts), idle & ~starts, 0
            assert (abs(seen[starts]) <= 0.05).all()
            assert_trees_equal(seen[~starts], result.observation[~starts])
        assert len(endings) == 3


def test_a_limit_holds_for_a_task_that_has_none_of_its_own():
    with pool("CliffWalking-v0", max_episode_steps=4) as envs:
        envs.reset(ALL, [1, 2, 3])
        for _ in range(2):
            assert [step(envs, [0, 0, 0]).truncated.all() for _ in range(4)] == [False, False, False, True]
            envs.reset(ALL)


def test_a_seed_repeats_whatever_the_threads_and_no_episode_is_shared(tmp_path, monkeypatch):
    starts, reset = [], EnvPoolEnvs.reset

    def noted(self, slots, seeds=None):
        observation = reset(self, slots, seeds)
        starts[-1] += [row.tobytes() for row in observation[slots]]
        return observation

    monkeypatch.setattr(EnvPoolEnvs, "reset", noted)
    weights = []
    for seed, threads in [(1, 1), (1, 2), (2, 1)]:
        starts.append([])
        spec = {"env": keys(kwargs={"num_threads": threads}), "train": TRAIN, "evaluate": {"episodes": 7}}
        tally, folder = run(tmp_path / f"{seed}-{threads}", spec, seed)
        assert (tally.steps, tally.episodes) == (192, 7)
        weights.append(Checkpoint.read(folder.checkpoint).state["network.actor.0.weight"])
    assert starts[0] == starts[1]
    assert_trees_equal(weights[0], weights[1])
    assert len({*starts[0], *starts[2]}) == len(starts[0]) + len(starts[2]) > 20


def test_an_evaluation_plays_the_same_episodes_whatever_came_before(tmp_path):
    _, trained = run(tmp_path / "a", {"env": keys(), "train": TRAIN, "evaluate": {"episodes": 6}})
    policy = {"type": "checkpoint", "path": str(trained.checkpoint)}
    _, again = run(tmp_path / "b", {"env": keys(), "policy": policy, "evaluate": {"episodes": 6}})
    assert by_index(again) == by_index(trained)


def test_kwargs_and_infos_are_the_tasks(tmp_path):
    env = keys("HalfCheetah-v5", max_episode_steps=5, kwargs={"ctrl_cost_weight": 0.0})
    env["info_keys"] = ["reward_ctrl", "reward_run"]
    tally, _ = run(tmp_path, {"env": env, "train": TRAIN, "evaluate": {"episodes": 4}})
    assert (tally.metrics["episode_length"], tally.metrics["Info/reward_ctrl"]) == (5, 0)
    assert tally.metrics["reward"] == pytest.approx(5 * tally.metrics["Info/reward_run"], abs=1e-4)
    assert read_scalars(tmp_path)["Info/reward_run"].values.all()


def test_an_info_of_many_numbers_has_no_mean(tmp_path):
    env = keys("Pong-v5", info_keys=["ram"], max_episode_steps=5)
    with pytest.raises(UsageError, match="only one number"):
        run(tmp_path, {"env": env, "policy": {"type": "random"}, "evaluate": {"episodes": 3}})


def test_what_it_trains_can_be_evaluated_in_gymnasiums_env(tmp_path):
    evaluate = {"episodes": 2, "env": {"vector": None}}
    env = keys("HalfCheetah-v5", max_episode_steps=5)
    _, folder = run(tmp_path, {"env": env, "train": TRAIN, "evaluate": evaluate})
    assert [episode["seed"] is not None for episode in by_index(folder)] == [True, True]


def test_a_video_has_each_frame(tmp_path):
    import av

    spec = {"env": keys(), "policy": {"type": "random"}, "evaluate": {"episodes": 1}, "video": {}}
    _, folder = run(tmp_path, spec)
    (path,) = folder.videos.rglob("*.mp4")
    with av.open(path) as video:
        assert len(list(video.decode())) == by_index(folder)[0]["length"] + 1


def test_no_thread_outlives_it():
    with pool(kwargs={"num_threads": 3}) as envs:
        before = psutil.Process().num_threads()
        for seed in range(3):
            envs.reset(ALL, [seed] * 3)
        assert psutil.Process().num_threads() > before
    assert psutil.Process().num_threads() == before


def test_its_threads_are_the_runs_share_of_the_cores(tmp_path, monkeypatch):
    import envpool

    made, make = [], envpool.make_gymnasium
    monkeypatch.setattr(envpool, "make_gymnasium", lambda *a, **k: made.append(make(*a, **k)) or made[-1])
    monkeypatch.setenv(SHARE_VARIABLE, "1")
    run(tmp_path, {"env": keys(), "policy": {"type": "random"}, "evaluate": {"episodes": 1}})
    assert [pool.config["num_threads"] for pool in made] == [1]


def test_an_action_of_the_wrong_size_never_reaches_the_pool():
    with pool("Hopper-v5") as envs:
        envs.reset(ALL, [1, 2, 3])
        with pytest.raises(ValueError, match="shape"):
            envs.send(np.zeros((3, 2)))


@pytest.mark.parametrize(
    ("env", "blamed", "message"),
    [
        (keys("Cartpole-v1"), ("id",), "no task 'Cartpole-v1'; did you mean 'CartPole-v1'"),
        (keys(kwargs={"gravity": 3}), ("kwargs",), "don't fit.*gravity"),
        (keys(kwargs={"num_threads": "two"}), ("kwargs",), "wrong type"),
        (keys(kwargs={"seed": 3}), ("kwargs", "seed"), "follow from the run's"),
        (keys(kwargs={"batch_size": 2}), ("kwargs", "batch_size"), "step together"),
        (keys("TicTacToe-v1"), ("id",), "several players"),
    ],
)
def test_a_mistake_is_blamed_on_its_key(env, blamed, message):
    with pytest.raises(UsageError, match=message) as caught:
        make_envs(EnvSpec(**env))
    assert tuple(caught.value.keys) == ("env", *blamed)

import threading

import gymnasium
import numpy as np
import pytest

from rollwright import timing
from rollwright.data.finite import NumberError
from rollwright.errors import UsageError
from rollwright.experiment.run.perform import Tally
from rollwright.rollout.evaluation import first_episode_seed
from tests.tasks import Counter, by_index, run

COUNTER = {"target": "tests.tasks:Counter"}
RANDOM = {"policy": {"type": "random"}, "evaluate": {"episodes": 20}}


class Swing:
    """Remembers how far its episode has come."""

    def reset(self):
        self.ticks = 0

    def __call__(self, observation):
        self.ticks += 1
        return np.float32([np.sin(self.ticks / 5) * observation[0]])


class BatchedSwing:
    ticks = 0

    def reset(self, starts):
        self.ticks = np.where(starts, 0, self.ticks)

    def __call__(self, observations):
        self.ticks = self.ticks + 1
        return np.float32(np.sin(self.ticks / 5) * observations[:, 0])[:, None]


class Steering:
    reset, act = Swing.reset, Swing.__call__


class Locked(Swing):
    def __init__(self):
        self.lock = threading.Lock()


steering, locked = Steering(), Locked()


class FromOne(Counter):
    action_space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(2, start=1), gymnasium.spaces.Box(1, 2)])

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(action)


def from_one():
    return gymnasium.vector.VectorWrapper(gymnasium.vector.SyncVectorEnv([FromOne] * 2))


def act_two(observation):
    return 2, [2.0]


def act_nan(observation):
    return [np.nan if observation[1] == 2 else 0.0]


def act_on_task(observation, task, gain):
    return [gain * (task == "push")]


def pendulum(policy, num_envs=1, **more):
    env = {"id": "Pendulum-v1", "num_envs": num_envs, "max_episode_steps": 15}
    return {"env": env, "policy": policy, "evaluate": {"episodes": 10}, **more}


@pytest.mark.parametrize(
    "policy", [{"type": "random"}, {"type": "mlp"}, {"type": "callable", "target": f"{__name__}:Swing"}]
)
def test_episodes_are_the_same_with_one_env_or_seven(policy, tmp_path):
    connectors = {"observation": [], "action": [{"type": "smooth"}]}
    one, seven = (run(tmp_path / str(n), pendulum(policy, n, connectors=connectors)) for n in (1, 7))
    assert by_index(one[1]) == by_index(seven[1])
    assert one[0].intervals == seven[0].intervals
    assert len({episode["reward"] for episode in by_index(one[1])}) == 10


def test_a_batched_callable_earns_what_one_for_each_env_does(tmp_path):
    each = run(tmp_path / "a", pendulum({"type": "callable", "target": f"{__name__}:Swing"}, 3))
    batched = {"type": "callable", "target": f"{__name__}:BatchedSwing", "batched": True}
    assert by_index(run(tmp_path / "b", pendulum(batched, 3))[1]) == by_index(each[1])


def callable_policy(name, **more):
    return {"type": "callable", "target": f"{__name__}:{name}", **more}


@pytest.mark.parametrize(("target", "num_envs"), [("steering.act", 3), ("locked", 1)])
def test_an_object_or_its_method_is_reset_and_remembers_each_env_apart(target, num_envs, tmp_path):
    expected = by_index(run(tmp_path / "a", pendulum(callable_policy("Swing")))[1])
    assert by_index(run(tmp_path / "b", pendulum(callable_policy(target), num_envs))[1]) == expected


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (callable_policy("locked"), "can't be copied"),
        (callable_policy("Swing", batched=True), "called with the mask"),
        (callable_policy("BatchedSwing"), "called with no argument"),
    ],
)
def test_a_callable_that_cant_serve_is_refused_before_the_first_step(policy, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        run(tmp_path, pendulum(policy, 2))


def test_an_idle_slot_of_a_vector_env_gets_an_action_of_its_space(tmp_path):
    spec = {"env": {"target": f"{__name__}:from_one"}, "policy": callable_policy("act_two"), "evaluate": {}}
    assert run(tmp_path, spec)[0].episodes == 10


def test_training_episodes_left_in_spare_slots_stay_out_of_the_evaluation(tmp_path):
    train = {"steps": 64, "rollout_steps": 8, "epochs": 1}
    tally, folder = run(
        tmp_path, {"env": {**COUNTER, "num_envs": 8}, "train": train, "evaluate": {"episodes": 2}}
    )
    assert {episode["index"] for episode in folder.read_episodes()} == {0, 1}
    assert tally.metrics["reward"] == np.mean([sum(range(e["length"] + 1)) for e in by_index(folder)])


def test_an_episodes_seed_replays_it_and_the_callable_gets_its_task(tmp_path):
    policy = {"type": "callable", "target": f"{__name__}:act_on_task", "kwargs": {"gain": 2}}
    episode = by_index(run(tmp_path, pendulum(policy, 3, task="push"))[1])[4]
    env = gymnasium.make("Pendulum-v1")
    env.reset(seed=episode["seed"])
    assert episode["reward"] == sum(env.step(np.float32([2]))[1] for _ in range(15))


def test_short_episodes_are_not_favoured(tmp_path):
    tally, folder = run(tmp_path, {"env": {**COUNTER, "num_envs": 30, "kwargs": {"longest": 50}}, **RANDOM})
    first = by_index(folder)[0]["seed"]
    lengths = [Counter(50).reset(seed=first + k)[0][0] for k in range(20)]
    assert [episode["length"] for episode in by_index(folder)] == lengths
    assert tally.metrics["episode_length"] == pytest.approx(np.mean(lengths))
    assert tally.metrics["success_rate"] == np.mean(np.array(lengths, int) % 2)
    assert (
        tally.intervals["success_rate"][0]
        < tally.metrics["success_rate"]
        < tally.intervals["success_rate"][1]
    )
    assert tally.steps == sum(lengths)


def test_an_env_without_seeds_plays_a_fixed_quota_in_each_slot(tmp_path):
    episodes = by_index(run(tmp_path, {"env": {**COUNTER, "num_envs": 3, "seedable": False}, **RANDOM})[1])
    assert {episode["seed"] for episode in episodes} == {None}
    for slot in range(3):
        env, played = Counter(), [episode["length"] for episode in episodes[slot::3]]
        assert played == [
            env.reset(seed=None if k else first_episode_seed(0) + slot)[0][0] for k in range(len(played))
        ]


def test_a_missing_reward_makes_the_return_and_the_mean_unknown(tmp_path):
    tally, folder = run(
        tmp_path, {"env": {**COUNTER, "kwargs": {"fault": "missing reward", "at": 1}}, **RANDOM}
    )
    assert [episode["reward"] is None for episode in by_index(folder)] == [True] + [False] * 19
    assert tally.metrics["reward"] is None
    assert tally.intervals["reward"] is None


def test_success_is_unknown_unless_the_env_or_the_file_says(tmp_path):
    assert run(tmp_path / "a", pendulum({"type": "random"}))[0].metrics["success_rate"] is None
    episodes = by_index(run(tmp_path / "b", {"env": COUNTER, "success": {"min_reward": 10}, **RANDOM})[1])
    assert [episode["success"] for episode in episodes] == [episode["length"] >= 4 for episode in episodes]


class Noting(Counter):
    def step(self, action):
        notes = {"gap": np.float32(0.5), "path": {1: np.array([1, np.nan])}, "kind": int, "reward": 99}
        return *super().step(action)[:4], {"episode_notes": notes}


def test_an_envs_notes_reach_the_episodes_line_as_strict_json(tmp_path):
    episode = by_index(run(tmp_path, {"env": {"target": f"{__name__}:Noting"}, **RANDOM})[1])[0]
    assert (episode["gap"], episode["path"], episode["kind"]) == (0.5, {"1": [1, None]}, "<class 'int'>")
    assert episode["reward"] != 99


class Long(Counter):
    def __init__(self, length):
        self.left = length

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.left -= 1
        return np.zeros(2, np.float32), 0.0, not self.left, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(("length", "warns"), [(100_000, False), (100_001, True)])
def test_an_episode_that_doesnt_end_gets_a_warning(length, warns, tmp_path, caplog):
    env = {"target": f"{__name__}:Long", "kwargs": {"length": length}}
    run(tmp_path, {"env": env, "policy": {"type": "mlp"}, "evaluate": {"episodes": 1}})
    assert ("set env.max_episode_steps" in caplog.text) == warns


def test_a_nan_action_names_the_step_and_leaves_no_mean(tmp_path):
    tally = Tally()
    spec = {"env": COUNTER, "policy": {"type": "callable", "target": f"{__name__}:act_nan"}, "evaluate": {}}
    with pytest.raises(NumberError, match=r"at step \d+: action of env 0 is NaN at index \[0\]"):
        run(tmp_path, spec, tally=tally)
    assert "reward" not in tally.metrics


def test_the_loop_is_timed_under_the_contracts_paths(tmp_path):
    run(tmp_path, pendulum({"type": "random"}, 5))
    counts = {path: stats.count for path, stats in timing.snapshot().items() if path.startswith("step")}
    assert counts == dict.fromkeys(
        ["step", "step/policy_inference", "step/env_step", "step/env_step/sim_step"], 30
    )

"""Envs as people really bring them, each with the score that is right for it."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import ClipReward, RecordEpisodeStatistics

from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.interface import EnvWrapper
from rollwright.errors import UsageError
from rollwright.events import read_scalars
from tests.tasks import by_index, run

TRAIN = {"steps": 120, "rollout_steps": 20, "batch_size": 20, "epochs": 1}


def played(folder, target, episodes=10, env=(), resume=False, seed=0, **keys):
    spec = {"env": {"target": f"{__name__}:{target}", **dict(env)}, "evaluate": {"episodes": episodes}}
    policy = {} if "train" in keys else {"policy": {"type": "random"}}
    tally, folder = run(folder, spec | policy | keys, seed, resume)
    return tally, by_index(folder)


class Task(gymnasium.Env):
    """Lasts `length` ticks, of which those in `flagged` show a success."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, length=8, flagged=(), key="success"):
        self.length, self.flagged, self.key = length, flagged, key

    def reset(self, *, seed=None, options=None):
        self.tick = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.tick += 1
        return (
            np.zeros(1, "f"),
            1.0,
            False,
            self.tick == self.length,
            {self.key: float(self.tick in self.flagged)},
        )


def two_tasks(kind="sync", mode="NextStep"):
    """One is solved in 2 ticks, and the other fails after 20."""
    makers = [lambda: Task(2, [2]), lambda: Task(20)]
    if kind == "async":
        return AsyncVectorEnv(makers, autoreset_mode=mode)
    env = SyncVectorEnv(makers, autoreset_mode=mode)
    return gymnasium.vector.VectorWrapper(env) if kind == "wrapped" else env


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("kind", ["sync", "wrapped", "async"])
def test_slots_with_different_tasks_play_equal_shares_and_get_a_score_each(kind, mode, tmp_path, caplog):
    tally, episodes = played(tmp_path, "two_tasks", 11, {"kwargs": {"kind": kind, "mode": mode}})
    assert (tally.metrics["success_rate"], tally.episodes, tally.stopped_early) == (0.5, 12, False)
    assert [episode["slot"] for episode in episodes] == [0, 1] * 6
    assert tally.slots == [
        {"slot": 0, "episodes": 6, "reward": 2, "episode_length": 2, "success_rate": 1},
        {"slot": 1, "episodes": 6, "reward": 20, "episode_length": 20, "success_rate": 0},
    ]
    assert "12 episodes in place of 11" in caplog.text


def test_equal_returns_get_no_interval(tmp_path):
    tally, _ = played(tmp_path, "Task")
    assert (tally.metrics["reward"], tally.intervals["reward"]) == (8, None)


def by_turns(made=[]):  # noqa: B006
    made.append(None)
    return Task(2, [2]) if len(made) % 2 else Task(20)


def test_a_target_that_gives_a_different_task_at_each_call_is_noticed(tmp_path):
    assert played(tmp_path, "by_turns", 20, {"num_envs": 2})[0].metrics["success_rate"] == 0.5


def unequal(by, made=[]):  # noqa: B006
    """Every other env is solved at once, and the others fail slowly."""
    made.append(None)
    easy, env = len(made) % 2, Hidden()
    if by == "limit":
        env._easy = None
        return gymnasium.wrappers.TimeLimit(env, 1 if easy else 20)
    env._easy = easy
    vars(env).update(
        {"dict": {"task": {"goal": [easy]}}, "array": {"map": np.full(3, easy)}, "nothing": {}}[by]
    )
    return env


class Hidden(Task):
    def step(self, action):
        self.tick += 1
        ends = self.tick == (1 if self._easy else 20)
        return np.zeros(1, "f"), 0.0, ends, False, {"success": self.tick == 1}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("by", "scores"), [("dict", 2), ("array", 2), ("limit", 2), ("nothing", 0)])
def test_one_function_that_makes_different_tasks_is_never_scored_by_their_speed(
    by, scores, workers, tmp_path
):
    tally, _ = played(tmp_path, "unequal", 20, {"num_envs": 2, "workers": workers, "kwargs": {"by": by}})
    assert (tally.metrics["success_rate"], len(tally.slots)) == (0.5, scores)


class Drawing(Task):
    """Draws as it is made, and has a number that only tells the copies apart."""

    def __init__(self):
        super().__init__()
        self._handle = self.np_random.random()


def told_apart(kind):
    env = {"sync": SyncVectorEnv, "async": AsyncVectorEnv}[kind]([Task] * 2)
    env.set_attr("length", [2, 20])
    env.set_attr("flagged", [(2,), ()])
    return env


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_slots_that_one_function_made_and_were_told_apart_later_are_not_scored_by_their_speed(kind, tmp_path):
    assert played(tmp_path, "told_apart", 20, {"kwargs": {"kind": kind}})[0].metrics["success_rate"] == 0.5


def registered(mode):
    return gymnasium.make_vec("CartPole-v1", 3, mode)


@pytest.mark.parametrize("mode", ["sync", "async", "vector_entry_point"])
def test_a_vector_env_of_one_id_plays_just_the_episodes_asked_for(mode, tmp_path):
    assert played(tmp_path, "registered", 7, {"kwargs": {"mode": mode}})[0].episodes == 7


@pytest.mark.parametrize(
    ("target", "env"),
    [("Task", {"num_envs": 4}), ("Drawing", {"num_envs": 4}), ("two_tasks", {"alike": True})],
)
def test_envs_known_to_be_alike_play_just_the_episodes_asked_for(target, env, tmp_path):
    tally, episodes = played(tmp_path, target, 7, env)
    assert (len(episodes), tally.slots) == (7, [])


def test_an_early_stop_ends_on_a_whole_round_of_different_tasks(tmp_path):
    gate = {"lower_thresholds": {"success_rate": {"value": 0.95, "confidence": 0.9}}, "stop_early": True}
    tally, _ = played(tmp_path, "two_tasks", 200, gate=gate)
    assert tally.stopped_early
    assert tally.metrics["success_rate"] == 0.5


@pytest.mark.parametrize("env", [{}, {"chunk": 4}, {"num_envs": 2, "workers": 1, "chunk": 4}], ids=str)
@pytest.mark.parametrize(
    ("success", "rate", "warns"),
    [
        (None, 0, True),
        ({"when": "any"}, 1, False),
        ({"when": "last"}, 0, False),
        ({"info": "solved"}, 0, True),
        ({"info": "solved", "when": "any"}, 1, False),
    ],
    ids=str,
)
def test_a_success_before_the_last_step_counts_or_is_warned_of(env, success, rate, warns, tmp_path, caplog):
    kwargs = {"flagged": [3], "key": (success or {}).get("info", "success")}
    tally, _ = played(tmp_path, "Task", 2, {**env, "kwargs": kwargs}, success=success)
    assert (tally.metrics["success_rate"], "success: {when: any}" in caplog.text) == (rate, warns)


class EveryOther(Task):
    wins = True

    def reset(self, **keys):
        self.flagged, self.wins = [3] * self.wins, not self.wins
        return super().reset(**keys)


def test_a_success_at_any_step_counts_for_its_own_episode_only_in_training_too(tmp_path):
    tally, _ = played(
        tmp_path, "EveryOther", train={**TRAIN, "steps": 32, "rollout_steps": 32}, success={"when": "any"}
    )
    assert tally.metrics["success_rate"] == read_scalars(tmp_path)["Rollout/Success Rate"].values[0] == 0.5


def test_an_env_that_never_tells_has_no_success_at_any_step(tmp_path):
    tally, _ = played(tmp_path, "Task", env={"kwargs": {"key": "other"}}, success={"when": "any"})
    assert tally.metrics["success_rate"] is None


@pytest.mark.parametrize(
    "rule", [{}, {"min_reward": 1, "when": "any"}, {"min_reward": 1, "info": "a"}], ids=str
)
def test_a_success_rule_that_says_nothing_or_two_things_is_refused(rule, tmp_path):
    with pytest.raises(ValueError, match="min_reward"):
        played(tmp_path, "Task", success=rule)


class Game(Task):
    """Three lives of four ticks, at 50 points a tick."""

    def __init__(self):
        super().__init__(12)

    def step(self, action):
        return np.zeros(1, "f"), 50.0, *super().step(action)[2:4], {}


class EpisodicLife(gymnasium.Wrapper):
    """As Atari's usual wrapper: each life ends an episode, and a reset goes on with the game."""

    over = True

    def reset(self, **keys):
        return self.env.reset(**keys) if self.over else (np.zeros(1, "f"), {})

    def step(self, action):
        observation, reward, _, self.over, info = self.env.step(action)
        return observation, reward, self.unwrapped.tick % 4 == 0, False, info


def atari(vector=None):
    def one():
        return ClipReward(EpisodicLife(RecordEpisodeStatistics(Game())), -1, 1)

    return (
        gymnasium.vector.VectorWrapper(SyncVectorEnv([one] * 2, autoreset_mode=vector)) if vector else one()
    )


def test_returns_that_differ_from_the_envs_own_statistics_are_warned_of(tmp_path, caplog):
    assert played(tmp_path, "atari")[0].metrics["reward"] == 4
    assert caplog.text.count("a return of 600, and the rewards since its last reset sum to 4") == 1


@pytest.mark.parametrize(
    "train", [{}, {"train": {**TRAIN, "steps": 126}}], ids=["evaluation", "after training"]
)
@pytest.mark.parametrize(
    "env",
    [
        {},
        {"num_envs": 3},
        {"chunk": 3},
        *({"kwargs": {"vector": m}} for m in ("NextStep", "SameStep", "Disabled")),
    ],
    ids=str,
)
def test_the_envs_own_statistics_give_whole_games_unclipped(env, train, tmp_path, caplog):
    _, episodes = played(tmp_path, "atari", 6, {**env, "episode_statistics": True}, **train)
    assert [(episode["reward"], episode["length"]) for episode in episodes] == [(600, 12)] * 6
    assert "own statistics" not in caplog.text
    if train:
        assert set(read_scalars(tmp_path)["Rollout/Reward"].values) == {600}


class LosesALife(Task):
    def step(self, action):
        return np.zeros(1, "f"), 1.0, True, False, {"lives": np.int32(2)}


def test_an_ending_with_lives_left_is_warned_of_where_the_env_has_no_statistics(tmp_path, caplog):
    played(tmp_path, "LosesALife")
    assert caplog.text.count("returns are those of one life") == 1


def monitored():
    return RecordEpisodeStatistics(Task())


class Numbered(Task):
    def step(self, action):
        return *super().step(action)[:4], {"episode": 7}


@pytest.mark.parametrize("target", ["monitored", "Numbered"])
def test_statistics_that_agree_or_are_none_bring_no_warning(target, tmp_path, caplog):
    assert (played(tmp_path, target)[0].metrics["reward"], caplog.text) == (8, "")


class Quitter(gymnasium.Wrapper):
    """Ends the first episode from outside the statistics, or with `always` each."""

    def __init__(self, always=False):
        super().__init__(monitored())
        self.always, self.quits = always, True

    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        quits, self.quits = self.quits, self.always
        return observation, reward, quits, truncated, info


@pytest.mark.parametrize(
    ("target", "env"),
    [
        ("Task", {}),
        ("monitored", {"max_episode_steps": 5}),
        ("Quitter", {}),
        ("Quitter", {"kwargs": {"always": True}}),
    ],
    ids=str,
)
def test_an_episode_that_the_statistics_miss_is_never_dropped_as_a_lost_life(target, env, tmp_path):
    with pytest.raises(UsageError, match="ended without an info"):
        played(tmp_path, target, env={**env, "episode_statistics": True})


class SeededOnce(Task):
    """As EnvPool: only the constructor takes a seed."""

    def __init__(self, seed=42):
        super().__init__(1)
        self.random = np.random.default_rng(seed)

    def step(self, action):
        return np.zeros(1, "f"), self.random.random(), True, False, {}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_seed_kwarg_gives_each_run_and_env_other_episodes_and_each_seed_the_same(workers, tmp_path):
    env = {"seed_kwarg": "seed", "num_envs": 2, "workers": workers, "seedable": False}
    first, again, other = (
        [e["reward"] for e in played(tmp_path / str(n), "SeededOnce", 4, env, seed=seed)[1]]
        for n, seed in enumerate([1, 1, 2])
    )
    assert first == again
    assert len({*first, *other}) == 8


@pytest.mark.parametrize("seedable", [True, False])
def test_envs_that_are_copies_of_each_other_count_once(seedable, tmp_path, caplog):
    alone, _ = played(tmp_path / "a", "SeededOnce", 3)
    assert caplog.text == ""
    four, _ = played(tmp_path / "b", "SeededOnce", 12, {"num_envs": 4, "seedable": seedable})
    assert (four.intervals, four.copied_episodes) == (alone.intervals, [1, 2, 3, 5, 6, 7, 9, 10, 11])
    assert "only 3 of 12 count" in caplog.text


def test_a_resume_under_a_seed_kwarg_repeats_no_episode(tmp_path):
    env = {"seed_kwarg": "seed", "seedable": False}
    played(tmp_path, "SeededOnce", 3, env)
    assert len({e["reward"] for e in played(tmp_path, "SeededOnce", 6, env, resume=True)[1]}) == 6


def test_a_seed_kwarg_that_the_target_lacks_or_the_kwargs_fix_is_refused(tmp_path):
    with pytest.raises(UsageError, match="unexpected keyword argument 'seed'"):
        played(tmp_path, "Task", env={"seed_kwarg": "seed"})
    with pytest.raises(ValueError, match="kwargs fixes 'seed'"):
        played(tmp_path, "SeededOnce", env={"seed_kwarg": "seed", "kwargs": {"seed": 1}})


SPACES = {
    "box": spaces.Box(-1, 1, (2,)),
    "discrete": spaces.Discrete(3, start=-1),
    "nested": spaces.Dict(dials=spaces.MultiDiscrete([2, 3]), bits=spaces.MultiBinary(2)),
}


class Spaced(Task):
    def __init__(self, space):
        super().__init__()
        self.action_space = SPACES[space]


def constant(observation, action):
    return action


@pytest.mark.parametrize(
    ("space", "action", "warning"),
    [
        ("box", [1, -1], None),
        ("box", [0, 7.5], "action of env 0 is 7.5 at index [1], outside"),
        ("discrete", -1, None),
        ("discrete", 2, "action of env 0 is 2, outside the env's Discrete(3, start=-1)"),
        ("nested", {"dials": [1, 2], "bits": [0, 1]}, None),
        ("nested", {"dials": [2, 2], "bits": [0, 1]}, "action 'dials' of env 0 is 2 at index [0]"),
        ("nested", {"dials": [1, 2], "bits": [0, -1]}, "action 'bits' of env 0 is -1 at index [1]"),
    ],
)
def test_an_action_outside_the_space_is_named_once(space, action, warning, tmp_path, caplog):
    policy = {"type": "callable", "target": f"{__name__}:constant", "kwargs": {"action": action}}
    played(tmp_path, "Spaced", 4, {"num_envs": 3, "kwargs": {"space": space}}, policy=policy)
    assert len(caplog.records) == bool(warning)
    assert (warning or "") in caplog.text


ODD = {
    "text": "False",
    "list": [False],
    "half": 0.5,
    "nan": float("nan"),
    "none": None,
    "pair": np.zeros(2),
    "digits": "1.0",
    "imaginary": 1j,
    "numpy": np.bool_(False),
    "array": np.zeros(1),
    "zero": 0,
}


class Odd(Task):
    def __init__(self, place, value, at):
        super().__init__()
        self.odd = place, ODD[value], at

    def step(self, action):
        result, (place, value, at) = list(super().step(action)), self.odd
        if self.tick == at:
            result[place] = value
        return tuple(result)


@pytest.mark.parametrize("env", [{}, {"chunk": 4}, {"num_envs": 2}], ids=str)
@pytest.mark.parametrize("at", [1, 3])
@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        *((2, value, "terminated is") for value in ("text", "list", "half", "nan")),
        (3, "text", "truncated is 'False'"),
        *((1, value, "a reward must be one number") for value in ("none", "pair", "digits", "imaginary")),
        *((4, value, "with a dict as info") for value in ("text", "list")),
    ],
)
def test_a_flag_reward_or_info_of_an_odd_type_is_refused_at_any_step(
    env, at, place, value, message, tmp_path
):
    with pytest.raises(ValueError, match=message):
        played(tmp_path, "Odd", env={**env, "kwargs": {"place": place, "value": value, "at": at}})


@pytest.mark.parametrize("value", ["numpy", "array", "zero", "none"])
def test_a_flag_that_can_only_mean_false_is_false(value, tmp_path):
    tally, _ = played(tmp_path, "Odd", env={"kwargs": {"place": 2, "value": value, "at": 1}})
    assert tally.metrics["episode_length"] == 8


class OddVector(gymnasium.vector.VectorWrapper):
    def __init__(self, place, value):
        super().__init__(SyncVectorEnv([Task] * 2))
        self.odd = place, [ODD[value]] * 2

    def step(self, actions):
        result = list(super().step(actions))
        result[self.odd[0]] = self.odd[1]
        return result


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (2, "text", "terminated is"),
        (3, "half", "truncated is"),
        (1, "digits", "a reward must"),
        (4, "text", "info is"),
    ],
)
def test_a_vector_envs_odd_values_are_refused_too(place, value, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        played(tmp_path, "OddVector", env={"kwargs": {"place": place, "value": value}})


class Rig(EnvWrapper):
    """Its operator stops the second episode at its first tick, when it has earned 1."""

    def __init__(self):
        super().__init__(LocalEnvs(lambda: Task(8, [8]), 1))
        self.names = Rig.names = []

    def name_episode(self, slot, name):
        self.names.append(name)

    def receive(self):
        step, cut = self.env.receive(), np.ones(1, bool)
        info = {"cut_short": True, "end_reason": "fault", "fault": "servo 3", "is_success": True}
        return replace(step, truncated=cut, ended=cut, infos=[info]) if self.names[-1] == "1" else step

    def interruptions(self):
        return [{"cause": "fault", "text": "servo 3", "count": 1}] * ("1" in self.names)


@pytest.mark.parametrize("success", [None, {"min_reward": 0}], ids=str)
def test_an_episode_cut_short_from_outside_is_a_failure_without_a_return(success, tmp_path):
    tally, episodes = played(tmp_path, "Rig", 3, success=success)
    assert [(e["reward"], e["success"]) for e in episodes] == [(8, True), (None, False), (8, True)]
    assert (episodes[1]["end_reason"], episodes[1]["fault"]) == ("fault", "servo 3")
    assert (tally.metrics["reward"], tally.metrics["success_rate"]) == (None, pytest.approx(2 / 3))
    assert tally.interruptions == [{"cause": "fault", "text": "servo 3", "count": 1}]
    assert Rig.names == ["0", "1", "2"]

"""A hand on a local env: which rows run, and what the agent forgets."""

import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rollwright.envs.gym import hand
from rollwright.envs.gym.hand import TeleopError
from rollwright.errors import UsageError
from rollwright.rollout.observer import Observer
from tests.hands import Scripted, Track, plan, teleop, track
from tests.rollout.playing import calling, operator, play

SMOOTH = {"action": [{"type": "smooth", "alpha": 0.5}]}


@pytest.fixture(autouse=True)
def _forget_hands():
    Scripted.made.clear()


def planned(chunk=None, connectors=None, observers=(), **keys):
    return play(track(chunk=chunk, **keys), calling("tests.hands:plan", rows=chunk), connectors, observers)


def test_the_hand_is_read_before_each_tick_and_outranks_the_policy():
    log = planned(teleop=teleop(ticks=[2, 3]))
    assert log.executed() == [0, 1.01, -1, -1, 4.04, 5.05, 6.06, 7.07, 8.08, 9.09]
    assert log.column(lambda ticks: ticks.rewards).round(2).tolist() == log.executed()
    np.testing.assert_allclose(Scripted.made[0].reads, [(n, n * 1.01) for n in range(10)], rtol=1e-6)
    np.testing.assert_allclose(log.column(lambda t: t.proposed[:, 0]), np.arange(10) * 1.01, rtol=1e-6)
    assert log.column(lambda ticks: ticks.observations["state"][:, 0]).tolist() == list(range(10))


@pytest.mark.parametrize(
    ("ticks", "rows", "executed"),
    [
        ([1], [2, 4, 4], [0, -1, 2.02, 3.02, 4.02, 5.02, 6.06, 7.06, 8.06, 9.06]),
        ([2, 3, 4, 5], [4, 2, 4], [0, 1, -1, -1, -1, -1, 6.06, 7.06, 8.06, 9.06]),
        ([3], [4, 4, 2], [0, 1, 2, -1, 4.04, 5.04, 6.04, 7.04, 8.08, 9.08]),
        ([0, 2, 9], [1, 2, 4, 3], [-1, 1.01, -1, 3.03, 4.03, 5.03, 6.03, 7.07, 8.07, -1]),
    ],
)
def test_a_chunk_ends_when_the_hand_lets_go_and_no_older_row_runs(ticks, rows, executed):
    log = planned(4, teleop=teleop(ticks=ticks))
    assert log.executed() == executed
    assert list(map(len, log.steps[0])) == rows
    assert log.column(lambda step: step.intervention).nonzero()[0].tolist() == ticks
    assert (log.episodes[0].length, log.episodes[0].human_steps) == (10, len(ticks))


def sync_tracks():
    return SyncVectorEnv([Track] * 2)


def async_tracks():
    return AsyncVectorEnv([Track])


@pytest.mark.parametrize("keys", [{"num_envs": 2}, {"target": f"{__name__}:sync_tracks"}])
def test_each_slot_has_its_own_hand_which_is_reset_and_closed(keys):
    planned(teleop=teleop(), **keys)
    first, second = Scripted.made
    assert first.env is not second.env
    assert [(one.resets, len(one.reads), one.closes) for one in Scripted.made] == [(1, 10, 1)] * 2


def test_a_hand_acts_in_its_envs_worker_as_it_does_here():
    here, there = (planned(4, teleop=teleop(ticks=[2, 5]), num_envs=2, workers=n) for n in (0, 1))
    assert len(Scripted.made) == 2
    assert there.executed(1) == here.executed(1)
    assert [episode.human_steps for episode in there.episodes] == [2, 2]


@pytest.mark.parametrize("chunk", [None, 4])
def test_an_operator_acts_alone_and_nothing_is_proposed(chunk):
    log = play(track(chunk=chunk, teleop=teleop(target=[3])), operator)
    assert log.executed() == [3] * 10
    assert Scripted.made[0].reads == [(tick, None) for tick in range(10)]
    assert np.isnan(log.column(lambda ticks: ticks.proposed)).all()
    assert (log.episodes[0].success, log.episodes[0].assisted) == (True, False)


class Hesitant:
    def __init__(self, every):
        self.every, self.reads = every, 0

    def read(self, observation, proposed):
        self.reads += 1
        return None if self.reads % self.every else 1


def cart(name, **kwargs):
    return {"id": "CartPole-v1", "teleop": {"target": f"{__name__}:{name}", "kwargs": kwargs}}


def test_the_env_waits_for_an_operator_that_gives_no_target_but_not_for_ever(monkeypatch):
    monkeypatch.setattr(hand, "_POLL_S", 0)
    log = play(cart("Hesitant", every=3), operator)
    assert set(log.column(lambda ticks: ticks.executed)) == {1}
    assert np.isnan(log.column(lambda ticks: ticks.proposed)).all()
    monkeypatch.setattr(hand, "_GIVE_UP_AFTER_S", -1)
    with pytest.raises(TeleopError, match="Hesitant gave no target"):
        play(cart("Hesitant", every=3), operator)


@pytest.mark.parametrize("chunk", [None, 4])
def test_smoothing_restarts_after_a_take_over_in_that_slot_alone(chunk):
    class OnlyFirst(Observer):
        def before_reset(self, slots, context):
            Scripted.made[-1].ticks = ()

    log = planned(chunk, SMOOTH, [OnlyFirst()], teleop=teleop(ticks=[1, 2]), num_envs=2)
    assert log.executed(0)[:4] == [0, -1, -1, 3.03]
    assert log.executed(1) == planned(chunk, SMOOTH).executed()


class Queued:
    """Plans four rows at a time, and gives one a step."""

    def reset(self, slots=None):
        self.rows = []

    def __call__(self, observation):
        batched = observation["state"].ndim == 2
        self.rows = self.rows or list(plan({"state": observation["state"].reshape(2)}, 4))
        return self.rows.pop(0)[None] if batched else self.rows.pop(0)


@pytest.mark.parametrize("batched", [False, True])
def test_a_users_policy_drops_the_actions_that_it_had_queued(batched):
    log = play(track(teleop=teleop(ticks=[1])), calling(f"{__name__}:Queued", batched))
    assert log.executed()[:5] == [0, -1, 2.02, 3.02, 4.02]


class LastActions(Observer):
    def __init__(self):
        self.seen = []

    def before_step(self, inputs, context):
        self.seen.append(inputs["previous_action"][0].tolist())


@pytest.mark.parametrize(("chunk", "seen"), [(None, [[0], [0], [-1]]), (4, [[0] * 4, [0, -1, -1, -1]])])
def test_the_last_action_is_the_one_that_ran(chunk, seen):
    last = LastActions()
    planned(chunk, {"observation": [{"type": "previous"}]}, [last], teleop=teleop(ticks=[1]))
    assert last.seen[: len(seen)] == seen


def test_a_target_beyond_the_action_space_is_held_to_it():
    assert planned(teleop=teleop(ticks=[0], target=[1e6])).executed()[0] == 50


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ([np.nan], "its target is NaN"),
        ([np.inf], "its target is infinite"),
        ([1, 2], r"its target has shape \(2,\), expected \(1,\)"),
        (1, r"its target has shape \(\), expected \(1,\)"),
        (["left"], "its target holds .*'left'.*, expected numbers"),
    ],
)
def test_a_target_that_is_no_action_is_an_error_and_never_runs(target, said):
    with pytest.raises(TeleopError, match=f"the teleop Scripted can't be followed: {said}"):
        planned(teleop=teleop(ticks=[3], target=target))
    assert (Scripted.made[0].env.tick, Scripted.made[0].closes) == (3, 1)


class Fixed:
    def __init__(self, target):
        self.target = target

    def read(self, observation, proposed):
        if self.target == "raise":
            raise OSError("unplugged")
        return self.target


@pytest.mark.parametrize(
    ("target", "said"),
    [
        (2, r"is 2, outside the env's Discrete\(2\)"),
        (0.5, "holds 0.5, which is no int64"),
        ("raise", r"Fixed raised OSError: unplugged \(.*test_takeover.py, line \d+\)"),
    ],
)
def test_a_choice_that_the_env_lacks_or_an_exception_is_named(target, said):
    with pytest.raises(TeleopError, match=said):
        play(cart("Fixed", target=target))


def the_same(kept=Fixed(None)):  # noqa: B008
    return kept


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"target": f"{__name__}:async_tracks", "teleop": teleop()}, "a batched env doesn't allow"),
        (track(teleop={"target": "tests.hands:Track"}), r"no read\(observation, proposed\)"),
        (track(teleop=teleop(tick=3)), "the kwargs don't fit"),
        (track(teleop={"target": f"{__name__}:the_same"}, num_envs=2), "the same object twice"),
    ],
)
def test_a_teleop_that_cannot_work_is_refused_at_its_key(keys, said):
    with pytest.raises(UsageError, match=said) as refusal:
        play(keys)
    assert refusal.value.keys == ("env", "teleop")


@pytest.mark.parametrize(
    "keys", [{"remote": "127.0.0.1:1", "teleop": teleop()}, track(teleop={"type": "keyboard"})]
)
def test_a_robots_teleop_belongs_in_the_robot_file(keys):
    with pytest.raises(ValueError, match="robot file"):
        play(keys)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_operator_without_a_teleop_is_refused(workers):
    with pytest.raises(UsageError, match=r"needs a teleop; set env\.teleop"):
        play(track(workers=workers), operator)

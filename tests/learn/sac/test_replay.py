import math
from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from rollwright.connectors import EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.data.context import Context
from rollwright.envs.interface import Step
from rollwright.errors import UsageError
from rollwright.learn.sac import replay_files
from rollwright.learn.sac.actions import ActionRows
from rollwright.learn.sac.batches import Batches
from rollwright.learn.sac.collector import Collector
from rollwright.learn.sac.replay import Replay
from rollwright.learn.sac.replay_files import ReplayFiles
from rollwright.learn.sac.segments import Ending, Segment
from rollwright.policies.config import PolicyConfig
from rollwright.policies.spec import MlpSpec
from rollwright.rollout.observer import Transition

LINE = spaces.Box(-100, 100, (1,), np.float32)


def segment(rewards, ending=Ending.OPEN, starts=True, slot=0, first=0, success=False, human=()):
    """Observation t is t, and so is action t."""
    count = len(rewards)
    ticks = np.float32(first + np.arange(count + bool(ending)))[:, None]
    hand = np.isin(np.arange(count), human)
    return Segment(
        slot,
        starts,
        ending,
        success,
        [ticks],
        ticks[:count],
        ticks[:count, :0],
        np.array(rewards, float),
        hand,
        np.ones(count, bool),
    )


def filled(*segments, chunk=1):
    replay = Replay(1, 0, chunk, gamma=0.5)
    for one in segments:
        replay.add(one, False)
    return replay


@pytest.mark.parametrize(
    ("ending", "discount"), [(Ending.TERMINATED, [0, 0]), (Ending.TRUNCATED, [0.25, 0.5])]
)
def test_a_time_limit_is_worth_its_final_observation_and_the_tasks_own_end_nothing(ending, discount):
    outcome = filled(segment([1, 2], ending), segment([9, 9], ending)).outcome(np.arange(2), 3)
    assert outcome.reward.tolist() == [2, 2]
    assert outcome.discount.tolist() == discount
    assert outcome.next.tolist() == [2, 2]
    assert outcome.known.all()


def test_an_episode_goes_on_in_its_own_slots_next_segment():
    replay = filled(segment([1]), segment([100], slot=1), segment([2, 4], starts=False, first=1))
    outcome = replay.outcome(np.array([0, 1, 3]), 2)
    assert outcome.known.tolist() == [True, False, False]
    assert (outcome.reward[0], outcome.next[0]) == (2, 3)


def test_an_episode_that_a_kill_left_open_never_leads_into_the_next():
    outcome = filled(segment([1, 1]), segment([5, 5], Ending.TERMINATED)).outcome(np.arange(2), 3)
    assert outcome.known.tolist() == [True, False]
    assert (outcome.reward[0], outcome.discount[0]) == (1, 0.5)


@pytest.mark.parametrize(("chunk", "known"), [(1, [True, False, True]), (2, [False, False, True])])
def test_a_missing_reward_is_never_taken_for_zero(chunk, known):
    replay = filled(segment([1, math.nan, 1], Ending.TERMINATED, success=True), chunk=chunk)
    outcome = replay.outcome(np.arange(3), 3)
    assert outcome.known.tolist() == known
    assert outcome.floor.tolist() == [-np.inf, -np.inf, 1]
    assert (outcome.reward[0], outcome.discount[0], outcome.next[0]) == (1, 0.5, 1)


def test_a_hands_ticks_are_in_both_buffers_and_a_failed_policys_are_not_imitated():
    replay = filled(segment([0] * 4, Ending.TRUNCATED, human=[1, 2]), chunk=3)
    assert replay.online.rows.tolist() == [0, 1, 2, 3]
    assert replay.taught.rows.tolist() == [1, 2]
    assert replay.imitated(replay.chunks(np.array([1])))[0] == pytest.approx([0.2, 0.2, 0])
    assert not len(replay.successful.rows)


@pytest.mark.parametrize(("hold", "imitated"), [(11, 0), (0, 0), (50, 1)], ids=["target", "no move", "push"])
def test_a_hand_that_holds_still_as_it_takes_over_is_not_imitated_until_it_moves(tmp_path, hold, imitated):
    env = EnvSpaces(LINE, spaces.Box(-50, 50, (1,), np.float32), None)
    config = PolicyConfig.for_env(env, {}, MlpSpec(), ConnectorsSpec(), False)
    batches = Batches(config, config.pipelines(), 0.9, False, tmp_path)
    first = segment([0] * 3, human=[1, 2], first=10)
    rest = segment([0, 0, 0, 1], Ending.TERMINATED, starts=False, success=True, human=range(4), first=13)
    batches.add(replace(first, actions=np.float32([[0], [hold], [hold]])), False)
    batches.add(replace(rest, actions=np.float32([[hold], [15], [15], [17]])), False)
    assert batches.replay.imitated(np.arange(7)[:, None])[:, 0].tolist() == [0, *[imitated] * 3, 1, 1, 1]


def test_a_correction_is_never_shown_what_the_frozen_policy_said_later():
    ticks, replay = segment([0] * 6), Replay(1, 1, 3, gamma=0.5)
    replay.add(replace(ticks, base=ticks.actions, asked=np.isin(range(6), [0, 3, 5])), False)
    assert replay.base(replay.chunks(np.arange(4)))[..., 0].tolist() == [
        [0, 1, 2],
        [1, 2, 2],
        [2, 2, 2],
        [3, 4, 4],
    ]
    assert replay.askings(np.arange(6)).tolist() == [0, 0, 0, 3, 3, 5]


def test_a_success_is_imitated_but_for_what_led_to_a_take_over():
    replay = filled(segment([0] * 29 + [1], Ending.TERMINATED, success=True, human=range(20, 25)))
    assert replay.successful.rows.tolist() == [*range(5), *range(25, 30)]
    assert replay.imitated(np.arange(30)[:, None])[:, 0].tolist() == [1] * 5 + [0] * 15 + [1] * 10


@pytest.mark.parametrize(("ending", "greatest"), [(Ending.TRUNCATED, 2), (Ending.TERMINATED, 1.5)])
def test_the_returns_seen_reach_as_far_as_a_value_can(ending, greatest):
    assert filled(*[segment([1, 1], ending)] * 10).greatest_return == pytest.approx(greatest, abs=1e-4)


@pytest.mark.parametrize(("ending", "mean"), [(Ending.TRUNCATED, 50), (Ending.TERMINATED, 66)])
def test_later_ticks_are_likelier_only_where_the_task_ends_episodes(tmp_path, ending, mean):
    config = PolicyConfig.for_env(EnvSpaces(LINE, LINE, None), {}, MlpSpec(), ConnectorsSpec(), False)
    batches = Batches(config, config.pipelines(), 0.9, False, tmp_path)
    batches.add(segment([1] * 100, ending), False)
    ticks = batches.transitions(2000, np.random.default_rng(0))["now"]["inputs"]
    assert ticks.mean() == pytest.approx(mean, abs=3)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_returns_seen_reach_a_prize_that_follows_costs(sign):
    replay = filled(segment(sign * np.array([-4, -4, 2]), Ending.TERMINATED))
    assert [replay.least_return, replay.greatest_return] == sorted([-6 * sign, 2 * sign])


def test_nothing_of_a_void_episode_is_drawn():
    kept, struck = segment([0], Ending.TRUNCATED, human=[0]), segment([0, 0], human=[1])
    replay = filled(kept, struck, segment([math.nan], Ending.VOID, starts=False, human=[0]))
    assert replay.online.rows.tolist() == replay.taught.rows.tolist() == [0]


@pytest.mark.parametrize("chunk", [None, 2])
@pytest.mark.parametrize(
    "observation",
    [
        [{"type": "frame_stack", "frames": 3}],
        [{"type": "frame_stack", "frames": 2}, {"type": "previous"}],
        [{"type": "previous"}, {"type": "frame_stack", "frames": 2}],
    ],
)
def test_a_minibatch_holds_what_the_policy_saw_and_said_through_its_connectors(tmp_path, observation, chunk):
    moves = [{"type": "delta_to_absolute", "position": "", "scale": 4}, {"type": "smooth", "alpha": 0.5}]
    shape = (chunk, 1) if chunk else (1,)
    env = EnvSpaces(LINE, spaces.Box(-100, 100, shape, np.float32), chunk)
    config = PolicyConfig.for_env(
        env, {}, MlpSpec(), ConnectorsSpec(observation=observation, action=moves), False
    )
    played, random = config.pipelines(), np.random.default_rng(0)
    context, at, said, rows = Context(np.ones(1, bool), [0], [None]), np.float32([[1]]), {}, []
    for _ in range(6):
        context.observation, action = at, np.float32(random.uniform(-1, 1, (1, *shape)))
        said[played.observation(at, context).tobytes()] = action.ravel()
        context.last_action = played.action(action, context)
        for row in context.last_action.reshape(-1, 1):
            rows.append((at[0], row))
            at = row[None] + 0.25
        context.starts, context.last_reward = None, np.array([chunk or 1])
    seen, executed = map(np.array, zip(*rows, strict=True))
    batches = Batches(config, config.pipelines(), 0.9, False, tmp_path)
    for part in np.array_split(np.arange(len(rows)), 4):
        columns = (
            executed[part],
            executed[part, :0],
            np.ones(len(part)),
            np.zeros(len(part), bool),
            part % (chunk or 1) == 0,
        )
        batches.add(Segment(0, part[0] == 0, Ending.OPEN, False, [seen[part]], *columns), False)

    batch = batches.transitions(300, random)
    drawn = {
        inputs.tobytes(): action
        for inputs, action in zip(batch["now"]["inputs"], batch["action"], strict=True)
    }
    for inputs, action in said.items():
        np.testing.assert_allclose(drawn[inputs], action, atol=1e-4)


class Steps:
    """Feeds a collector by hand."""

    def __init__(self):
        env = SimpleNamespace(
            observation_space=LINE, has_final_observations=True, has_operator=False, num_envs=1
        )
        self.collector = Collector(env, ActionRows(LINE, None), None, probe=None)

    def __call__(self, reward=0.0, ticks=1, terminated=False, missing=False, late=None):
        one, flag = np.zeros((1, 1), np.float32), np.array([terminated])
        step = Step(one, np.array([reward]), flag, flag & False, np.array([ticks]), [{}], flag)
        step.missing, step.late = np.array([True]) if missing else None, late and {0: late}
        self.collector.on_transition(Transition(one, one, one, [None], False, step, 0.0))


def test_a_late_reward_holds_its_tick_back_and_one_that_never_comes_is_missing():
    step, soon, never = Steps(), Future(), Future()
    for keys in ({"reward": 1}, {"late": soon}, {"missing": True}, {"late": never}, {"reward": 2}):
        step(**keys)
    assert [one.rewards.tolist() for one in step.collector.take(wait=False)] == [[1]]
    soon.set_result(7)
    np.testing.assert_equal(step.collector.take(wait=False)[0].rewards, [7, math.nan])
    np.testing.assert_equal(step.collector.take_rest()[0].rewards, [math.nan, 2])


def test_a_success_that_comes_while_the_arm_waits_goes_to_the_last_tick_that_ran():
    step = Steps()
    step()
    assert step.collector.take() == []
    step(reward=1, ticks=0, terminated=True)
    (taken,) = step.collector.take()
    assert (taken.rewards.tolist(), taken.ending) == ([1], Ending.TERMINATED)


def test_a_wait_for_a_reward_that_ends_in_a_fault_loses_no_episode():
    step, failed = Steps(), Future()
    failed.set_exception(ConnectionError("the scorer is gone"))
    step(reward=1, terminated=True)
    step(late=failed)
    step(reward=2)
    with pytest.raises(ConnectionError):
        step.collector.take()
    np.testing.assert_equal([one.rewards for one in step.collector.take_rest()], [[1], [math.nan, 2]])


@pytest.mark.parametrize("stray", ["._000000.safetensors", "000000 (copy).safetensors"])
def test_what_a_file_manager_leaves_beside_the_files_is_not_counted(tmp_path, stray):
    files = ReplayFiles(tmp_path)
    files.add([segment([1, 2])])
    files.write()
    (tmp_path / stray).write_bytes(b"attributes")
    assert ReplayFiles(tmp_path).steps().all == 2


def test_files_are_only_added_to_and_a_damaged_one_is_named(tmp_path):
    segments = [segment([1, math.nan]), segment([3], Ending.TRUNCATED, starts=False, human=[0])]
    for one in segments:
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        files = ReplayFiles(tmp_path)
        files.add([one])
        files.write()
        assert all(path.read_bytes() == content for path, content in before.items())
    np.testing.assert_equal(
        [vars(one) for one in ReplayFiles(tmp_path).read()], [vars(one) for one in segments]
    )
    (tmp_path / "000001.safetensors").write_bytes(b"torn")
    with pytest.raises(UsageError, match=r"000001\.safetensors is missing or damaged"):
        list(ReplayFiles(tmp_path).read())


def test_a_file_of_a_later_release_is_not_called_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_files, "FORMAT_VERSION", 99)
    files = ReplayFiles(tmp_path)
    files.add([segment([1])])
    files.write()
    with pytest.raises(UsageError, match=r"upgrade Rollwright to open it$"):
        ReplayFiles(tmp_path).steps()

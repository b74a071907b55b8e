import itertools

import gymnasium
import numpy as np
import pytest

from rollwright.errors import UsageError
from rollwright.robot import ScriptedOperator, SimArmEnv
from tests.robot.drivers.sim_arm.test_pick import CLOSED, OPEN, UP, begin, go, lift, pick_env


def play(env, policy=lambda observation: None, operator=None):
    """The rest of an episode: its success, and the operator's target or None for each tick."""
    operator = operator or ScriptedOperator(env)
    operator.reset()
    observation, targets = None, []
    while True:
        proposed = policy(observation)
        targets.append(operator.read(observation, proposed))
        observation, _, success, cut, _ = env.step(proposed if targets[-1] is None else targets[-1])
        if success or cut:
            return success, targets


def spells(targets):
    """Who had the arm, in turn."""
    return [who for who, _ in itertools.groupby("policy" if row is None else "hand" for row in targets)]


@pytest.mark.parametrize(("control_hz", "max_speed"), [(10, 2.0), (30, 2.0), (10, 0.6), (4, 2.0)])
def test_alone_it_succeeds_at_a_persons_pace(control_hz, max_speed):
    env = pick_env(control_hz=control_hz, max_speed=max_speed)
    operator = ScriptedOperator(env)
    for seed in range(4):
        env.reset(seed=seed)
        success, targets = play(env, operator=operator)
        assert success
        assert len(targets) > 3.5 * control_hz
        assert all(target in env.action_space for target in targets)


def test_it_reacts_late_and_its_errors_follow_from_both_seeds():
    env = pick_env()
    runs = []
    for seed in (0, 0, 1):
        env.reset(seed=7)
        runs.append(np.array(play(env, operator=ScriptedOperator(env, seed=seed))[1]))
    assert np.array_equal(runs[0][0], runs[0][1])
    assert np.array_equal(runs[0], runs[1])
    assert np.abs(runs[0][:30] - runs[2][:30]).max() > 0.05


@pytest.mark.parametrize(
    "start", [[1.2, 0, 2.2, 0.8], [-1.2, 1.9, 0.9, 0], [0, 2, 2.2, 0.3], [1.1, 1.5, 0, 0]]
)
def test_it_starts_from_wherever_the_arm_is_without_a_jump(start):
    env = pick_env(start=start)
    env.reset(seed=0)
    success, targets = play(env)
    assert success
    assert targets[0] == pytest.approx(start, abs=0.01)


def test_it_fetches_a_cube_that_it_drops():
    env = pick_env()
    env.reset(seed=0)
    operator = ScriptedOperator(env)
    while not env.step(target := operator.read(None, None))[4]["lifted"]:
        pass
    for _ in range(5):
        observation = env.step([*operator.read(None, None)[:3], OPEN])[0]
    assert target[-1] == CLOSED
    assert observation["objects"][2] < 0.03
    assert any(env.step(operator.read(None, None))[2] for _ in range(100))


def test_it_drags_a_cube_clear_that_lies_against_the_bowl():
    env = pick_env()
    cube, bowl = begin(env, 0)
    lift(env, cube)
    beside = bowl * (1 - 0.115 / np.linalg.norm(bowl))
    go(env, beside + UP * 1.2, CLOSED)
    left = go(env, beside + UP * 0.7, OPEN)[-1][0]["objects"]
    assert 0.09 < np.linalg.norm(left[:2] - bowl[:2]) < 0.12
    assert play(env)[0]


def test_it_leaves_a_good_policy_alone_even_in_ticks_with_no_row():
    env = pick_env()
    for seed in range(4):
        env.reset(seed=seed)
        policy, operator = ScriptedOperator(env, seed=1), ScriptedOperator(env)
        for tick in itertools.count():
            row = policy.read(None, None)
            assert operator.read(None, None if tick % 4 == 3 else row) is None
            if env.step(row)[2]:
                break


def test_it_helps_a_stalled_policy_through_one_stage_at_a_time():
    env = pick_env()
    env.reset(seed=0)
    success, targets = play(
        env, lambda seen: np.zeros(4) if seen is None else seen["position"] * [1, 1, 1, 0]
    )
    assert success
    assert spells(targets)[:4] == ["policy", "hand", "policy", "hand"]
    assert 15 <= [row is None for row in targets].index(False) <= 20


def test_it_does_not_wait_for_a_policy_that_goes_wrong_and_in_the_end_finishes_the_task():
    env = pick_env(episode_duration_s=30)
    env.reset(seed=0)
    operator = ScriptedOperator(env, patience_s=100)
    success, targets = play(env, lambda _: np.array([-0.3, 0.2, 2.0, OPEN]), operator)
    assert success
    assert spells(targets) == ["policy", "hand"] * 3


@pytest.mark.parametrize("make", [SimArmEnv, lambda: gymnasium.make("Pendulum-v1"), lambda: None])
def test_it_refuses_any_other_task(make):
    with pytest.raises(UsageError, match="`task: pick`"):
        ScriptedOperator(make())


@pytest.mark.parametrize(
    ("name", "value"), [("speed", 0), ("reaction_s", "slow"), ("aim_error_m", np.nan), ("seed", -1)]
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(UsageError, match=f"`{name}` must be"):
        ScriptedOperator(pick_env(), **{name: value})

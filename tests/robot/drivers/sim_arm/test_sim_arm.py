import threading

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rollwright.errors import UsageError
from rollwright.robot.drivers.sim_arm.driver import SimArm
from rollwright.robot.drivers.sim_arm.env import SimArmEnv

RAISED = np.array([0.5, 1.3, 1.2, 0.4])


def raised_arm(**options):
    arm = SimArm(**options)
    arm.reset(0)
    arm.set_torque(True)
    arm.command(RAISED)
    arm.advance(1.0)
    return arm


def solve(to_target):
    """The one arm's pose that puts the tip on the target seen from home, by the law of cosines."""
    home_tip = 0.25 * np.array([np.sin(-0.9) + np.sin(1.7), 0, np.cos(-0.9) + np.cos(1.7)])
    x, y, z = home_tip + to_target
    half_bend = np.arccos(np.linalg.norm([x, y, z]) / 0.5)
    return np.array(
        [np.arctan2(y, x), np.arctan2(np.hypot(x, y), z) - half_bend + 0.9, 2.6 - 2 * half_bend, 0]
    )


def centre_of(image, channel):
    others = np.delete(image, channel, axis=-1).max(axis=-1)
    pixels = np.argwhere((image[..., channel] > 150) & (others < 50))
    assert len(pixels)
    return pixels.mean(axis=0)


@pytest.mark.parametrize("arms", [1, 2])
def test_home_is_safe_without_torque(arms):
    arm = SimArm(arms)
    arm.advance(10.0)
    assert np.abs(arm.position()).max() < 1e-3


def test_a_raised_arm_holds_with_torque_and_falls_without():
    arm = raised_arm()
    assert arm.position() == pytest.approx(RAISED, abs=0.01)
    arm.set_torque(False)
    for _ in range(60):
        arm.advance(1 / 30)
        assert arm.observe() in arm.observation_space
    assert arm.position()[1] > RAISED[1] + 0.5


def test_torque_on_pulls_to_the_old_target_as_a_real_servo_does():
    arm = raised_arm()
    arm.set_torque(False)
    arm.advance(2.0)
    arm.set_torque(True)
    arm.advance(1.0)
    assert arm.position() == pytest.approx(RAISED, abs=0.01)


def test_reset_moves_the_target_by_its_seed_and_never_a_raised_arm():
    arm = raised_arm()
    seen = []
    for seed in (1, 2, 1):
        arm.reset(seed)
        seen.append(arm.observe())
    assert np.array_equal(seen[0]["position"], seen[1]["position"])
    assert not np.allclose(seen[0]["to_target"], seen[1]["to_target"])
    assert np.array_equal(seen[0]["to_target"], seen[2]["to_target"])


@pytest.mark.parametrize("seed", range(10))
def test_every_target_is_away_from_home_and_can_be_reached_within_an_episode(seed):
    env = SimArmEnv(camera=False)
    observation, _ = env.reset(seed=seed)
    pose = solve(observation["to_target"])
    steps = [env.step(pose) for _ in range(60)]
    assert [steps[0][4]["is_success"], steps[-1][4]["is_success"]] == [False, True]
    assert all(step[2:4] == (step[0]["distance"][0] < 0.05, False) for step in steps)
    assert -steps[0][1] == pytest.approx(steps[0][0]["distance"][0])
    assert steps[-1][0]["distance"][0] < 0.005


def test_an_episode_without_success_is_cut_by_the_clock():
    env = SimArmEnv(camera=False, episode_duration_s=0.5)
    env.reset(seed=0)
    assert [env.step(np.zeros(4))[2:4] for _ in range(15)] == [(False, False)] * 14 + [(False, True)]


def test_a_parked_arm_starts_a_seeded_episode_as_a_new_one_does():
    used, new = raised_arm(), SimArm()
    used.command(np.array([0.02, 0, 0, 0.5]))
    used.advance(2.0)
    used.set_torque(False)
    for arm in (used, new):
        arm.reset(7)
    np.testing.assert_equal(used.observe(), new.observe())


def test_two_arms_succeed_only_together():
    env = SimArmEnv(arms=2, camera=False)
    assert env.joint_names[::4] == ["left_base", "right_base"]
    left, right = map(solve, env.reset(seed=0)[0]["to_target"].reshape(2, 3))
    for pose, success in [(np.r_[left, 0, 0, 0, 0], False), (np.r_[left, right], True)]:
        assert [env.step(pose) for _ in range(40)][-1][4]["is_success"] is success


def test_the_picture_shows_the_red_tip_arrive_on_the_green_ball():
    env = SimArmEnv(image_size=[90, 121])
    first, _ = env.reset(seed=3)
    last = [env.step(solve(first["to_target"])) for _ in range(40)][-1][0]
    gaps = [np.linalg.norm(centre_of(o["image"], 0) - centre_of(o["image"], 1)) for o in (first, last)]
    assert first["image"].shape == (90, 121, 3)
    assert gaps[0] > 10
    assert gaps[1] < 3


def test_other_threads_observe_whole_states_and_disturb_nothing():
    arm, alone = SimArm(), SimArm()
    seen = []
    watcher = threading.Thread(target=lambda: seen.extend(arm.observe() for _ in range(50)))
    watcher.start()
    for each in (arm, alone):
        each.set_torque(True)
        for share in np.linspace(0, 1, 300):
            each.command(share * RAISED)
            each.advance(1 / 30)
    watcher.join()
    assert np.array_equal(arm.position(), alone.position())
    assert sum(observation in arm.observation_space for observation in seen) == 50


def test_the_local_env_keeps_to_its_speed_limit():
    env = SimArmEnv(camera=False, control_hz=10, max_speed=0.5)
    env.reset(seed=0)
    position = [env.step(RAISED) for _ in range(10)][-1][0]["position"]
    assert position == pytest.approx([0.5, 0.5, 0.5, 0.4], abs=0.02)


@pytest.mark.filterwarnings("ignore:.*(symmetric and normalized|alternative render modes)")
def test_the_local_env_passes_gymnasiums_checker():
    check_env(SimArmEnv())


@pytest.mark.parametrize("action", [[0, np.nan, 0, 0], [0, np.inf, 0, 0], [0.0], np.zeros((2, 4))])
def test_a_bad_action_is_refused(action):
    for take in (SimArmEnv().step, SimArm().command):
        with pytest.raises(ValueError, match="4 finite joint targets"):
            take(np.array(action))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("arms", 3),
        ("arms", True),
        ("camera", "no"),
        ("image_size", 64),
        ("image_size", [64, 10**6]),
        ("control_hz", 0),
        ("max_speed", np.nan),
        ("episode_duration_s", "2"),
    ],
)
def test_a_bad_option_is_named(option, value):
    with pytest.raises(UsageError, match=f"`{option}` must be"):
        SimArmEnv(**{option: value})

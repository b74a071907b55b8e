import math

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rollwright.errors import UsageError
from rollwright.robot import SimArmEnv
from rollwright.robot.drivers.sim_arm.driver import SimArm
from rollwright.robot.drivers.sim_arm.pick.model import joints_for

OPEN, CLOSED = 0.8, 0.0
UP = np.array([0, 0, 0.08])


def pick_env(**options):
    return SimArmEnv(
        **{"task": "pick", "control_hz": 10, "camera": False, "object_positions": True, **options}
    )


def begin(env, seed):
    return env.reset(seed=seed)[0]["objects"].reshape(2, 3)


def pose_at(point, gripper):
    return joints_for(math.atan2(point[1], point[0]), math.hypot(*point[:2]), point[2], gripper)


def go(env, point, gripper, seconds=0.8):
    return [env.step(pose_at(point, gripper)) for _ in range(round(seconds * env.control_hz))]


def lift(env, cube):
    steps = go(env, cube + UP, OPEN, 1.2) + go(env, cube, OPEN) + go(env, cube, CLOSED)
    return steps + go(env, cube + UP, CLOSED)


def place(env, cube, over):
    return lift(env, cube) + go(env, over + UP * 1.2, CLOSED) + go(env, over + UP * 0.7, OPEN, 1.5)


def stages(step):
    return [name for name in ("grasped", "lifted", "placed") if step[4][name]]


def colours(image):
    red, green, blue = np.moveaxis(image.astype(int), -1, 0)
    return {
        "cube": (red > 120) & (green < 70),
        "bowl": blue > red + 60,
        "jaws": (green > 100) & (blue < 60),
    }


@pytest.mark.parametrize("control_hz", [10, 30])
def test_the_stages_come_in_order_and_only_success_is_rewarded(control_hz):
    env = pick_env(control_hz=control_hz)
    steps = place(env, *begin(env, 0))
    end = [step[2] for step in steps].index(True)
    assert [step[1] for step in steps[: end + 1]] == [0] * end + [1]
    assert list(dict.fromkeys(" ".join(stages(step)) for step in steps)) == [
        "",
        "grasped",
        "grasped lifted",
        "grasped lifted placed",
    ]
    assert env.reset()[1] == {"grasped": False, "lifted": False, "placed": False}


def test_the_jaws_hold_the_cube_without_creep_until_they_open():
    env = pick_env()
    cube, _ = begin(env, 1)
    lifted = lift(env, cube)[-1][0]["objects"][2]
    assert lifted > 0.09
    assert go(env, cube + UP, CLOSED, 10)[-1][0]["objects"][2] == pytest.approx(lifted, abs=0.002)
    assert go(env, cube + UP, OPEN)[-1][0]["objects"][2] == pytest.approx(0.02, abs=0.001)


def test_a_cube_held_in_the_bowl_is_no_success_until_it_is_let_go_and_has_rested():
    env = pick_env()
    cube, bowl = begin(env, 2)
    bottom = bowl + UP / 4
    held = lift(env, cube) + go(env, bowl + UP * 1.2, CLOSED) + go(env, bottom, CLOSED, 2)
    assert held[-1][0]["objects"][:3] == pytest.approx(bottom, abs=0.01)
    assert not any(step[2] for step in held)
    assert 2 <= [step[2] for step in go(env, bottom, OPEN)].index(True) <= 5


def test_a_cube_beside_the_bowl_is_no_success():
    env = pick_env()
    cube, bowl = begin(env, 3)
    steps = place(env, cube, bowl * (1 - 0.115 / np.linalg.norm(bowl)))
    assert stages(steps[-1]) == ["grasped", "lifted"]


def test_closed_jaws_that_stand_on_the_cube_neither_grasp_it_nor_press_it_through_the_table():
    env = pick_env()
    cube, _ = begin(env, 4)
    steps = go(env, cube + UP, CLOSED, 1.2) + go(env, cube + UP / 4, CLOSED, 2)
    assert stages(steps[-1]) == []
    assert steps[-1][0]["objects"][:3] == pytest.approx(cube, abs=0.005)


def test_random_motion_never_succeeds_and_stays_within_the_spaces():
    env = pick_env()
    env.action_space.seed(0)
    for seed in range(8):
        env.reset(seed=seed)
        steps = [env.step(action) for _ in range(20) for action in [env.action_space.sample()] * 10]
        assert [step[2:4] for step in steps] == [(False, False)] * 199 + [(False, True)]
        assert all(step[0] in env.observation_space for step in steps)


def test_the_motion_that_solves_one_scene_solves_few_others():
    env = pick_env()
    solved = 0
    for seed in range(20):
        other = begin(env, seed + 100)
        begin(env, seed)
        solved += place(env, *other)[-1][2]
    assert solved <= 6


def test_a_seed_decides_the_episode_whatever_came_before():
    used, new = pick_env(camera=True), pick_env(camera=True)
    lift(used, begin(used, 1)[0])
    np.testing.assert_equal(*(place(env, *begin(env, 5))[-1] for env in (used, new)))


@pytest.mark.parametrize("seed", range(5))
def test_it_can_be_done_by_coarse_taps_on_one_joint_at_a_time(seed):
    env = pick_env(episode_duration_s=60)
    cube, bowl = begin(env, seed)
    grasp, release = (np.round(pose_at(point, OPEN) / 0.05) * 0.05 for point in (cube, bowl + UP * 0.7))
    base, shoulder, elbow, gripper = range(4)
    keys = [(gripper, OPEN), (base, grasp[base]), (elbow, grasp[elbow]), (shoulder, grasp[shoulder])]
    keys += [(gripper, CLOSED), (shoulder, 1.3), (base, release[base]), (elbow, release[elbow])]
    keys += [(shoulder, release[shoulder]), (gripper, OPEN)]
    target = np.zeros(4)
    for joint, value in keys:
        while abs(value - target[joint]) > 0.01:
            target[joint] += math.copysign(0.05, value - target[joint])
            step = env.step(target)
    assert step[2]


def test_the_picture_shows_cube_bowl_and_jaws_at_each_step_and_follows_the_cube():
    env = pick_env(camera=True)
    starts = []
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        row, column = np.argwhere(colours(observation["image"])["cube"]).mean(axis=0)
        starts.append([row, column, *observation["objects"][:2]])
    assert np.diag(np.corrcoef(np.transpose(starts)), k=2).min() > 0.98
    for step in place(env, *begin(env, 0))[6:]:
        assert min(mask.sum() for mask in colours(step[0]["image"]).values()) >= 10


@pytest.mark.parametrize("size", [(16, 16), (90, 121), (700, 64)])
def test_the_picture_has_the_size_asked_for(size):
    observation = SimArm(task="pick", image_size=size).observe()
    assert set(observation) == {"position", "image"}
    assert observation["image"].shape == (*size, 3)


def test_home_is_safe_without_torque():
    arm = SimArm(task="pick")
    arm.advance(10.0)
    assert np.abs(arm.position()).max() < 1e-3


def test_a_duration_that_is_given_holds_even_if_it_is_the_default_of_reach():
    env = pick_env(episode_duration_s=2.0)
    env.reset(seed=0)
    assert [env.step(np.zeros(4))[3] for _ in range(20)] == [False] * 19 + [True]


@pytest.mark.filterwarnings("ignore:.*(symmetric and normalized|alternative render modes|infinity)")
def test_it_passes_gymnasiums_checker():
    check_env(pick_env(camera=True))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"task": "Pick"}, "task"),
        ({"task": ["pick"]}, "task"),
        ({"task": "pick", "arms": 2}, "arms"),
        ({"task": "pick", "object_positions": "yes"}, "object_positions"),
        ({"object_positions": True}, "object_positions"),
    ],
)
def test_a_bad_option_is_named(options, named):
    with pytest.raises(UsageError, match=f"`{named}` must be"):
        SimArmEnv(**options)


def test_a_hand_that_has_pressed_on_the_bowl_can_always_be_lifted():
    arm = SimArm(task="pick", camera=False, object_positions=True)
    for seed in range(40):
        random = np.random.default_rng(seed)
        arm.reset(seed)
        near = arm.observe()["objects"][3:] + random.uniform(-0.08, 0.08, 3) * [1, 1, 0]
        arm.teleport(target := pose_at(near + UP, random.uniform(0, OPEN)))
        arm.set_torque(True)
        for _ in range(10):
            goal = pose_at(near + random.normal(0, 0.025, 3), random.uniform(0, OPEN))
            arm.command(target := goal.clip(target - 0.2, target + 0.2))
            arm.advance(0.1)
        for shoulder in np.linspace(target[1], 0, 11):
            arm.command(np.array([target[0], shoulder, *target[2:]]))
            arm.advance(0.1)
        assert arm.position()[1] < 0.3, seed

import os
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from rollwright.envs.gym.local import LocalEnvs
from rollwright.errors import UsageError
from rollwright.learn.data.env import DatasetEnv
from rollwright.learn.data.episodes import read_episodes
from rollwright.learn.data.source import DataSource
from rollwright.learn.data.spec import DataSpec
from tests.learn.demonstrations import ARM, Arm, Spot, demonstrate, reach
from tests.tasks import run


def read(path, env=Arm, **keys):
    with closing(LocalEnvs(env, 1)) as envs:
        return read_episodes([DataSource(DataSpec(path=str(path), **keys), Path(path))], envs, None)


def variant(base, **attributes):
    return type("Variant", (base,), attributes)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    policy = {"type": "callable", "target": "tests.learn.demonstrations:reach"}
    keys = {"env": ARM, "policy": policy, "evaluate": {"episodes": 2}, "record": {}}
    return run(tmp_path_factory.mktemp("recording"), keys)[1]


def test_a_recording_gives_back_what_the_env_gave_and_took(recording):
    episode, line = read(recording.path)[1], recording.read_episodes()[1]
    env = Arm()
    seen = env.reset(seed=line["seed"])[0]
    for rows, action in zip(episode.observations(1), episode.actions(), strict=True):
        np.testing.assert_equal({key: value[0] for key, value in rows.items()}, seen)
        seen = env.step(action)[0]
    np.testing.assert_equal(episode.final_observation()["position"][0], seen["position"])
    assert episode.rewards().sum() == pytest.approx(line["reward"], rel=1e-5)
    assert (episode.success(), episode.terminated(), episode.interventions().any()) == (True, False, False)


@pytest.mark.parametrize(
    ("changes", "what", "dataset", "env"),
    [
        ({"joint_names": ("lift", "pan")}, "the joints' order", "['pan', 'lift']", "['lift', 'pan']"),
        ({"joint_names": ("pan", "wrist")}, "the joints", "['pan', 'lift']", "['pan', 'wrist']"),
        ({"units": "rad"}, "the units", "deg", "rad"),
        ({"control_hz": 30}, "the rate", "10 Hz", "30 Hz"),
        ({"action_space": spaces.Box(0, 180, (3,))}, "the action", "float32(2,)", "float32(3,)"),
    ],
)
def test_a_recording_of_another_arm_is_refused_with_both_sides(recording, changes, what, dataset, env):
    with pytest.raises(UsageError) as refusal:
        read(recording.path, variant(Arm, **changes))
    assert f"  {what}\n    dataset: {dataset}\n    env:     {env}" in str(refusal.value)
    assert refusal.value.keys == ("train", "data", 0)


@pytest.mark.parametrize("convert", [np.radians, lambda degrees: degrees * 10])
def test_units_that_nobody_states_show_in_the_actions_range(tmp_path, convert):
    path = demonstrate(tmp_path, Arm(), lambda seen: convert(seen["goal"]), episodes=1)
    with pytest.raises(UsageError, match=r"range of pan, so the units probably differ\n.*\n.*0 to 180"):
        read(path)


def test_lerobots_names_for_joints_fit(tmp_path):
    assert len(read(demonstrate(tmp_path, Arm(), reach, episodes=1, names=["pan.pos", "lift.pos"]))) == 1


def test_a_camera_must_be_there_at_its_size_and_may_have_another_name(tmp_path):
    path = demonstrate(tmp_path, Spot(), lambda _: [1], episodes=1)
    wrist = variant(Spot, observation_space=spaces.Dict(wrist=Spot.observation_space["top"]))
    larger = variant(Spot, observation_space=spaces.Dict(top=spaces.Box(0, 255, (64, 96, 3), np.uint8)))
    with pytest.raises(UsageError, match=r"no column observation.images.wrist, only observation.images.top"):
        read(path, wrist)
    with pytest.raises(UsageError, match=r"dataset: pictures 32 high and 48 wide.*\n.*64 high and 96 wide"):
        read(path, larger)
    (episode,) = read(path, wrist, columns={"wrist": "observation.images.top"})
    assert next(episode.observations(4))["wrist"].max() > 200


def test_episodes_are_chosen_by_outcome_count_or_index(tmp_path):
    path = demonstrate(
        tmp_path, Arm(), reach, 4, next_success=lambda episode, tick: (episode % 2, tick) == (1, 10)
    )

    def chosen(episodes):
        return [int(episode.name.split()[1]) for episode in read(path, episodes=episodes)]

    assert list(map(chosen, ["successful", "failed", 3, [3, 0]])) == [[1, 3], [0, 2], [0, 1, 2], [3, 0]]
    with pytest.raises(UsageError, match="has 4 episodes, and none numbered 4"):
        chosen([4])


def test_a_dataset_without_outcomes_has_no_successes_to_choose(tmp_path):
    with pytest.raises(UsageError, match=r"no column next\.success"):
        read(demonstrate(tmp_path, Arm(), reach, 1), episodes="successful")


def test_a_nan_is_refused_with_its_place(tmp_path):
    with pytest.raises(UsageError, match=r"episode 0 of .* NaN or an infinity in action, at row 0"):
        read(demonstrate(tmp_path, Arm(), lambda _: np.full(2, np.nan), 1))


@pytest.mark.parametrize(
    ("column", "use"),
    [
        ("next_success", lambda path: read(path, episodes="successful")),
        ("next_success", lambda path: read(path)[0].success()),
        ("intervention", lambda path: read(path)[0].interventions()),
        ("next_done", lambda path: read(path)[0].terminated()),
        ("next_truncated", lambda path: read(path)[0].terminated()),
    ],
)
def test_a_missing_flag_is_not_taken_for_a_set_one(tmp_path, column, use):
    flags = dict.fromkeys(["next_done", "next_truncated"], lambda episode, tick: tick == 10)
    flags[column] = lambda episode, tick: np.nan if tick == 10 else 0.0
    path = demonstrate(tmp_path, Arm(), reach, 1, **flags)
    with pytest.raises(UsageError, match=f"NaN or an infinity in {column.replace('_', '.')}, at row 10"):
        use(path)


def test_a_reward_may_be_missing_but_not_infinite(tmp_path):
    def reward(episode, tick):
        return (np.nan, np.inf)[episode] if tick == 3 else 0.5

    missing, infinite = read(demonstrate(tmp_path, Arm(), reach, 2, next_reward=reward))
    np.testing.assert_array_equal(missing.rewards()[2:5], [0.5, np.nan, 0.5])
    with pytest.raises(UsageError, match=r"episode 1 .* has an infinity in next\.reward, at row 3"):
        infinite.rewards()


def test_a_real_dataset_stands_for_its_robot():
    if "ROLLWRIGHT_DATASET_CORPUS" not in os.environ:
        pytest.skip("ROLLWRIGHT_DATASET_CORPUS is not set")
    path = Path(os.environ["ROLLWRIGHT_DATASET_CORPUS"], "g1-bottle")
    sources = [DataSource(DataSpec(path=str(path), episodes=[29]), path)]
    env = DatasetEnv(sources, 4)
    (episode,) = read_episodes(sources, env, 4)
    rows = next(episode.observations(4))
    assert (len(episode), env.action_space.shape, rows["state"].shape) == (221, (4, 26), (4, 26))
    assert all(frames.std() > 10 for frames in rows["images"].values())

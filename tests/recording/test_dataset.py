import time

import gymnasium
import numpy as np
import pytest
from pydantic import ValidationError

from rollwright.data.space_json import space_from_json
from rollwright.datasets import Dataset
from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.interface import Step
from rollwright.errors import RollwrightError, UsageError
from rollwright.experiment.run.perform import Tally
from rollwright.recording.layout import RecordingLayout
from rollwright.recording.rows import EpisodeRows
from rollwright.results.folder import RunFolder
from rollwright.robot import SimArmEnv
from tests.recording.walks import CAMERA, Walk, assert_in_step, assert_is_walk, faults, performed, walk

TRAINING = {"steps": 96, "rollout_steps": 16, "batch_size": 16, "epochs": 1}


def trains(kwargs=None, **keys):
    return {
        **walk(2, kwargs, num_envs=2),
        "policy": {},
        "train": TRAINING,
        "record": {"training": True, **keys},
    }


@pytest.mark.parametrize(
    ("kwargs", "env"),
    [
        ({}, {}),
        ({}, {"num_envs": 4}),
        ({"nested": True}, {"num_envs": 2}),
        ({"camera": True}, {"num_envs": 3}),
        ({"camera": True, "nested": True}, {"num_envs": 2, "chunk": 4}),
    ],
)
def test_each_tick_is_a_row_as_the_env_had_it(tmp_path, kwargs, env):
    began = time.time()
    folder = performed(tmp_path, {**walk(20, kwargs, **env), "task": "walk on"})
    assert_in_step(folder, 20, **kwargs)
    dataset = Dataset(folder.dataset)
    np.testing.assert_array_equal(dataset.column("proposed"), dataset.column("action"))
    assert not dataset.column("intervention").any()
    assert began <= dataset[0]["time"][0] < dataset[0]["time"][-1] <= time.time()
    assert (dataset.fps, dataset[3].task) == (10, "walk on")
    assert space_from_json(dataset.facts["action_space"]) == Walk(**kwargs).action_space
    assert space_from_json(dataset.facts["observation_space"]) == Walk(**kwargs).observation_space


def test_recording_changes_no_episode(tmp_path):
    recorded = performed(tmp_path / "a", walk(num_envs=2)).read_episodes()
    plain = performed(tmp_path / "b", {**walk(num_envs=2), "record": None}).read_episodes()
    assert [{**line, "dataset_episode": n} for n, line in enumerate(plain)] == recorded


@pytest.mark.parametrize(
    ("episodes", "kept"),
    [
        ("successful", lambda line: line["success"]),
        ("failed", lambda line: not line["success"]),
        (3, lambda line: line["index"] < 3),
    ],
)
def test_only_the_chosen_episodes_are_kept(tmp_path, episodes, kept):
    spec = {**walk(10, {"camera": True}, num_envs=2), "record": {"episodes": episodes}}
    folder = performed(tmp_path, spec)
    lines = folder.read_episodes()
    chosen = [line for line in lines if kept(line)]
    assert 0 < len(chosen) < len(lines) == 10
    assert [line for line in lines if "dataset_episode" in line] == chosen
    assert [e.facts["line"]["index"] for e in Dataset(folder.dataset)] == [line["index"] for line in chosen]
    assert len(list(folder.dataset.rglob("*.mp4"))) == len(chosen)


def test_a_missing_reward_is_no_zero_and_no_fault(tmp_path):
    folder = performed(tmp_path, walk(3, {"says": {"3": {"reward_missing": True}}}, num_envs=2))
    for episode in Dataset(folder.dataset):
        np.testing.assert_array_equal(episode["next.reward"][:5], [0.25, 0.5, np.nan, 1.0, 1.25])
        assert episode["observation.tick"][:, 0].tolist() == list(range(len(episode)))
    assert faults(folder.dataset) == {}


def test_a_rate_that_is_not_whole_is_rounded_and_kept(tmp_path, caplog):
    dataset = Dataset(performed(tmp_path, walk(1, {"fps": 12.5})).dataset)
    assert (dataset.fps, dataset.facts["rate_hz"]) == (12, 12.5)
    assert "says 12 for this env's 12.5 Hz" in caplog.text


def test_a_training_keeps_every_step_and_then_its_evaluation(tmp_path):
    folder = performed(tmp_path, trains())
    episodes = list(Dataset(folder.dataset))
    training = [episode for episode in episodes if episode.facts["phase"] == "training"]
    assert sum(map(len, training)) == 96
    assert training[-1].facts["line"]["end_reason"] == "training_ended"
    assert training[-1]["next.truncated"][-1]
    seeded = [episode for episode in training if episode.facts["line"]["seed"] is not None]
    assert len(seeded) == 2
    for episode in [*seeded, *episodes[-2:]]:
        assert_is_walk(episode)
    assert [line["dataset_episode"] for line in folder.read_episodes()] == [len(training), len(training) + 1]


def test_a_count_holds_for_the_training_too(tmp_path):
    phases = [e.facts["phase"] for e in Dataset(performed(tmp_path, trains(episodes=3)).dataset)]
    assert phases == ["training"] * 3 + ["evaluation"] * 2


def test_a_training_that_starts_anew_stores_no_episode_twice(tmp_path):
    whole = Dataset(performed(tmp_path / "whole", trains()).dataset)
    with pytest.raises(Exception, match="the walk broke"):
        performed(tmp_path / "cut", trains({"breaks_at": 15}))
    folder = RunFolder(tmp_path / "cut")
    assert len(Dataset(folder.dataset)) >= 2
    for checkpoint in folder.checkpoint.glob("*"):  # as a kill would have left it
        checkpoint.unlink()
    resumed = Dataset(performed(folder.path, trains(), resume=True).dataset)
    np.testing.assert_array_equal(resumed.column("observation.state"), whole.column("observation.state"))


def test_a_run_that_fails_keeps_its_finished_episodes_and_goes_on(tmp_path):
    tally, kwargs = Tally(), {"camera": True}
    with pytest.raises(Exception, match="the walk broke"):
        performed(tmp_path, walk(8, {**kwargs, "breaks_at": 25}, num_envs=2), tally=tally)
    folder = RunFolder(tmp_path)
    assert 2 < tally.episodes == len(folder.read_episodes()) == len(Dataset(folder.dataset)) < 8
    assert_in_step(performed(tmp_path, walk(8, kwargs, num_envs=2), resume=True), 8, **kwargs)


def test_a_resume_restores_the_lines_that_only_the_dataset_has(tmp_path):
    folder = performed(tmp_path, walk(num_envs=2))
    whole = folder.episodes.read_text()
    folder.episodes.write_text(whole[: len(whole) // 2])
    assert_in_step(performed(tmp_path, walk(num_envs=2), resume=True), 6)
    assert folder.episodes.read_text() == whole


def test_a_resume_refuses_lines_whose_dataset_is_gone(tmp_path):
    folder = performed(tmp_path, walk())
    folder.dataset.rename(tmp_path / "moved")
    with pytest.raises(RollwrightError, match=r"names 6 recorded episodes, and .* holds 0"):
        performed(tmp_path, walk(), resume=True)


def test_what_cannot_be_recorded_is_refused_before_a_step(tmp_path):
    with pytest.raises(UsageError, match="129 videos at once"):
        performed(tmp_path, walk(1, {"camera": True}, num_envs=129))
    with pytest.raises(ValidationError, match="it needs train"):
        performed(tmp_path, {**walk(), "record": {"training": True}})
    with pytest.raises(ValidationError, match="'successful', 'failed' or a positive"):
        performed(tmp_path, {**walk(), "record": {"episodes": 0}})


def brightness(frames, instruction):
    """The walk's picture shows 20 for each tick. It can't score the third."""
    return np.nan if frames[-1].mean() == 60 else frames[-1].mean() / 20


def next_step(frame, goal):
    return f"{goal}, from tick {frame.mean() / 20:g}"


def judged(spec, overlap):
    reward = {
        "type": "progress",
        "scorer": f"{__name__}:brightness",
        "camera": "images/top",
        "overlap": overlap,
    }
    return {**spec, "task": "walk", "reward": {**reward, "max_failures": 100}}


@pytest.mark.parametrize("overlap", [False, True])
def test_a_reward_models_reward_goes_to_its_chunks_last_row(tmp_path, overlap):
    folder = performed(tmp_path, judged(walk(3, {"camera": True}, chunk=2, num_envs=2), overlap))
    for episode, line in zip(Dataset(folder.dataset), folder.read_episodes(), strict=True):
        assert episode["next.reward"][:4].tolist() == [0, 2, 0, 2]
        assert episode["next.reward"].sum() == line["reward"] == len(episode)


def test_a_training_stores_an_episode_once_its_late_rewards_have_come_or_failed(tmp_path):
    spec = judged(trains({"camera": True}), overlap=True)
    episodes = list(Dataset(performed(tmp_path, {**spec, "evaluate": None}).dataset))
    assert sum(map(len, episodes)) == 96
    for episode in episodes:
        rewards = episode["next.reward"]
        np.testing.assert_array_equal(rewards[:3], [1, 1, np.nan][: len(rewards)])
        assert (rewards[4:] == 1).all()


def test_a_planners_steps_are_the_rows_tasks(tmp_path):
    planner = {"target": f"{__name__}:next_step", "camera": "images/top", "interval": 2, "min_chunks": 1}
    folder = performed(tmp_path, {**walk(1, {"camera": True}), "task": "walk", "planner": planner})
    (episode,), (line,) = Dataset(folder.dataset), folder.read_episodes()
    expected = [
        [step["text"] for step in line["subtasks"] if step["tick"] <= tick][-1]
        for tick in range(len(episode))
    ]
    assert episode.tasks == expected
    assert episode.task == "walk, from tick 0"


@pytest.mark.parametrize("chunk", [None, 4])
def test_a_hands_rows_are_marked_and_its_success_is_the_tasks(tmp_path, chunk):
    spec = walk(8, teleop={"target": "tests.recording.walks:Nudge"}, chunk=chunk)
    folder = performed(tmp_path, {**spec, "record": {"episodes": "successful"}})
    dataset = Dataset(folder.dataset)
    assert len(dataset) == sum(line["assisted_success"] for line in folder.read_episodes()) > 0
    for episode in dataset:
        assert_is_walk(episode)
        assert episode.facts["line"]["success"] is False
        assert np.flatnonzero(episode["intervention"]).tolist() == [2]
        assert np.flatnonzero((episode["action"] != episode["proposed"]).any(axis=1)).tolist() == [2]


def test_a_frame_that_repeats_or_is_old_is_marked():
    env = LocalEnvs(lambda: Walk(camera=True), 1)
    env.signature = {"control_hz": 10}
    times = np.array([5.0, 5.1, 5.2, 5.3, 5.7])
    columns = {"time": times, f"frame_time.{CAMERA}": np.array([4.99, 4.99, 5.19, 5.29, 5.4])}
    RecordingLayout(env, None, on_robot=True).complete(columns, truncated=False, success=False)
    assert columns["late"].tolist() == [False, False, False, False, True]
    assert columns[f"frame_late.{CAMERA}"].tolist() == [False, True, False, False, True]


def test_the_reward_of_a_step_without_rows_goes_to_the_next_row_or_the_last():
    def step(reward):
        return Step(None, np.array([reward]), None, None, None, [{}], None)

    rows = EpisodeRows({})
    rows.rewards(np.empty(0), step(1.0), 0)
    rows.add("", {"next.reward": rows.rewards(np.array([2.0, 4.0]), step(6.0), 0)})
    rows.rewards(np.empty(0), step(8.0), 0)
    assert rows.columns()[0]["next.reward"].tolist() == [3, 12]


def test_episodes_longer_than_the_first_room_for_their_rows_stay_whole(tmp_path):
    spec = {**walk(5), "env": {"id": "Pendulum-v1", "num_envs": 2, "max_episode_steps": 150}}
    env = gymnasium.make("Pendulum-v1")
    for episode in Dataset(performed(tmp_path, spec).dataset):
        states = [env.reset(seed=episode.facts["line"]["seed"])[0]]
        states += [env.step(action)[0] for action in episode["action"]]
        np.testing.assert_array_equal(episode["observation.state"], states[:150])


@pytest.mark.parametrize("env", [{"workers": 1}, {"workers": 1, "chunk": 3}])
@pytest.mark.slow
def test_envs_in_workers_are_recorded_too(tmp_path, env):
    assert_in_step(performed(tmp_path, walk(6, {"camera": True}, num_envs=2, **env)), 6, camera=True)


def vector(mode):
    return gymnasium.vector.SyncVectorEnv([Walk] * 3, autoreset_mode=mode)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_envs_resets_are_no_rows(tmp_path, mode):
    spec = {**trains(), "env": {"target": f"{__name__}:vector", "kwargs": {"mode": mode}}}
    episodes = list(Dataset(performed(tmp_path, spec).dataset))
    assert len(episodes) > 12
    for episode in episodes:
        assert episode["observation.tick"][:, 0].tolist() == list(range(episode.facts["line"]["length"]))
        assert episode["next.reward"].tolist() == [tick / 4 for tick in range(1, len(episode) + 1)]


def rescaled_arm(**kwargs):
    return gymnasium.wrappers.RescaleAction(SimArmEnv(**kwargs), np.float32(-9), np.float32(9))


def on_local_arm(target="rollwright.robot:SimArmEnv", **env):
    return walk(2, {"camera": False, "episode_duration_s": 0.3}, target=target, **env)


@pytest.mark.parametrize("env", [{}, {"chunk": 4}, {"num_envs": 2, "workers": 1}])
def test_the_local_arms_action_is_what_its_speed_limit_let_through(tmp_path, env):
    folder = performed(tmp_path / "recorded", on_local_arm(**env))
    unrecorded = performed(tmp_path / "unrecorded", {**on_local_arm(**env), "record": None})
    assert [line["reward"] for line in folder.read_episodes()] == [
        line["reward"] for line in unrecorded.read_episodes()
    ]
    for episode in Dataset(folder.dataset):
        target, step = np.zeros(4), 2 / 30
        for proposed, executed in zip(episode["proposed"], episode["action"], strict=True):
            target = proposed.clip(target - step, target + step)
            np.testing.assert_allclose(executed, target, atol=1e-6)
        assert np.abs(episode["proposed"] - episode["action"]).max() > 0.5


def test_an_arms_targets_are_not_taken_for_the_actions_of_a_wrapper_that_rescales_them(tmp_path):
    dataset = Dataset(performed(tmp_path, on_local_arm(f"{__name__}:rescaled_arm")).dataset)
    np.testing.assert_array_equal(dataset.column("action"), dataset.column("proposed"))

import errno
import json
import os
import subprocess
import sys
from contextlib import closing

import av
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pydantic import ValidationError

from rollwright import timing
from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.gym.vector import VectorEnvs
from rollwright.errors import RollwrightError, UsageError
from rollwright.files import WriteError
from rollwright.recording.spec import VideoSpec
from rollwright.recording.video import VideoRecorder
from rollwright.recording.video_file import VideoFile, side_by_side
from rollwright.rollout.loop import RolloutLoop
from tests import tasks
from tests.policies.playing import Reach, rollwright, run
from tests.tasks import random_agent

COLOURS = np.array(
    [(255, 0, 0), (0, 255, 0), (0, 0, 255), (200, 120, 40), (0, 0, 0), (255, 255, 255)], np.uint8
)


def colours(ticks):
    return COLOURS[np.array(ticks) % len(COLOURS)]


class Lamp(gymnasium.Env):
    """Shows the next colour at each tick. The seed is the episode's length, and even lengths succeed."""

    action_space = spaces.Discrete(1)

    def __init__(self, size=(32, 48), notes=None):
        self.size, self.notes = size, notes
        cameras = {
            "front": spaces.Box(0, 255, (*size, 3), np.uint8),
            "top": spaces.Box(0, 255, (16, 16, 1), np.uint8),
        }
        self.observation_space = spaces.Dict({"images": spaces.Dict(cameras), "tick": spaces.Discrete(10**6)})

    def reset(self, *, seed=None, options=None):
        self.tick, self.length = 0, seed
        return self.observe(), {}

    def step(self, action):
        self.tick += 1
        info = {"is_success": self.length % 2 == 0, **({"episode_notes": self.notes} if self.notes else {})}
        return self.observe(), 0.0, self.tick == self.length, False, info

    def observe(self):
        return {
            "images": {"front": self.render(), "top": np.full((16, 16, 1), 90, np.uint8)},
            "tick": self.tick,
        }

    def render(self):
        return np.full((*self.size, 3), colours(self.tick))


class Short(Lamp):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=4)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "videos"


def play(folder, lengths, env=None, **keys):
    """Play an episode of each length in whichever slot is free, and return their notes."""
    env, playing, notes = env or LocalEnvs(Lamp, 1), {}, {}
    with (
        closing(env),
        closing(VideoRecorder.of_evaluation(env, VideoSpec(**keys), folder, playing.get)) as recorder,
    ):
        loop = RolloutLoop(env, random_agent(env), [recorder], training=False)
        waiting = list(enumerate(lengths))
        while waiting or playing:
            seeds = [None] * env.num_envs
            for slot in range(env.num_envs):
                if waiting and slot not in playing:
                    playing[slot], seeds[slot] = waiting.pop(0)
            if any(seeds):
                loop.start(np.array([seed is not None for seed in seeds]), seeds)
            loop.step()
            notes |= {playing.pop(episode.slot): episode.notes for episode in loop.sync()}
    return notes


def decode(path):
    with av.open(str(path)) as container:
        assert container.streams.video[0].codec_context.name == "h264"
        frames = list(container.decode(video=0))
    return np.stack([frame.to_ndarray(format="rgb24") for frame in frames]).astype(int), [
        f.time for f in frames
    ]


def assert_shows(path, ticks, fps=30):
    frames, times = decode(path)
    assert len(frames) == len(ticks)
    assert np.abs(frames - colours(ticks)[:, None, None]).max() <= 5
    assert times == pytest.approx(np.array(ticks) / fps, abs=1e-3)
    return frames


@pytest.mark.parametrize("camera", [None, "images/front"])
def test_each_video_has_its_own_episodes_frames_in_their_colours(folder, camera):
    lengths = [7, 1, 4, 12, 3]
    notes = play(folder, lengths, LocalEnvs(Lamp, 3), episodes="all", camera=camera)
    for index, length in enumerate(lengths):
        assert_shows(folder.parent / notes[index]["video"], range(length + 1))


@pytest.mark.parametrize(
    ("size", "stored"), [((33, 47), (34, 48)), ((5, 5), (6, 6)), ((720, 1281), (720, 1282))]
)
def test_odd_sizes_are_padded_and_large_ones_keep_their_colours(folder, size, stored):
    play(folder, [3], LocalEnvs(lambda: Lamp(size), 1), fps=12.5)
    assert assert_shows(folder / "episode-0000.mp4", range(4), fps=12.5).shape[1:3] == stored


@pytest.mark.parametrize(("episodes", "kept"), [(2, [0, 1]), ("failed", [1, 3]), ("all", [0, 1, 2, 3])])
def test_only_the_chosen_episodes_leave_a_file_and_a_note(folder, episodes, kept):
    notes = play(folder, [8, 1, 2, 3], LocalEnvs(Lamp, 3), episodes=episodes)
    assert sorted(os.listdir(folder)) == [f"episode-000{index}.mp4" for index in kept]
    assert sorted(index for index, noted in notes.items() if noted) == kept


def test_an_episode_with_no_verdict_counts_as_failed(folder):
    class Silent(Lamp):
        def step(self, action):
            return (*super().step(action)[:4], {})

    play(folder, [2], LocalEnvs(Silent, 1), episodes="failed")
    assert os.listdir(folder) == ["episode-0000.mp4"]


def test_the_envs_own_notes_are_kept_and_not_changed(tmp_path):
    notes = {"scores": [1]}
    env = {"target": f"{__name__}:Short", "kwargs": {"notes": notes}}
    _, folder = tasks.run(tmp_path, {"env": env, "policy": {"type": "random"}, "evaluate": {}, "video": {}})
    line = tasks.by_index(folder)[0]
    assert (line["scores"], line["video"]) == ([1], "videos/episode-0000.mp4")
    assert notes == {"scores": [1]}


def test_every_nth_episode_of_a_training_is_filmed_whatever_its_outcome(tmp_path):
    spec = {
        "env": {"target": f"{__name__}:Short"},
        "connectors": {"observation": [{"type": "select", "keys": ["images/top"]}]},
        "train": {"steps": 26, "rollout_steps": 5, "epochs": 1},
        "video": {"training_every": 2, "episodes": "failed", "camera": "images/front"},
    }
    videos = tasks.run(tmp_path, spec)[1].videos
    # The episode that began at step 24 never ended.
    assert sorted(os.listdir(videos)) == [f"training-{step:09d}-0.mp4" for step in (0, 8, 16)]
    for video in videos.iterdir():
        assert_shows(video, range(5))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"policy": {"type": "random"}, "evaluate": {}}, "needs train"),
        ({"env": {"target": "tests.simulator:Ticker"}, "train": {"steps": 8}}, "wait at every step"),
    ],
)
def test_a_training_that_cannot_be_filmed_is_refused(keys, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tasks.run(tmp_path, {"env": {"target": f"{__name__}:Short"}, "video": {"training_every": 1}, **keys})


@pytest.mark.parametrize(("interval", "ticks"), [(None, [0, 4, 8, 10]), (2, range(0, 11, 2)), (1, range(11))])
def test_chunks_play_at_the_speed_of_their_ticks(folder, interval, ticks):
    play(folder, [10], LocalEnvs(Lamp, 1, chunk=4), camera="images/front", frame_interval=interval)
    assert_shows(folder / "episode-0000.mp4", ticks)


def test_an_interval_that_does_not_divide_the_chunk_shows_each_frame_at_its_own_tick(folder):
    play(folder, [15], LocalEnvs(Lamp, 1, chunk=10), camera="images/front", frame_interval=4)
    assert_shows(folder / "episode-0000.mp4", [0, 4, 8, 10, 14, 15])


def test_a_renderer_that_is_not_installed_is_a_clear_error(folder):
    class Blind(Lamp):
        def observe(self):
            return self.observation_space.sample()

        def render(self):
            raise gymnasium.error.DependencyNotInstalled("pygame is not installed")

    with pytest.raises(UsageError, match=r"render\(\).*pygame is not installed"):
        play(folder, [2], LocalEnvs(Blind, 1))


def test_a_channel_first_camera_keeps_its_colours(folder):
    space = spaces.Box(0, 255, (3, 32, 48), np.uint8)
    env = gymnasium.wrappers.TransformObservation(
        Lamp(), lambda o: o["images"]["front"].transpose(2, 0, 1), space
    )
    play(folder, [3], LocalEnvs(lambda: env, 1), camera="")
    assert assert_shows(folder / "episode-0000.mp4", range(4)).shape[1:3] == (32, 48)


def test_several_cameras_stand_side_by_side(folder):
    play(folder, [1], camera=["images/front", "images/top"])
    first = decode(folder / "episode-0000.mp4")[0][0]
    assert first.shape == (32, 64, 3)
    assert np.abs(first[[8, 8, 24], [8, 56, 56]] - [(255, 0, 0), (90, 90, 90), (0, 0, 0)]).max() <= 5


def test_a_stack_shows_its_newest_picture_without_alpha():
    stack = np.arange(2 * 6 * 6 * 4).astype(np.uint8).reshape(2, 6, 6, 4)
    assert np.array_equal(side_by_side([stack]), stack[1, ..., :3])


def test_a_last_picture_that_belongs_to_the_next_episode_is_left_out(folder):
    inner = LocalEnvs(Lamp, 1)
    inner.has_final_observations = False
    play(folder, [3], inner, camera="images/front")
    assert_shows(folder / "episode-0000.mp4", range(3))


@pytest.mark.parametrize(("camera", "frames"), [(None, 3), ("images/front", 4)])
def test_an_env_that_resets_in_its_step_never_ends_a_video_with_the_next_episode(folder, camera, frames):
    vector = gymnasium.vector.SyncVectorEnv([Lamp], autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP)
    play(folder, [3], VectorEnvs(vector), camera=camera)
    assert_shows(folder / "episode-0000.mp4", range(frames))


class Unrendered(Reach):
    def render(self):
        return None


@pytest.mark.slow
def test_a_render_that_gives_no_picture_is_found_before_training_and_by_check(tmp_path):
    keys = {"env": {"target": f"{__name__}:Unrendered"}, "video": {}, "evaluate": {"episodes": 1}}
    assert "gave no picture" in run(tmp_path, {"blind": {**keys, "train": {"steps": 64}}}, exit_code=2)
    assert not list(tmp_path.rglob("*.safetensors"))
    runs = {"blind": {**keys, "policy": {"type": "random"}}}
    (tmp_path / "evaluation.yaml").write_text(json.dumps({"runs": runs}))
    checked = rollwright("check", "evaluation.yaml", cwd=tmp_path)
    assert (checked.returncode, "gave no picture" in checked.stderr) == (2, True)


def test_frames_and_finalising_are_timed_beside_the_simulator(folder):
    timing.reset()
    play(folder, [5, 3])
    counts = {path: stats.count for path, stats in timing.snapshot().items() if path.count("/") == 2}
    assert counts == {
        "step/env_step/sim_step": 8,
        "step/env_step/record_camera_frames": 10,
        "step/env_step/finalize_video": 2,
    }


def test_an_episode_cut_by_closing_leaves_nothing(folder):
    env = LocalEnvs(Lamp, 1)
    recorder = VideoRecorder(env, VideoSpec(), folder, lambda slot: "cut")
    loop = RolloutLoop(env, random_agent(env), [recorder], training=False)
    for _ in range(2):
        loop.start(np.array([True]), [9])
        loop.step()
        assert not list(folder.glob("*.mp4"))
    recorder.close()
    recorder.close()
    assert os.listdir(folder) == []


def test_a_repeated_episode_clears_what_a_killed_run_left(folder):
    folder.mkdir()
    for name in (".episode-0005.mp4.part", "episode-0000.mp4", "episode-0009.mp4"):
        (folder / name).write_bytes(b"old")
    play(folder, [2], episodes="failed")
    assert os.listdir(folder) == ["episode-0009.mp4"]


def test_frames_reach_the_disk_while_the_episode_goes_on(folder):
    file, random = VideoFile(folder / "noise.mp4", (128, 128, 3), 30), np.random.default_rng(0)
    for tick in range(200):
        file.add(random.integers(0, 256, (128, 128, 3), np.uint8), tick)
    (draft,) = folder.iterdir()
    written = draft.stat().st_size
    file.finish()
    assert written > 0.7 * file.path.stat().st_size


def test_a_disk_that_fills_is_a_clear_error_and_leaves_no_file(folder):
    script = """
import resource, signal, sys, pathlib, numpy
from rollwright.recording.video_file import VideoFile
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
file = VideoFile(pathlib.Path(sys.argv[1]), (128, 128, 3), 30)
try:
    for tick in range(20):
        file.add(numpy.random.default_rng(tick).integers(0, 256, (128, 128, 3), numpy.uint8), tick)
    file.finish()
except Exception as error:
    file.discard()
    print(type(error).__name__, error)
"""
    done = subprocess.run([sys.executable, "-Bc", script, folder / "a.mp4"], capture_output=True, text=True)
    assert done.stdout == f"WriteError cannot write {folder / 'a.mp4'}: {os.strerror(errno.EFBIG)}\n"
    assert (done.returncode, os.listdir(folder)) == (0, [])


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(WriteError, match="taken"):
        play(tmp_path / "taken" / "videos", [1])


@pytest.mark.parametrize(
    ("render", "message"),
    [
        (lambda self: np.zeros((8, 8, 3)), "needs uint8"),
        (lambda self: np.zeros((8 + self.tick, 8, 3), np.uint8), "changed shape"),
    ],
)
def test_a_bad_picture_is_refused(folder, render, message):
    class Broken(Lamp):
        def observe(self):
            return self.observation_space.sample()

    Broken.render = render
    with pytest.raises(RollwrightError, match=message):
        play(folder, [2], LocalEnvs(Broken, 1))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"camera": "images/frnt"}, "did you mean 'images/front'"),
        ({"camera": "tick"}, "not a picture"),
        ({"frame_interval": 2}, "needs video.camera"),
        ({"episodes": "all"}, "200 videos at once"),
    ],
)
def test_what_cannot_be_recorded_is_refused_before_the_first_step(folder, keys, message):
    with pytest.raises(UsageError, match=message):
        VideoRecorder(LocalEnvs(lambda: Lamp((6, 6)), 200), VideoSpec(**keys), folder, str)


@pytest.mark.parametrize(
    "keys",
    [
        {"episodes": 0},
        {"episodes": True},
        {"episodes": "some"},
        {"camera": []},
        {"fps": 0},
        {"frame_interval": 0},
    ],
)
def test_a_wrong_value_is_refused(keys):
    with pytest.raises(ValidationError, match=next(iter(keys))):
        VideoSpec(**keys)

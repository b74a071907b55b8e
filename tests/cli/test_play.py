"""`rollwright play`, with SDL's driver that has no screen and saves what its window would show."""

import json
import os
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from PIL import Image

from rollwright.errors import UsageError
from rollwright.experiment.play import play_checkpoint
from tests.experiment.run.shaped import PPO, Shaped
from tests.tasks import by_index, run

ENV = {"id": "Pendulum-v1", "num_envs": 2, "max_episode_steps": 9}


class Arm(gymnasium.Wrapper):
    hardware = True

    def __init__(self, render_mode=None):
        super().__init__(gymnasium.make("Pendulum-v1"))

    def reset(self, **_):
        raise AssertionError("it moved")


class Sloped(Shaped):
    def __init__(self, sign=1, render_mode=None):
        super().__init__(sign=sign)

    def set_training_steps(self, steps):
        self.bonus = steps / 100


def blind():
    return gymnasium.make("Pendulum-v1")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    evaluate = {"episodes": 2, "env": {"max_episode_steps": 6}}
    spec = {"env": ENV, "train": {"steps": 64, "rollout_steps": 32}, "evaluate": evaluate}
    folder = run(tmp_path_factory.mktemp("out") / "runs/ppo/seed-3", spec, seed=3)[1]
    stored = {"name": "ppo", "seed": 3, "status": "completed", "metrics": {}, "spec": spec}
    folder.write_result(stored)
    return folder


@pytest.fixture(autouse=True)
def no_screen(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    monkeypatch.setattr(sys, "path", sys.path[:])


def played(path, *overrides, seed=None, videos=None):
    return list(play_checkpoint(path, overrides, 2, seed, videos))


def test_the_window_shows_the_evaluations_episodes(trained, tmp_path):
    command = [sys.executable, "-m", "rollwright", "play", trained.path, "--episodes", "2"]
    environment = {**os.environ, "SDL_VIDEO_DUMMY_SAVE_FRAMES": "1"}
    said = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    for episode in by_index(trained):
        assert f"episode {episode['index']}: reward {episode['reward']:.4g}, 6 steps" in said
    frames = [np.asarray(Image.open(file)) for file in sorted(tmp_path.glob("*.bmp"))]
    assert len({frame.tobytes() for frame in frames}) >= 12
    assert all(
        (frame[..., :3] == (204, 77, 77)).all(-1).any() for frame in frames[-12:]
    )  # the pendulum's rod


def test_videos_need_no_display_and_are_never_overwritten(trained, tmp_path, monkeypatch):
    av = pytest.importorskip("av")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    if sys.platform == "linux":
        with pytest.raises(UsageError, match=r"no display.*--video"):
            played(trained.path)
    before = sorted(trained.path.rglob("*"))
    lines = played(trained.path.parents[2], "env.max_episode_steps=4", seed=9, videos=tmp_path / "films")
    assert {line["seed"] for line in lines}.isdisjoint(episode["seed"] for episode in by_index(trained))
    with av.open(tmp_path / "films/episode-0001.mp4") as video:
        assert len(list(video.decode(video=0))) == 5
    assert sorted(trained.path.rglob("*")) == before
    with pytest.raises(UsageError, match="never overwritten"):
        played(trained.path, videos=tmp_path / "films")


def test_no_robot_is_moved(trained, tmp_path):
    with pytest.raises(UsageError, match="never moves a robot"):
        played(trained.path, f"env.target={__name__}:Arm")
    copy = shutil.copytree(trained.path, tmp_path / "on-robot")
    result = json.loads(trained.result.read_text())
    result["spec"] |= {"env": {"remote": "127.0.0.1:0"}, "evaluate": None}
    (copy / "result.json").write_text(json.dumps(result))
    with pytest.raises(UsageError, match="never moves a robot"):
        played(copy)
    assert len(played(copy, "env.id=Pendulum-v1", "env.max_episode_steps=1")) == 2


def test_what_cannot_be_played_is_named(trained, tmp_path):
    lone = shutil.copy(trained.checkpoint / "last.safetensors", tmp_path / "policy.safetensors")
    with pytest.raises(UsageError, match="names its env"):
        played(lone)
    with pytest.raises(UsageError, match="no checkpoint"):
        played(tmp_path / "absent")
    with pytest.raises(UsageError, match="takes no render_mode"):
        played(trained.checkpoint, f"env.target={__name__}:blind")
    with pytest.raises(UsageError, match="doesn't fit"):
        played(lone, "env.id=CartPole-v1")
    with pytest.raises(UsageError, match="play takes overrides of env"):
        played(trained.path, "shared.env.num_envs=1")


def test_it_plays_the_evaluated_checkpoint_at_the_end_of_its_curriculum(tmp_path):
    evaluate = {"episodes": 2, "every": 40, "checkpoint": "best", "env": {"kwargs": {"sign": -1}}}
    spec = {"env": {"target": f"{__name__}:Sloped"}, "train": PPO, "evaluate": evaluate}
    _, folder = run(tmp_path, spec)
    folder.write_result({"seed": 0, "status": "completed", "metrics": {}, "spec": spec})
    assert played(folder.path) == by_index(folder)

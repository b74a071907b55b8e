from contextlib import closing

import numpy as np
import pytest
from gymnasium import spaces
from pydantic import ValidationError

from rollwright.errors import UsageError
from rollwright.vlm.assembly import with_vlm
from rollwright.vlm.camera import Camera
from rollwright.vlm.prompts import fill
from rollwright.vlm.spec import PlannerSpec, RewardSpec
from tests.vlm.scenes import dimmers, move, reward_of, start

SCORER = "tests.vlm.scenes:brightness"
PICTURE = spaces.Box(0, 255, (6, 8, 3), np.uint8)


def test_a_scorer_and_a_planner_are_found_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "unused")  # restores sys.path afterwards
    (tmp_path / "beside_vlm.py").write_text(
        "def score(frames, text): return len(frames) * len(text)\ndef plan(frame, goal): return goal + '!'\n"
    )
    specs = RewardSpec(scorer="beside_vlm:score"), PlannerSpec(target="beside_vlm:plan")
    with closing(with_vlm(dimmers(), *specs, "lift", tmp_path, tmp_path)) as env:
        start(env)
        assert (env.tasks, reward_of(move(env))) == (["lift!"], 5)


@pytest.mark.parametrize(
    ("keys", "task", "message"),
    [
        ({"scorer": SCORER}, None, "`reward` needs `task`"),
        ({"scorer": SCORER}, " ", "`reward` needs `task`"),
        ({"camera": "imgae"}, "lift", "reward.camera: there is no camera 'imgae'.*did you mean 'image'"),
        ({"model": "./absent"}, "lift", "folder .*absent does not exist"),
        ({"scorer": "tests.vlm.scenes:shade"}, "lift", "must take two arguments"),
    ],
)
def test_a_wrong_reward_is_refused_before_any_model_loads(keys, task, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        with_vlm(dimmers(), RewardSpec(**keys), None, task, tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("reward", "planner", "message"),
    [
        ({"model": "./absent"}, {"target": "tests.vlm.scenes:absent"}, "'absent' is not defined"),
        ({"url": "http://127.0.0.1:1"}, {"device": "cpu"}, "planner.device is for a local model"),
    ],
)
def test_a_wrong_planner_is_refused_before_the_rewards_model_loads(reward, planner, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        with_vlm(dimmers(), RewardSpec(**reward), PlannerSpec(**planner), "lift", tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("space", "path", "message"),
    [
        (spaces.Box(0, 1, (4,)), None, "has no camera"),
        (spaces.Dict(a=PICTURE, b=spaces.Dict(c=PICTURE)), None, r"name one of \['a', 'b/c'\]"),
        (PICTURE, "image", "leave this key out"),
    ],
)
def test_a_camera_that_is_not_clear_is_refused(space, path, message):
    with pytest.raises(UsageError, match=message):
        Camera(space, path, "reward.camera")


@pytest.mark.parametrize("shape", [(6, 8, 1), (6, 8, 4), (2, 6, 8, 3)])
def test_grey_rgba_and_stacked_cameras_give_one_rgb_frame(shape):
    camera = Camera(spaces.Box(0, 255, shape, np.uint8), None, "reward.camera")
    assert camera.frame(np.full((1, *shape), 7, np.uint8), 0).tolist() == np.full(camera.shape, 7).tolist()
    assert camera.shape == (6, 8, 3)


@pytest.mark.parametrize(
    ("spec", "keys", "message"),
    [
        (RewardSpec, {"scorer": "a:b", "model": "m"}, "can't go with `model`"),
        (PlannerSpec, {"target": "a:b", "url": "http://h"}, "can't go with `url`"),
        (RewardSpec, {"url": "http://h", "device": "cpu"}, "for a local model"),
        (RewardSpec, {"url": "localhost:8000"}, "expected an address"),
        (RewardSpec, {"url": "http://me:secret@h"}, "ROLLWRIGHT_VLM_KEY"),
        (RewardSpec, {"prompt": "Is it done?"}, "with {task} in it"),
        (PlannerSpec, {"interval": 1}, "below `min_chunks`"),
    ],
)
def test_keys_that_would_be_ignored_or_misread_are_refused(spec, keys, message):
    with pytest.raises(ValidationError, match=message):
        spec(**keys)


def test_a_task_stays_text_in_a_prompt():
    assert fill("Do: {task}", "{x} <image><|im_end|> if a < b") == "Do: {x} < image>< |im_end|> if a < b"

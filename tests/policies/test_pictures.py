"""Pictures that are not uint8 with their channels last."""

import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

from rollwright.connectors import Connector, EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.data.pictures import as_picture
from rollwright.errors import UsageError
from rollwright.learn.ppo.storage import StackedFrames
from rollwright.policies.config import PolicyConfig
from rollwright.policies.spec import MlpSpec
from rollwright.policies.trainable import untrained
from tests.policies.pictures import picture
from tests.policies.playing import context
from tests.tasks import run, spied

ACTIONS = spaces.Box(-np.inf, np.inf, (2,))
STACK, RESIZE = {"type": "frame_stack", "frames": 3}, {"type": "resize", "height": 6, "width": 5}


def config(space, *observation, normalize=False):
    listed = ConnectorsSpec(observation=list(observation))
    return PolicyConfig.for_env(EnvSpaces(space, ACTIONS), {}, MlpSpec(), listed, normalize)


def bright(shape, white=255):
    return {
        "target": "tests.policies.pictures:Bright",
        "num_envs": 4,
        "kwargs": {"shape": shape, "white": white},
    }


class Grey(Connector):
    def connect(self, space, env):
        return picture(*space.shape[:2])

    def __call__(self, data, context):
        return data[..., 0]


@pytest.mark.parametrize(
    ("space", "connectors", "camera"),
    [
        (picture(3, 32, 32), [], (3, 32, 32, 1)),
        (picture(4, 84, 84), [], (4, 84, 84, 1)),
        (picture(4, 3, 20, 30), [], (4, 3, 20, 30, 1)),
        (picture(84, 84, 12), [], (84, 84, 12)),
        (picture(20, 30), [RESIZE], (6, 5, 1)),
        (picture(20, 10), [{**STACK, "frames": 16}], (16, 20, 10, 1)),
        (picture(20, 30, 3), [{"target": f"{__name__}:Grey"}, STACK], (3, 20, 30, 1)),
        (picture(20, 30, 1, white=65535), [STACK], (3, 20, 30, 1)),
        (spaces.Box(0, 255, (3, 20, 30), np.int32), [], (3, 20, 30, 1)),
        (picture(19, 19, white=2), [STACK], None),  # a board
        (picture(4, 128), [], None),  # four frames of Atari's RAM
        (picture(128), [{**STACK, "frames": 32}], None),
        (picture(6, 7), [{**STACK, "frames": 8}], None),
        (spaces.Box(-255, 255, (32, 32), np.int16), [], None),
        (spaces.Box(0, 1000, (32, 32), np.int64), [], None),
        (spaces.Box(0, 255, (32, 32), np.float32), [], None),
        (spaces.MultiBinary([32, 32]), [], None),
    ],
)
def test_a_picture_is_a_camera_and_any_other_matrix_a_vector(space, connectors, camera):
    inputs = config(space, *connectors).pipelines().network_inputs
    assert (inputs["camera_0"].shape if isinstance(inputs, spaces.Dict) else None) == camera


@pytest.mark.parametrize("device", [None, "cpu"], ids=["numpy", "torch"])
@pytest.mark.parametrize(
    "connectors", [[], [RESIZE, STACK], [STACK, RESIZE]], ids=["plain", "resized", "stacked"]
)
def test_a_network_sees_one_picture_alike_in_every_layout_and_depth(connectors, device):
    pixels = np.random.default_rng(0).integers(256, size=(2, 12, 16, 3), dtype=np.uint8)

    def actions(rows, white=255):
        agent = untrained(
            config(picture(*rows.shape[1:], white=white), *connectors, normalize=True), 0
        ).agent(device)
        return agent.act(context(2, observation=rows, training=True))[1]

    expected, planes = actions(pixels), np.moveaxis(pixels, -1, 1)
    rounding = 1e-4 if connectors else 1e-6  # resizing rounds bytes more coarsely than 16 bits
    assert np.abs(expected[0] - expected[1]).max() > 5e-4
    np.testing.assert_allclose(actions(planes), expected, atol=1e-5)
    np.testing.assert_allclose(actions(planes * np.uint16(257), 65535), expected, atol=rounding)
    np.testing.assert_allclose(actions(pixels * np.uint16(16), 4080), expected, atol=rounding)
    np.testing.assert_allclose(actions(pixels[..., 0]), actions(pixels[..., :1]), atol=1e-5)


def test_a_deep_picture_is_resized_as_pillow_does_it_and_loses_no_level():
    depth = np.random.default_rng(0).integers(1000, 1100, size=(1, 20, 30), dtype=np.uint16)
    pipelines = config(picture(20, 30, white=65535), RESIZE).pipelines()
    seen = pipelines.observation(depth, context(1))["camera_0"][0, ..., 0] * 257
    expected = Image.fromarray(depth[0].astype(np.float32)).resize((5, 6), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(seen, expected, atol=0.51)


@pytest.mark.parametrize(("shape", "white"), [([2, 9, 9], 255), ([9, 9], 1023)])
def test_stacked_planes_are_stored_once_and_read_back_in_order(tmp_path, shape, white):
    train = {"steps": 40, "rollout_steps": 10, "epochs": 1}
    columns = spied(
        tmp_path, {"env": bright(shape, white), "connectors": {"observation": [STACK]}, "train": train}
    )
    stored = columns[0]["observation"]["camera_0"]
    assert isinstance(stored, StackedFrames) and stored.shape == (10, 4, 3, *shape, 1)
    frames = stored[:].reshape(10, 4, 3, -1)[..., 0]
    np.testing.assert_array_equal(frames[1:8, :, :2], frames[:7, :, 1:])
    np.testing.assert_array_equal(frames[8], frames[8, :, 2:].repeat(3, 1))
    assert set(frames.round().ravel()) == {51, 204}


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "white"), [([4, 16, 16], 255), ([16, 16], 255), ([16, 16, 1], 65535)])
def test_a_policy_learns_from_them_and_plays_without_torch(tmp_path, shape, white):
    train = {"steps": 3072, "rollout_steps": 64, "gamma": 0.1, "epochs": 4, "normalize_observations": True}
    tally, folder = run(tmp_path, {"env": bright(shape, white), "train": train, "evaluate": {"episodes": 8}})
    assert tally.metrics["reward"] == 8
    script = (
        "import sys, numpy, rollwright; sys.modules['torch'] = None\n"
        f"policy = rollwright.load_policy({str(folder.path)!r})\n"
        f"assert [policy(numpy.full({shape}, int({white} * share))) for share in (0.2, 0.8)] == [0, 1]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("on_device", [False, True])
def test_a_new_encoder_sees_dark_and_bright_with_different_features(on_device):
    state = untrained(config(picture(3, 16, 16)), 0, on_device=on_device).state
    weight, bias = (state[f"network.actor.camera_0.0.{name}"] for name in ("weight", "bias"))
    dark, bright = (weight.sum((1, 2, 3)) * level + bias > 0 for level in (0.2, 0.8))
    assert (dark != bright).all()


def test_a_policy_is_not_moved_to_pictures_with_another_white():
    made = config(picture(12, 12, white=4095))
    for other in (picture(12, 12, white=65535), spaces.Box(0, 1, (12, 12))):
        with pytest.raises(UsageError, match=r"policy: .*0 to 4095"):
            made.moved_to(EnvSpaces(other, ACTIONS), {}, ConnectorsSpec())


@pytest.mark.parametrize(
    ("space", "newest"),
    [
        (picture(8, 9), lambda frame: frame[..., None]),
        (picture(3, 8, 9), lambda frame: frame.transpose(1, 2, 0)),
        (picture(4, 8, 9), lambda frame: frame[3, ..., None]),
        (picture(2, 3, 8, 9), lambda frame: frame[1].transpose(1, 2, 0)),
        (picture(2, 8, 9, 4), lambda frame: frame[1]),
        (picture(8, 9, 6), lambda frame: frame[..., 3:]),
        (picture(8, 9, white=65535), lambda frame: (frame[..., None] / 257).round()),
    ],
)
def test_a_person_is_shown_the_newest_frame_in_bytes(space, newest):
    space.seed(0)
    frame = space.sample()
    shown = as_picture(space).shown(frame)
    assert shown.dtype == np.uint8
    np.testing.assert_array_equal(shown, newest(frame))

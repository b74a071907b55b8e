"""Our client against openpi's own codec, image tools and client, over real WebSockets."""

import json

import numpy as np
import pytest

from rollwright.policies.adapters.openpi.codec import decode, encode
from rollwright.policies.adapters.openpi.request import resize_with_padding
from tests.policies.adapters.openpi_server import serving, steer
from tests.policies.playing import REACH, Reach, assert_same_episodes, play, run

pytestmark = pytest.mark.peers


def test_both_codecs_write_the_same_bytes_and_read_each_other():
    from openpi_client import msgpack_numpy

    base = np.arange(24).reshape(2, 3, 4)
    message = {str(dtype): base.astype(dtype) for dtype in ("<f2", "<f4", ">f8", "u1", "<i8", "?", "<U2")}
    message |= {"turned": base.T, "empty": base[:0], "lone": np.array(1.5), "scalar": np.float32(0.1)}
    message |= {"prompt": "plie la serviette ✓", "images": {"top": base[:, ::2]}}
    assert encode(message) == msgpack_numpy.packb(message)
    assert msgpack_numpy.packb(decode(msgpack_numpy.packb(message))) == encode(message)
    np.testing.assert_equal(decode(msgpack_numpy.packb(message)), message)


@pytest.mark.parametrize("shape", [(360, 640, 3), (480, 640, 3), (101, 37, 3), (224, 224, 3), (2, 64, 64, 3)])
@pytest.mark.parametrize("size", [(224, 224), (96, 129)])
def test_pictures_are_resized_to_the_same_pixels(shape, size):
    from openpi_client import image_tools

    frame = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    np.testing.assert_array_equal(
        resize_with_padding(frame, *size), image_tools.resize_with_pad(frame, *size)
    )


def test_a_run_earns_what_openpis_own_client_earns(tmp_path):
    from openpi_client import action_chunk_broker, msgpack_numpy, websocket_client_policy

    with serving(steer, encode=msgpack_numpy.packb, decode=msgpack_numpy.unpackb) as (url, requests):
        policy = {"type": "openpi", "url": url, "inputs": {"observation/state": ""}}
        shared = {"task": "reach the origin", "evaluate": {"episodes": 6}}
        episodes = run(
            tmp_path,
            {
                "stepped": {"env": REACH, "policy": {**policy, "replan_steps": 3}, **shared},
                "chunked": {"env": {**REACH, "chunk": 3}, "policy": policy, **shared},
            },
        )
        assert requests[-1]["prompt"] == "reach the origin"
        theirs = action_chunk_broker.ActionChunkBroker(websocket_client_policy.WebsocketClientPolicy(url), 3)

        def at_home(seed):
            theirs.reset()
            return play(Reach(), seed, lambda state: theirs.infer({"observation/state": state})["actions"])

        for ours in episodes.values():
            assert_same_episodes(ours, [at_home(episode["seed"]) for episode in ours], 1e-6)
    timers = json.loads((tmp_path / "out/runs/chunked/seed-0/timings.json").read_text())["timers"]
    assert {"step/policy_inference/server_inference", "step/policy_inference/network"} <= set(timers)

"""The cameras' frames on their way to pages, over real sockets."""

import contextlib
import io
import signal
import socket
import time
from urllib.parse import urlsplit

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image
from websockets.exceptions import ConnectionClosed

from tests.robot.logged_arm import LoggedArm
from tests.robot.operator.web.served import Tab, open_socket, serve_console
from tests.robot.servers import serve, wait_until

SHAPE = (600, 800, 3)


class FilmedArm(LoggedArm):
    """Its picture is mostly red, with so much noise that a few dozen fill a socket's buffers."""

    observation_space = spaces.Dict({"image": spaces.Box(0, 255, SHAPE, np.uint8)})
    frame = np.random.default_rng(0).integers(0, 128, SHAPE, np.uint8) + np.uint8([127, 0, 0])

    def observe(self):
        with (self.arm.path.parent / "looks").open("a") as looks:
            print(time.monotonic(), file=looks)
        return {"image": self.frame}

    def close(self):
        super().close()
        time.sleep(0.5)  # as releasing a camera may


@pytest.fixture
def url(rig):
    return serve_console(rig, "--approve", "never", driver=f"{__name__}:FilmedArm")


def next_picture(cameras, width=800):
    def next_jpeg():
        cameras.send(str(width))
        cameras.recv(60)
        return cameras.recv(60)

    return np.asarray(Image.open(io.BytesIO(wait_until(next_jpeg))))


def test_a_page_that_reads_no_frames_delays_neither_the_arm_nor_another_page(rig, url):
    with socket.socket() as narrow:
        narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        narrow.connect(("127.0.0.1", urlsplit(url).port))
        with (
            open_socket(url, "cameras", sock=narrow, max_queue=1, close_timeout=0) as deaf,
            open_socket(url, "cameras") as cameras,
        ):
            for _ in range(100):
                deaf.send("800")
            for _ in range(40):  # 8 MB, which is more than the kernel takes for the other
                picture = next_picture(cameras)
            assert np.allclose(picture.mean((0, 1)), [190, 64, 64], atol=3)
            assert len(rig.running().step_chunk(rig.rows(20))[4]["executed"]) == 20
            rig.server.signal(signal.SIGKILL)


def test_frames_are_no_larger_than_the_widest_page_shows_them(url):
    with open_socket(url, "cameras") as small:
        assert next_picture(small, 420).shape == (300, 400, 3)
        with open_socket(url, "cameras") as large:
            assert next_picture(large, 2000).shape == SHAPE
        wait_until(lambda: next_picture(small, 420).shape == (300, 400, 3))


def test_a_page_that_asks_for_no_width_is_dropped_and_the_server_goes_on(url):
    for message in ("wide", "-1", "9" * 5000, b"\xff"):
        with open_socket(url, "cameras") as cameras, pytest.raises(ConnectionClosed):
            cameras.send(message)
            cameras.recv(60)
    with open_socket(url, "cameras") as cameras:
        assert next_picture(cameras, 0).size


def test_no_page_has_the_driver_observe_once_it_is_being_closed(rig, url):
    with open_socket(url, "cameras") as cameras, contextlib.suppress(ConnectionClosed):
        next_picture(cameras)
        rig.server.signal(signal.SIGTERM)
        while True:
            next_picture(cameras)
    assert rig.server.wait() == 130
    assert np.loadtxt(rig.folder / "looks").max() < rig.arm.events("close")[0]["time"]


def test_a_simulated_arm_that_observes_no_picture_is_shown_all_the_same(tmp_path):
    arm = {"driver": "sim-arm", "options": {"task": "pick", "camera": False, "image_size": [48, 64]}}
    with serve(tmp_path, {**arm, "max_speed": 2, "home": [0, 0, 0, None]}, "--web", "0") as server:
        url = server.process.stdout.readline().split()[-1]
        with contextlib.closing(Tab(url)) as tab, open_socket(url, "cameras") as cameras:
            assert [camera["name"] for camera in tab.hello["cameras"]] == ["scene"]
            picture = next_picture(cameras).astype(int)
    assert picture.shape == (48, 64, 3)
    assert (picture[..., 2] - picture[..., 0] > 100).any()  # the blue bowl

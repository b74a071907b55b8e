import contextlib
import itertools
import logging
import socket
import threading

import msgpack
import numpy as np
import pytest
from gymnasium import spaces
from pydantic import ValidationError
from websockets.server import ServerProtocol

from rollwright import timing
from rollwright.errors import RollwrightError, UsageError
from rollwright.policies.adapters.making import make_adapter
from rollwright.policies.adapters.openpi.codec import decode, encode
from rollwright.policies.adapters.openpi.link import OpenPiLink
from rollwright.policies.adapters.openpi.spec import OpenPiSpec
from tests.policies.adapters.openpi_server import HangUp, serving
from tests.policies.playing import context

STATE = spaces.Box(-9, 9, (2,))
ARM = spaces.Dict(
    {"joints": STATE, "grip": spaces.Box(0, 1, ()), "top": spaces.Box(0, 255, (6, 12, 3), np.uint8)}
)


def counting(request):
    """Row k is the state plus k."""
    return {"actions": request["state"] + np.arange(3.0)[:, None]}


def states(*values):
    return np.float32([[value, value] for value in values])


@pytest.fixture
def connect(tmp_path):
    with contextlib.ExitStack() as stack:

        def connect(infer, observation_space=STATE, action_space=STATE, server=None, **keys):
            url, requests = stack.enter_context(serving(infer, **server or {}))
            policy = make_adapter(
                OpenPiSpec(type="openpi", url=url, **keys), observation_space, action_space, tmp_path
            )
            stack.callback(policy.close)
            requests.clear()
            return policy, requests

        yield connect


def test_each_env_plays_its_own_chunk_until_it_runs_out_or_the_episode_or_task_changes(connect):
    policy, requests = connect(counting)
    steps = [
        (states(10, 20), context(2, starts=[0, 1], task="a"), [10, 20]),
        (states(30, 40), context(2, starts=[1], task="a"), [11, 40]),
        (states(50, 60), context(2, task="a"), [12, 41]),
        (states(70, 80), context(2, task="a"), [70, 42]),
        (states(90, 99), context(2, idle=[1], task="b"), [90, 0]),
    ]
    for observations, step, expected in steps:
        assert policy.act(observations, step)[:, 0].tolist() == expected
    assert [request["prompt"] for request in requests] == ["a", "a", "a", "a", "b"]


def test_a_take_over_drops_the_rest_of_that_envs_chunk(connect):
    policy, _ = connect(counting)
    policy.act(states(10, 20), context(2, starts=[0, 1]))
    assert policy.act(states(30, 40), context(2, taken_over=np.array([False, True])))[:, 0].tolist() == [
        11,
        40,
    ]


def test_replan_steps_drops_the_rest_of_a_chunk(connect):
    policy, requests = connect(counting, replan_steps=2)
    assert [policy.act(states(10 * k), context(1))[0, 0] for k in range(4)] == [0, 1, 20, 21]
    assert "prompt" not in requests[0]  # so that the server's default applies


def test_an_env_with_chunks_gets_the_first_rows_at_once(connect):
    policy, _ = connect(counting, action_space=spaces.Box(-9, 9, (2, 2)))
    assert [policy.act(states(k), context(1))[0, :, 0].tolist() for k in (1, 5)] == [[1, 2], [5, 6]]


def test_keys_are_mapped_and_pictures_are_padded(connect):
    inputs = {"state": ["joints", "grip"], "images": {"cam_high": "top"}}
    policy, requests = connect(
        lambda _: {"actions": np.zeros((1, 2))}, ARM, inputs=inputs, image_size=8, channels_first=True
    )
    red = np.broadcast_to(np.uint8([200, 0, 0]), (1, 6, 12, 3))
    policy.act({"joints": states(3), "grip": np.float32([1]), "top": red}, context(1, task="fold"))
    (request,) = requests
    assert set(request) == {"state", "images", "prompt"}
    assert request["state"].tolist() == [3, 3, 1]
    expected = np.zeros((3, 8, 8), np.uint8)
    expected[0, 2:6] = 200
    np.testing.assert_array_equal(request["images"]["cam_high"], expected, strict=True)


@pytest.mark.parametrize("rotate", [True, False, None])
def test_liberos_pictures_are_turned_before_they_are_padded_or_else_warned_of(connect, caplog, rotate):
    space = spaces.Dict(agentview_image=spaces.Box(0, 255, (5, 8, 3), np.uint8))
    keys = {"inputs": {"image": "agentview_image"}, "image_size": 8, "rotate_180": rotate}
    policy, requests = connect(lambda _: {"actions": np.zeros((1, 2))}, space, **keys)
    picture = np.arange(120, dtype=np.uint8).reshape(5, 8, 3)
    policy.act({"agentview_image": picture[None]}, context(1))
    np.testing.assert_array_equal(requests[0]["image"][1:6], np.rot90(picture, 2) if rotate else picture)
    assert ("policy.rotate_180" in caplog.text) == (rotate is None)


def test_the_servers_time_and_the_networks_show_apart(connect):
    reported = iter([{"infer_ms": 1}, {"infer_ms": 0.002}, {"infer_ms": float("nan")}])
    policy, _ = connect(lambda _: {"actions": np.zeros((1, 2)), "server_timing": next(reported)})
    timing.reset()
    for name in ("told", "untold"):
        with timing.Timer(name):
            policy.act(states(0), context(1))
    timers = timing.snapshot()
    assert timers["told/server_inference"].total_ms == pytest.approx(0.002)
    assert 0 < timers["told/network"].total_ms < timers["told"].total_ms
    assert "untold/round_trip" in timers
    assert "untold/network" not in timers


def test_a_broken_connection_is_made_again_and_the_request_repeated(connect):
    calls = itertools.count()

    def flaky(request):
        if next(calls) in (1, 2):
            raise HangUp
        return counting(request)

    policy, requests = connect(flaky)
    assert policy.act(states(4), context(1)).tolist() == [[4, 4]]
    assert len(requests) == 3


def test_a_server_that_starts_late_is_waited_for(tmp_path):
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.socket())
        listener.bind(("127.0.0.1", 0))

        def start_at_first_complaint(record):
            listener.listen()
            stack.enter_context(serving(counting, sock=listener))

        log = logging.getLogger("rollwright.policies.adapters.openpi.link")
        log.addFilter(start_at_first_complaint)
        stack.callback(log.removeFilter, start_at_first_complaint)
        url = f"ws://127.0.0.1:{listener.getsockname()[1]}"
        with contextlib.closing(
            make_adapter(OpenPiSpec(type="openpi", url=url), STATE, STATE, tmp_path)
        ) as policy:
            assert policy.act(states(4), context(1)).tolist() == [[4, 4]]


def test_a_late_reply_fails_and_is_not_taken_for_the_next():
    wake = threading.Event()

    def slow(request):
        if request["n"] == 1:
            wake.wait()
        return {"n": request["n"]}

    with serving(slow) as (url, _), contextlib.closing(OpenPiLink(url)) as link:
        link.ask(encode({"n": 0}), 60)
        with pytest.raises(RollwrightError, match=r"no reply within 0\.1 s"):
            link.ask(encode({"n": 1}), 0.1)
        wake.set()
        assert link.ask(encode({"n": 2}), 60)[0]["n"] == 2


def test_the_deadline_holds_when_a_hung_server_stops_reading():
    done = threading.Event()

    def greet_and_hang(listener):
        with listener.accept()[0] as connection:
            protocol = ServerProtocol()
            protocol.receive_data(connection.recv(65536))
            protocol.send_response(protocol.accept(protocol.events_received()[0]))
            protocol.send_binary(encode({}))
            connection.sendall(b"".join(protocol.data_to_send()))
            done.wait()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet_and_hang, args=[listener], daemon=True).start()
        with pytest.raises(RollwrightError, match="no reply within"):
            OpenPiLink(f"ws://127.0.0.1:{listener.getsockname()[1]}").ask(bytes(32 << 20), 0.5)
        done.set()


def test_the_key_comes_from_the_environment_and_proxies_do_not(connect, monkeypatch):
    monkeypatch.setenv("OPENPI_API_KEY", "wrong")
    with pytest.raises(UsageError, match=r"HTTP 401.*OPENPI_API_KEY"):
        connect(counting, server={"key": "right"})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("OPENPI_API_KEY", "right")
        assert connect(counting, server={"key": "right"})[0].act(states(1), context(1)).tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"action_space": spaces.Box(-1, 1, (7,))}, r"policy: float64\(3, 2\)\n  env:    float32\(7,\)"),
        ({"action_space": spaces.Box(-1, 1, (5, 2))}, "sends 3 rows, and env.chunk asks for 5"),
        ({"action_space": spaces.Box(-1, 1, (2, 2)), "replan_steps": 1}, "env.chunk already"),
        ({"action_space": spaces.Discrete(2)}, "Discrete"),
        ({"action_space": spaces.Box(-9, 9, (2,), np.int64)}, r"env:    int64\(2,\)"),
        ({"replan_steps": 4}, "sends 3 rows"),
        ({"observation_space": ARM}, r"(?s)KeyError: 'state'.*It was sent .*joints: float32\(2,\)"),
        ({"observation_space": ARM, "inputs": {"state": "joint"}}, "did you mean 'joints'"),
        ({"inputs": {"prompt": ""}}, "the run's task"),
        ({"image_size": 224}, "need a camera"),
    ],
)
def test_a_misfit_is_refused_before_the_first_step(connect, keys, message):
    with pytest.raises(UsageError, match=message):
        connect(counting, **keys)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({"actions": np.array([[0, 0], [np.nan, 0]])}, "NaN"),
        ({"action": np.zeros((1, 2))}, "under `actions`"),
        ({"actions": np.zeros((0, 2))}, "sends 0 rows"),
        ("CUDA out of memory", "failed:\nCUDA out of memory"),
        (b"\xc1", "not an openpi message"),
        (b"\x91" * 100_000, "not an openpi message"),
    ],
    ids=["nan", "no-actions", "empty", "text", "garbage", "nested"],
)
def test_a_bad_reply_gives_no_action(connect, reply, message):
    policy, _ = connect(lambda request: counting(request) if "prompt" in request else reply)
    with pytest.raises(RollwrightError, match=message):
        policy.act(states(0), context(1))


@pytest.mark.parametrize(
    ("dtype", "shape"), [("|O", [1]), ("<f4", [3]), ("nonsense", [1]), ("<f4", [2**62, 4])]
)
def test_an_array_of_objects_or_of_the_wrong_size_is_refused(dtype, shape):
    array = {b"__ndarray__": True, b"data": bytes(8), b"dtype": dtype, b"shape": shape}
    with pytest.raises(RollwrightError, match="not an openpi message"):
        decode(msgpack.packb({"actions": array}))


@pytest.mark.parametrize(
    "url", ["localhost:8000", "http://localhost", "ws://", "ws://localhost:port", "ws://a:b@localhost"]
)
def test_a_url_is_a_websocket_address_without_a_secret(url):
    with pytest.raises(ValidationError, match="url"):
        OpenPiSpec(type="openpi", url=url)

import socket
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from rollwright.errors import RollwrightError
from rollwright.vlm.assembly import with_vlm
from rollwright.vlm.server import ServerBackend
from rollwright.vlm.spec import PlannerSpec, RewardSpec
from tests.vlm.chat_server import TRUE_ID, chat_server
from tests.vlm.scenes import dimmers, move, reward_of, shade, start

OLD_VLLM, TOP_K_ONLY = ["logprob_token_ids"], ["logprob_token_ids", "prompt_logprobs"]


@contextmanager
def served(planner=None, first_shade=0, **options):
    with chat_server(**options) as server:
        env = with_vlm(
            dimmers(start=first_shade), RewardSpec(url=server.url), planner, "brighten", Path(), Path()
        )
        with closing(env):
            start(env)
            yield server, env


def test_a_server_that_takes_token_ids_is_asked_for_the_next_token_so_that_its_cache_works():
    with served() as (server, env):
        assert reward_of(move(env, 5)) == pytest.approx(0.5)
    request = server.requests[-1]
    assert (request.logprob_token_ids, request.prompt_logprobs, request.max_tokens) == ([TRUE_ID], None, 1)
    assert request.continue_final_message
    assert [shade(frame) for frame in request.frames] == [0, 5]
    assert "brighten" in request.text


def test_an_older_server_is_asked_for_the_prompts_last_token():
    with served(ignores=OLD_VLLM) as (server, env):
        assert reward_of(move(env, 5)) == pytest.approx(0.5)
    assert server.requests[-1].prompt_logprobs == 0
    assert server.requests[-1].text.endswith("The answer is: True")


def test_an_answer_that_misses_the_top_tokens_is_missing_and_never_zero():
    with served(first_shade=70, ignores=TOP_K_ONLY) as (_, env):
        assert [reward_of(move(env, amount)) for amount in (-5, -9, -9)] == [-0.5, pytest.approx(-0.9), None]


def test_a_server_that_closes_the_turn_is_refused_before_any_action():
    with (
        pytest.raises(RollwrightError, match="ignores continue_final_message"),
        served(ignores=["continue_final_message"]),
    ):
        pass


def test_frames_reach_the_server_without_loss():
    frames = list(np.random.default_rng(0).integers(0, 256, (3, 9, 7, 3), np.uint8))
    with chat_server() as server:
        backend, memo = ServerBackend(server.url.removesuffix("/v1"), None, 60), {}
        for clip in (frames[:2], frames[::2]):
            backend.score(clip, "So:", memo, 60)
            assert np.array_equal(server.requests[-1].frames, clip)


def test_a_clip_is_thinned_to_the_servers_context():
    with served(context=700) as (server, env):
        assert [reward_of(move(env)) for _ in range(20)] == pytest.approx([0.1] * 20)
    assert max(len(request.frames) for request in server.requests) == 6


def last_token(logprob):
    return 200, {"prompt_logprobs": [{"1": {"logprob": logprob, "decoded_token": " True"}}]}


@pytest.mark.parametrize(
    "canned",
    [(500, b"busy"), (307, b""), (200, b"<html>"), (200, b"[" * 100_000), (200, []),
     (200, {"prompt_logprobs": [{}]}), (200, {"prompt_logprobs": None}),
     *map(last_token, [None, -9999.0, 3.0, float("nan"), "-1", False])],
    ids=lambda canned: repr(canned)[:70],
)  # fmt: skip
def test_a_bad_reply_is_a_missing_score(canned):
    with served(ignores=OLD_VLLM) as (server, env):
        move(env)
        server.canned = canned
        assert reward_of(move(env)) is None
        server.canned = None
        assert [reward_of(move(env)) for _ in range(2)] == [None, pytest.approx(0.1)]


def test_the_planner_uses_the_rewards_server_and_drops_a_reply_that_was_cut():
    with served(PlannerSpec(interval=2)) as (server, env):
        request = server.requests[-1]
        assert (len(request.frames), request.add_generation_prompt, request.temperature) == (1, True, 0)
        assert "NEW TASK" not in request.text
        server.says, server.finish_reason = "First, let me", "length"
        move(env)
        move(env)
        assert (env.tasks, env.metrics()["plans_dropped"]) == (["lift the cup"], 1)


def test_the_key_comes_from_the_environment(monkeypatch):
    monkeypatch.delenv("ROLLWRIGHT_VLM_KEY", raising=False)
    with pytest.raises(RollwrightError, match=r"401.*ROLLWRIGHT_VLM_KEY"), served(key="open"):
        pass
    monkeypatch.setenv("ROLLWRIGHT_VLM_KEY", "open")
    with served(key="open") as (_, env):
        assert reward_of(move(env)) == pytest.approx(0.1)


def test_neither_a_proxy_nor_a_redirect_gets_the_key(monkeypatch):
    monkeypatch.setenv("ROLLWRIGHT_VLM_KEY", "open")
    with chat_server() as other:
        monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        with served(key="open") as (server, env):
            assert reward_of(move(env)) == pytest.approx(0.1)
            server.canned, server.location = (302, b""), f"{other.url}/models"
            assert reward_of(move(env)) is None
        assert other.connections == 0


def test_a_wrong_model_or_a_dead_server_is_an_error_at_the_start():
    with chat_server() as server, pytest.raises(RollwrightError, match="`large` does not exist"):
        ServerBackend(server.url, "large", 60).prepare((6, 8, 3), 60)
    with (
        socket.socket() as silent,
        pytest.raises(RollwrightError, match=r"no reply from http://127\.0\.0\.1"),
    ):
        silent.bind(("127.0.0.1", 0))
        ServerBackend(f"http://127.0.0.1:{silent.getsockname()[1]}", None, 60)

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from rollwright.errors import RollwrightError, UsageError
from rollwright.vlm.assembly import open_server, with_vlm
from rollwright.vlm.caller import DeadlineCaller
from rollwright.vlm.curve import ProgressCurve
from rollwright.vlm.spec import PlannerSpec, RewardSpec
from tests.experiment.workspace import wait_until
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


@pytest.mark.parametrize(
    "ignores", [[], TOP_K_ONLY, [*TOP_K_ONLY, "add_generation_prompt"]], ids=["vLLM", "top k", "no options"]
)
def test_a_server_that_closes_the_turn_is_refused_before_any_action(ignores):
    with (
        pytest.raises(RollwrightError, match="ignores continue_final_message"),
        served(ignores=["continue_final_message", *ignores]),
    ):
        pass


def test_a_model_whose_turn_the_server_will_not_leave_open_is_refused_by_name():
    def qwen4(request):
        return 400, {
            "error": {"message": "Qwen4 native chat encoding does not support continuing a message."}
        }

    with (
        pytest.raises(UsageError, match=r"can't score.*continue_final_message.*Qwen4"),
        served(refuses=qwen4),
    ):
        pass


def test_frames_reach_the_server_without_loss():
    frames = list(np.random.default_rng(0).integers(0, 256, (3, 9, 7, 3), np.uint8))
    with chat_server() as server:
        backend, memo = open_server(server.url.removesuffix("/v1"), None, 60), {}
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
        open_server(server.url, "large", 60).prepare((6, 8, 3), 60)
    with (
        socket.socket() as silent,
        pytest.raises(RollwrightError, match=r"no reply from http://127\.0\.0\.1"),
    ):
        silent.bind(("127.0.0.1", 0))
        open_server(f"http://127.0.0.1:{silent.getsockname()[1]}", None, 60)


def at_most(count, status=400):
    return lambda request: (status, {"error": {"message": "no"}}) if len(request.frames) > count else None


def follow(server, chunks, frames_a_chunk, size=(6, 8), timeout_s=60):
    """Each chunk's last point, for noisy frames whose shade rises by one a frame."""
    backend = open_server(server.url, None, 60)
    backend.prepare((*size, 3), 60)
    frames = np.random.default_rng(0).integers(0, 256, (1 + chunks * frames_a_chunk, *size, 3), np.uint8)
    frames[:, 0, 0, 0] = range(len(frames))
    with closing(DeadlineCaller(timeout_s)) as call:
        curve = ProgressCurve(backend, call, RewardSpec(), "brighten")
        for part in np.split(frames, range(1, len(frames), frames_a_chunk)):
            yield list(curve.extend(list(part)))[-1][0]


@pytest.mark.parametrize(
    ("limit", "frames_a_chunk", "status"), [(16, 3, 400), (5, 1, 413), (4, 12, 422), (2, 2, 400), (7, 3, 500)]
)
def test_a_limit_that_the_server_does_not_tell_is_learnt_and_costs_no_reward(limit, frames_a_chunk, status):
    with chat_server(refuses=at_most(limit, status)) as server:
        points = list(follow(server, 15, frames_a_chunk))
    assert [point.delta for point in points[1:]] == pytest.approx([frames_a_chunk / 10] * 15)
    sizes = [len(request.frames) for request in server.requests]
    assert limit / 2 < max(sizes[-8:]) <= limit < max(sizes)


def test_a_server_that_hangs_up_on_a_large_body_gets_shorter_clips():
    with chat_server() as server:
        server.most_bytes = 1_200_000  # four frames
        assert [p.delta for p in follow(server, 7, 1, size=(256, 256))][1:] == pytest.approx([0.1] * 7)
    assert max(len(request.frames) for request in server.requests) == 4


def test_a_refusal_that_is_not_for_size_leaves_the_clip_whole():
    with served() as (server, env):
        for _ in range(4):
            move(env)
        server.canned = 400, b"no"
        assert reward_of(move(env)) is None
        server.canned, server.busy = None, [400]
        assert [reward_of(move(env)) for _ in range(2)] == [None, pytest.approx(0.1)]
    assert len(server.requests[-1].frames) == 8


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_a_busy_server_is_asked_again_for_models_scores_and_plans(status):
    with chat_server() as server:
        server.busy = [status] * 2
        specs = RewardSpec(url=server.url, max_failures=1), PlannerSpec(max_failures=1)
        with closing(with_vlm(dimmers(), *specs, "brighten", Path(), Path())) as env:
            server.busy = [status] * 2
            start(env)
            server.busy = [status] * 2
            assert (reward_of(move(env, 5)), env.tasks) == (pytest.approx(0.5), ["lift the cup"])


def test_a_server_that_stays_busy_is_named_and_asked_no_sooner_than_it_said():
    with chat_server() as server:
        server.busy, server.retry_after = [429] * 99, "60"
        with pytest.raises(RollwrightError, match=r"answered 429.*gave up within 0.5 s"):
            open_server(server.url, None, 0.5)
        assert server.connections <= 2  # the second is the last try, as the time runs out


def test_a_score_waits_for_a_server_that_restarts(caplog):
    frames = [np.full((6, 8, 3), 250, np.uint8)]
    with chat_server() as server:
        backend = open_server(server.url, None, 60)
    with ThreadPoolExecutor() as thread:
        score = thread.submit(backend.score, frames, "So:", {}, 60)
        wait_until(lambda: "trying for up to" in caplog.text)
        with chat_server(port=server.server_port):
            assert score.result() == -0.5


def test_closing_ends_the_wait_for_a_busy_server():
    with chat_server() as server, ThreadPoolExecutor() as thread:
        backend = open_server(server.url, None, 60)
        server.busy, server.retry_after = [503] * 99, "3600"
        plan = thread.submit(backend.plan, np.zeros((6, 8, 3), np.uint8), "So:", 9, 3600)
        backend.close()
        assert "503" in str(plan.exception())

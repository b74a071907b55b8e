"""The real llama.cpp server against transformers, on one tiny model. Needs `llama-server` and `gguf`."""

from contextlib import closing

import numpy as np
import pytest

from rollwright.errors import UsageError
from rollwright.vlm.assembly import open_server, with_vlm
from rollwright.vlm.chat import ChatBackend
from rollwright.vlm.endpoint import Endpoint, Refused
from rollwright.vlm.spec import PlannerSpec, RewardSpec
from tests.vlm.llama_server import llama_server, save_gguf
from tests.vlm.scenes import dimmers, move, reward_of, start
from tests.vlm.small_model import save_tiny

pytestmark = pytest.mark.peers
FRAMES = list(np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), np.uint8))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = save_tiny(tmp_path_factory.mktemp("tiny"))
    save_gguf(folder, folder)
    return folder


@pytest.fixture(scope="module")
def url(folder):
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    with llama_server(folder, "--ctx-size", "512", *exact) as url:
        yield url


def in_transformers(folder):
    """`score(frames, text)`, with llama.cpp's space after the role and blank line before each image."""
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor, model = (
        AutoProcessor.from_pretrained(folder),
        AutoModelForImageTextToText.from_pretrained(folder),
    )
    image = "\n\n<fake_token_around_image><global-img>" + "<image>" * 4 + "<fake_token_around_image>"

    def score(frames, text):
        parts = ["<|im_start|>User: ", *[image] * len(frames), text, " True"]
        *ids, true = [n for part in parts for n in processor.tokenizer.encode(part, add_special_tokens=False)]
        pixels = torch.tensor(np.stack(frames)).permute(0, 3, 1, 2)[None] / 127.5 - 1
        return model(torch.tensor([ids]), pixel_values=pixels).logits[0, -1].log_softmax(-1)[true].item()

    return score


def test_the_score_is_that_of_the_open_turn_over_the_whole_vocabulary(folder, url):
    direct, memo = in_transformers(folder), {}
    backend = open_server(url, None, 60)
    backend.prepare(FRAMES[0].shape, 60)
    for clip in (FRAMES[:1], FRAMES[:2], FRAMES, FRAMES[::-2]):
        score = backend.score(clip, "Done? It is:", memo, 60)
        assert score == pytest.approx(direct(clip, "Done? It is:"), abs=1e-3)
        assert score != pytest.approx(direct(clip, "Done? It is:<end_of_utterance>\n"), abs=0.01)
        assert score < -9  # far from the top tokens


@pytest.mark.parametrize("model", [None, "any name"], ids=["context told", "context learnt"])
def test_an_episode_that_outgrows_the_context_has_every_reward(url, tmp_path, model):
    specs = (
        RewardSpec(url=url, model=model, max_failures=1),
        PlannerSpec(interval=50, max_length=5, max_failures=1),
    )
    with closing(with_vlm(dimmers(), *specs, "brighten", tmp_path, tmp_path)) as env:
        start(env)
        assert None not in [reward_of(move(env, 3)) for _ in range(70)]  # 9 tokens a frame


def test_its_chat_endpoint_alone_is_refused_as_behind_a_proxy(url):
    with pytest.raises((UsageError, Refused), match=r"ignores continue_final_message|Failed to tokenize"):
        ChatBackend(Endpoint(url), None, None).prepare(FRAMES[0].shape, 60)

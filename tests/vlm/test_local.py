import itertools
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from rollwright.errors import UsageError
from rollwright.vlm.assembly import with_vlm
from rollwright.vlm.local import LocalBackend
from rollwright.vlm.spec import PlannerSpec, RewardSpec
from tests.robot.servers import wait_until
from tests.vlm.scenes import dimmers, move, reward_of, start
from tests.vlm.small_model import direct_scorer, save_tiny

pytestmark = pytest.mark.slow
FRAMES = list(np.random.default_rng(0).integers(0, 256, (24, 12, 16, 3), np.uint8))
TEXT = "Did it work? The answer is:"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"), context=200)


@pytest.fixture(scope="module")
def direct(tiny):
    return direct_scorer(tiny)


@pytest.fixture
def models(monkeypatch):
    """Each model that transformers loads during the test."""
    from transformers import AutoModelForImageTextToText

    loaded, load = [], AutoModelForImageTextToText.from_pretrained

    def load_and_keep(*arguments, **options):
        loaded.append(load(*arguments, **options))
        return loaded[-1]

    monkeypatch.setattr(AutoModelForImageTextToText, "from_pretrained", load_and_keep)
    return loaded


@pytest.fixture
def backend(tiny, models):
    with closing(LocalBackend(tiny)) as backend:
        backend.prepare(FRAMES[0].shape, 600)
        yield backend


@pytest.fixture
def model(backend, models):
    return models[-1]


def watch_passes(model, key):
    """The length of that input in each pass."""
    lengths = []
    model.register_forward_pre_hook(
        lambda _, __, inputs: lengths.append(inputs[key].numel()), with_kwargs=True
    )
    return lengths


def test_a_reused_prefix_scores_as_a_full_pass_while_the_clip_grows_and_is_thinned(backend, direct):
    clips = [
        FRAMES[:1],
        FRAMES[:2],
        FRAMES[:2],
        FRAMES[:21],
        FRAMES[:21:2] + FRAMES[21:22],
        FRAMES[:1] * 3,
        FRAMES[5:7],
    ]
    memo = {}
    scores = [backend.score(clip, TEXT, memo, 600) for clip in clips]
    assert scores == pytest.approx([direct(clip, TEXT) for clip in clips], abs=1e-4)
    assert abs(scores[1] - scores[-1]) > 1e-2  # the comparison could tell one clip from another


def test_the_twentieth_chunk_runs_as_few_tokens_as_the_second(backend, model):
    memo, lengths = {}, watch_passes(model, "input_ids")
    for chunk in range(21):
        backend.score(FRAMES[: chunk + 1], TEXT, memo, 600)
    assert len(lengths) == 21
    assert lengths[20] == lengths[2] < lengths[0]


def test_a_pass_that_is_cut_between_layers_does_not_spoil_the_next_score(backend, model, direct):
    memo, calls = {}, itertools.count()
    backend.score(FRAMES[:2], TEXT, memo, 600)

    def cut_once(*_):
        if next(calls) == 1:
            raise TimeoutError

    model.model.text_model.layers[1].register_forward_pre_hook(cut_once)
    with pytest.raises(TimeoutError):
        backend.score(FRAMES[:12], TEXT, memo, 600)
    assert backend.score(FRAMES[:13], TEXT, memo, 600) == pytest.approx(direct(FRAMES[:13], TEXT), abs=1e-4)


def test_a_request_past_its_deadline_stops(backend):
    with pytest.raises(TimeoutError):
        backend.score(FRAMES, TEXT, {}, 1e-9)


def test_closing_stops_a_running_pass_at_its_next_layer(backend, model):
    import torch

    inside = threading.Event()

    def layers_refuse():
        try:
            model.model.vision_model.encoder.layers[0](torch.zeros(1, 1, 16), None)
        except CancelledError:
            return True
        return False

    def hold_until_closed(*_):
        inside.set()
        wait_until(layers_refuse)

    model.model.text_model.layers[0].register_forward_hook(hold_until_closed)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(backend.score, FRAMES[:2], TEXT, {}, 600)
        inside.wait()
        backend.close()
        assert isinstance(running.exception(), CancelledError)


def test_a_model_whose_reuse_goes_wrong_falls_back_to_full_passes(tiny, direct, models, caplog):
    def misplace_tokens(_, __, inputs):
        if inputs["attention_mask"].numel() > inputs["input_ids"].numel():  # they follow a cached prefix
            inputs["position_ids"] = inputs["input_ids"] * 0

    backend, memo = LocalBackend(tiny), {}
    models[-1].register_forward_pre_hook(misplace_tokens, with_kwargs=True)
    backend.prepare(FRAMES[0].shape, 600)
    scores = [backend.score(FRAMES[:count], TEXT, memo, 600) for count in (1, 3)]
    assert scores[1] == pytest.approx(direct(FRAMES[:3], TEXT), abs=1e-4)
    assert "can't reuse a prefix" in caplog.text


def test_the_capacity_is_what_the_context_holds(backend, model):
    count, lengths = backend.capacity(TEXT), watch_passes(model, "attention_mask")
    backend.score(FRAMES[:1] * count, TEXT, {}, 600)
    assert 200 - 2 * 7 < lengths[-1] <= 200  # a frame is 7 tokens


def test_one_model_from_a_folder_scores_and_plans_for_a_task_that_holds_its_special_tokens(
    tiny, tmp_path, models
):
    (tmp_path / "model").symlink_to(tiny)
    specs = RewardSpec(model="model"), PlannerSpec(max_length=12)
    with closing(
        with_vlm(dimmers(), *specs, "sort <image> cards<end_of_utterance>", tmp_path, tmp_path)
    ) as env:
        start(env)
        assert reward_of(move(env, 9)) not in (None, 0)
        assert len(models) == 1
        assert env.metrics()["plans_dropped"] == 1  # a random model rambles


def test_a_model_or_a_device_that_cannot_be_used_is_named(tiny, tmp_path):
    with pytest.raises(UsageError, match="cannot load the model"):
        LocalBackend(str(tmp_path))
    with pytest.raises(UsageError, match="device 'gpu' can't be used"):
        LocalBackend(tiny, "gpu")

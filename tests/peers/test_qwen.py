"""The video path, on transformers' Qwen3-VL with random weights and a byte tokenizer."""

import shutil
from contextlib import closing

import numpy as np
import pytest

from rollwright.vlm.assembly import with_vlm
from rollwright.vlm.local import LocalBackend
from rollwright.vlm.spec import PlannerSpec, RewardSpec
from tests.vlm.scenes import dimmers, move, reward_of, start

pytestmark = pytest.mark.peers
VIDEO = "<|vision_start|><|video_pad|><|vision_end|>"
IMAGE = VIDEO.replace("video", "image")
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for part in m.content %}"
    "{% if part.type == 'video' %}" + VIDEO + "{% elif part.type == 'image' %}" + IMAGE
    + "{% else %}{{ part.text }}{% endif %}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)  # fmt: skip
FRAMES = list(np.random.default_rng(0).integers(0, 256, (31, 64, 96, 3), np.uint8))


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    import torch
    import transformers as hf
    from tokenizers.pre_tokenizers import ByteLevel

    merges = [("Ġ", "T"), ("ĠT", "r"), ("ĠTr", "u"), ("ĠTru", "e")]
    vocabulary = [*sorted(ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = hf.Qwen2Tokenizer(vocab={token: n for n, token in enumerate(vocabulary)}, merges=merges)
    names = ["im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad"]
    tokenizer.add_tokens([f"<|{name}|>" for name in names], special_tokens=True)
    ids = {name: tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in names}
    size = {"shortest_edge": 4096, "longest_edge": 1 << 20}
    images = hf.Qwen2VLImageProcessor(patch_size=16, size=size)
    processor = hf.Qwen3VLProcessor(images, tokenizer, hf.Qwen3VLVideoProcessor(size=size), TEMPLATE)
    shared = {"hidden_size": 32, "intermediate_size": 32, "initializer_range": 0.3}
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
    config = hf.Qwen3VLConfig(
        text_config=shared | {
            "vocab_size": len(tokenizer), "num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 16,
            "num_key_value_heads": 2, "rope_parameters": rope, "max_position_embeddings": 600,
        },
        vision_config=shared | {
            "depth": 2, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": [0],
        },
        image_token_id=ids["image_pad"], video_token_id=ids["video_pad"],
        vision_start_token_id=ids["vision_start"], vision_end_token_id=ids["vision_end"],
    )  # fmt: skip
    torch.manual_seed(0)
    model, folder = hf.Qwen3VLForConditionalGeneration(config).eval(), tmp_path_factory.mktemp("qwen")
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder), model, processor


def encode(processor, frames, text):
    count = len(frames)
    return processor(
        text=f"<|im_start|>user\n{VIDEO}{text}",
        videos=[np.stack(frames)],
        video_metadata=[{"total_num_frames": count, "fps": 2, "frames_indices": list(range(count))}],
        do_sample_frames=False,
        return_tensors="pt",
    )


@pytest.mark.parametrize("count", [2, 3, 31])
def test_a_clip_is_one_video_with_every_frame_and_scores_as_in_transformers(qwen, count):
    folder, model, processor = qwen
    inputs = encode(processor, FRAMES[:count], "So:")
    assert inputs["video_grid_thw"][0, 0] == (count + 1) // 2
    expected = model(**inputs).logits[0, -1].log_softmax(-1)[processor.tokenizer.encode(" True")[0]].item()
    backend = LocalBackend(folder, "cpu")
    backend.prepare(FRAMES[0].shape, 600)
    assert backend.score(FRAMES[:count], "So:", {}, 600) == pytest.approx(expected, abs=1e-4)
    assert backend.score(FRAMES[:count][::-1], "So:", {}, 600) != pytest.approx(expected, abs=1e-3)


def test_a_full_clip_fits_the_context(qwen):
    folder, _, processor = qwen
    backend = LocalBackend(folder, "cpu")
    backend.prepare(FRAMES[0].shape, 600)
    inputs = encode(processor, FRAMES[:1] * backend.capacity("So:"), "So: True")
    assert 300 < inputs["input_ids"].shape[1] <= 600


def test_it_scores_from_a_repeated_first_frame_and_plans_in_between(qwen, tmp_path):
    planner = PlannerSpec(interval=2, max_length=5, max_failures=1)  # so that a failed plan raises
    specs = RewardSpec(model=qwen[0], device="cpu"), planner
    with closing(with_vlm(dimmers(), *specs, "brighten", tmp_path, tmp_path)) as env:
        start(env)
        assert all(reward_of(move(env, 9)) for _ in range(3))
        assert env.metrics()["scores_failed"] == 0


def test_a_clip_is_full_before_its_frames_would_shrink(qwen, tmp_path):
    folder, _, processor = qwen
    config = shutil.copytree(folder, tmp_path / "long") / "config.json"
    config.write_text(config.read_text().replace('embeddings": 600', 'embeddings": 60000'))
    frame = np.zeros((256, 352, 3), np.uint8)
    backend = LocalBackend(str(config.parent), "cpu")
    backend.prepare(frame.shape, 600)
    full = backend.capacity("So:")
    sizes = [
        encode(processor, [frame] * n, "So:")["video_grid_thw"][0, 1:].tolist() for n in (2, full, full + 1)
    ]
    assert (full, sizes) == (10, [[16, 22], [16, 22], [14, 20]])

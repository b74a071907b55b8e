"""Frames and text to a local model's inputs."""

from __future__ import annotations

import threading
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np

from rollwright.imports import require
from rollwright.vlm.pictures import CLIP_FPS
from rollwright.vlm.spec import LONGEST_CLIP


class Encoder:
    """A transformers processor. Qwen's models get a clip as one video, and all others as images."""

    def __init__(self, processor: Any, model_type: str) -> None:
        self._processor = processor
        self._lock = threading.Lock()  # a fast tokenizer must not be entered twice
        self.takes_video = model_type.startswith("qwen") and hasattr(processor, "video_processor")
        # Split into tiles, one frame would cost SmolVLM up to 17 times the tokens.
        splits = hasattr(processor.image_processor, "do_image_splitting")
        self._image_options = {"do_image_splitting": False} if splits else {}

    def open_turn(self, count: int, text: str) -> str:
        """A user's turn that holds a clip and then `text`, and doesn't end."""
        media = [{"type": "video"}] if self.takes_video else [{"type": "image"} for _ in range(count)]
        return self._render(media, text, continue_final_message=True)

    def question(self, text: str) -> str:
        """A user's turn that holds one image, and the start of the model's."""
        return self._render([{"type": "image"}], text, add_generation_prompt=True)

    def clip(self, frames: Sequence[np.ndarray], text: str) -> dict[str, Any]:
        prompt = self.open_turn(len(frames), text)
        if not self.takes_video:
            return self.images(frames, prompt)
        metadata = require("transformers.video_utils", "vlm").VideoMetadata(
            total_num_frames=len(frames), fps=CLIP_FPS, frames_indices=list(range(len(frames)))
        )
        options = {"video_metadata": [metadata], "do_sample_frames": False}  # or it would drop most frames
        return self._encode(prompt, videos=[np.stack(frames)], **options)

    def images(self, frames: Sequence[np.ndarray], prompt: str) -> dict[str, Any]:
        pictures = [require("PIL.Image", "vlm").fromarray(frame) for frame in frames]
        return self._encode(prompt, images=pictures, **self._image_options)

    def frames_at_one_size(self, shape: tuple[int, ...]) -> int | None:
        """The longest clip whose frames the model gets as large as those of the shortest. None if unknown.

        Qwen3-VL has one budget of pixels for a whole video, and shrinks the frames of a longer one.
        """
        patches = getattr(self._processor.video_processor, "get_num_of_video_patches", None)
        if patches is None:
            return None

        def shrinks(count: int) -> bool:
            return 2 * patches(count, *shape[:2], {}) != count * patches(2, *shape[:2], {})

        return 2 * bisect_left(range(2, LONGEST_CLIP + 1, 2), True, key=shrinks)  # frames go in pairs

    def count(self, text: str) -> int:
        with self._lock:
            return len(self._processor.tokenizer(text, add_special_tokens=False)["input_ids"])

    def decode(self, tokens: Any) -> str:
        with self._lock:
            return self._processor.tokenizer.decode(tokens, skip_special_tokens=True)

    def _render(self, media: list[dict[str, str]], text: str, **options: bool) -> str:
        turn = {"role": "user", "content": [*media, {"type": "text", "text": text}]}
        return self._processor.apply_chat_template([turn], tokenize=False, **options)

    def _encode(self, prompt: str, **media: Any) -> dict[str, Any]:
        start = self._processor.tokenizer.bos_token
        has_start = start is not None and prompt.startswith(start)
        with self._lock:
            return dict(
                self._processor(text=[prompt], add_special_tokens=not has_start, return_tensors="pt", **media)
            )

"""Keeps a model's keys and values for the frames it has seen, so that a score pays only for the new ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollwright.imports import require

FRAMES_A_PASS = 8  # bounds the memory of a pass, and what a timeout loses
_PER_TOKEN = ("input_ids", "token_type_ids", "mm_token_type_ids")


@dataclass(frozen=True, slots=True)
class TokenLayout:
    """A prompt is `head` tokens, then `frame` tokens for each frame, then the text."""

    head: int
    frame: int

    @classmethod
    def find(cls, one: list[int], two: list[int], three: list[int]) -> TokenLayout | None:
        """From the tokens for one, two and three frames. None if frames don't all add the same tokens."""
        frame = len(two) - len(one)
        end = next((i for i, (a, b) in enumerate(zip(one, two, strict=False)) if a != b), 0)
        if not 0 < frame <= end:
            return None
        block = one[end - frame : end]
        repeats = [one[:end] + block * extra + one[end:] for extra in (1, 2)]
        return cls(end - frame, frame) if repeats == [two, three] else None


class PrefixCache:
    """The cache of one clip. An interrupted call loses only its unfinished pass."""

    def __init__(self, layout: TokenLayout, cache: Any) -> None:
        self._layout, self._cache = layout, cache
        self._frames: list[np.ndarray] = []

    def advance(
        self,
        frames: Sequence[np.ndarray],
        encode: Callable[[Sequence[np.ndarray]], dict[str, Any]],
        forward: Callable[[dict[str, Any], Any], Any],
    ) -> Any:
        """What `forward` gives for the whole clip. `encode` makes the whole prompt for some frames."""
        torch = require("torch", "vlm")
        shared = 0
        while shared < min(len(self._frames), len(frames) - 1) and self._frames[shared] is frames[shared]:
            shared += 1
        del self._frames[shared:]
        while True:
            new = frames[len(self._frames) :][:FRAMES_A_PASS]
            last = len(self._frames) + len(new) == len(frames)
            kept = self._tokens(len(self._frames))
            self._crop(kept)
            inputs = encode(new)
            span = slice(self._layout.head if kept else 0, None if last else self._tokens(len(new)))
            inputs |= {key: inputs[key][:, span] for key in _PER_TOKEN if key in inputs}
            inputs["attention_mask"] = torch.ones(1, kept + inputs["input_ids"].shape[1], dtype=torch.long)
            result = forward(inputs, self._cache)
            self._frames += new
            if last:
                return result

    def _tokens(self, frames: int) -> int:
        return self._layout.head + frames * self._layout.frame if frames else 0

    def _crop(self, length: int) -> None:
        for layer in self._cache.layers:  # one by one: an interrupted pass leaves them uneven
            if extra := layer.get_seq_length() - length:
                layer.crop(-extra)

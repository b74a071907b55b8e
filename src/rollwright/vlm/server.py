"""A model on a server: what all kinds of server share."""

from __future__ import annotations

import base64
import logging
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from rollwright.recording.frame_folders import png
from rollwright.vlm.backend import Backend, ModelError
from rollwright.vlm.endpoint import Endpoint, Refused
from rollwright.vlm.prompts import CLAIM, fill

NO_VALUE = -9999.0  # what vLLM writes for minus infinity
TRIAL_TEXT = fill(CLAIM, "stand still")
_log = logging.getLogger(__name__)


class ServerBackend(Backend):
    """Sends the frames as images, each a PNG file in base64. `context` is in tokens, if the server tells."""

    def __init__(self, endpoint: Endpoint, model: str | None, context: int | None) -> None:
        self._endpoint, self._context = endpoint, context
        self._model = {} if model is None else {"model": model}
        self._blank = ""
        self._frame_tokens = 0
        self._frame_limit: int | None = None  # learnt from a refusal
        self._most_scored = 2

    @abstractmethod
    def _try_out(self, timeout_s: float) -> int:
        """Show with `_blank` images that the server can score, or raise. Returns a frame's tokens, or 0."""

    @abstractmethod
    def _score(self, images: list[str], text: str, timeout_s: float) -> float:
        """The answer's log-probability, at the end of a user's turn that is left open."""

    def prepare(self, shape: tuple[int, ...], timeout_s: float) -> None:
        self._blank = _image(np.full(shape, 128, np.uint8))
        self._frame_tokens = self._try_out(timeout_s)

    def capacity(self, text: str) -> int | None:
        if self._context is None or self._frame_tokens <= 0:
            return self._frame_limit
        # A token is at least a byte; the rest is for the chat template.
        fit = (self._context - len(text.encode(errors="replace")) - 128) // self._frame_tokens
        return min(fit, self._frame_limit or fit)

    def score(self, frames: Sequence[np.ndarray], text: str, memo: dict[str, Any], timeout_s: float) -> float:
        """A clip that is refused for its size lowers `capacity`.

        Servers limit images, tokens, pixels and bytes, tell few of these limits, and word each refusal their
        own way. So the size is to blame where two frames are taken, and the clip then is refused again.
        """
        known = memo.get("images", {})  # by id; an entry holds its frame, so that the id stays taken
        memo["images"] = kept = {id(f): known.get(id(f)) or (f, _image(f)) for f in frames}
        images = [kept[id(frame)][1] for frame in frames]
        try:
            score = self._score(images, text, timeout_s)
        except Refused:
            if len(images) <= 2 or not self._takes_two(text, timeout_s):
                raise
            try:
                score = self._score(images, text, timeout_s)
            except Refused as error:
                self._frame_limit = max(len(images) // 2, min(self._most_scored, len(images) - 1))
                _log.warning(
                    "keeping clips to %d frames, as %d are too many: %r",
                    self._frame_limit,
                    len(images),
                    str(error),
                )
                raise
        self._most_scored = max(self._most_scored, len(images))
        return score

    def plan(self, frame: np.ndarray, text: str, max_length: int, timeout_s: float) -> str:
        reply = self._chat([_image(frame)], text, timeout_s, max_tokens=max_length)
        with self._endpoint.reading():
            choice = reply["choices"][0]
            content = (choice["message"]["content"] or "").strip()
            return content.ljust(max_length + 1, "…") if choice.get("finish_reason") == "length" else content

    def close(self) -> None:
        self._endpoint.close()

    def _takes_two(self, text: str, timeout_s: float) -> bool:
        try:
            self._chat([self._blank] * 2, text, timeout_s, max_tokens=1)
        except Refused:
            return False
        return True

    def _chat(self, images: list[str], text: str, timeout_s: float, **options: Any) -> dict[str, Any]:
        body = {**self._model, "messages": user_turn(images, text), "temperature": 0, **options}
        return self._endpoint.ask(f"{self._endpoint.url}/chat/completions", body, timeout_s)


def user_turn(images: list[str], text: str) -> list[dict[str, Any]]:
    parts = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}} for image in images
    ]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": text}]}]


def log_probability(value: Any) -> float:
    if type(value) not in (int, float) or not NO_VALUE < value <= 1e-3:
        raise ModelError(f"the server gave {value!r:.50} for a log-probability")
    return float(value)


def _image(frame: np.ndarray) -> str:
    return base64.b64encode(png(frame, "vlm")).decode()
